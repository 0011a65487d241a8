"""Step 1, once for each context frame: a feature pyramid, as in PWC-Net and IFRNet."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..resampling import build_pyramid, pad_to_size
from .backbone import ResidualBlock
from .settings import LEVEL_COUNT, WarpSettings


class FeaturePyramid(NamedTuple):
    """Each list has an `[N,D,H,W]` for each level, finest first."""

    images: list[Tensor]  # at twice the level's resolution, but never above the frame's
    features: list[Tensor]


def get_feature_widths(settings: WarpSettings) -> list[int]:
    return [settings.width * factor for factor in (1, 2, 3, 4, 4)]


def pad_frames(frames_NCHW: Tensor, stride: int) -> Tensor:
    """Pad each side to a multiple of the coarsest level's stride."""
    return pad_to_size(frames_NCHW, [side + -side % (stride << LEVEL_COUNT - 1) for side in frames_NCHW.shape[2:]])


def build_image_pyramid(frames_NCHW: Tensor, stride: int) -> list[Tensor]:
    """`FeaturePyramid.images`, from unpadded frames."""
    frames_NCHW = pad_frames(frames_NCHW, stride)
    return [frames_NCHW] * (stride == 1) + build_pyramid(frames_NCHW, LEVEL_COUNT - (stride == 1))


def _build_strided_convolution(input_count: int, width: int, stride: int = 2) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(input_count, width, 2 + stride, stride, 1), nn.LeakyReLU(0.1, inplace=True))


class FeatureEncoder(nn.Module):
    def __init__(self, settings: WarpSettings, channel_count: int) -> None:
        super().__init__()
        self.stride, widths = settings.stride, get_feature_widths(settings)
        self.levels = nn.ModuleList([_build_strided_convolution(channel_count, widths[0], self.stride)])
        for input_count, width in pairwise(widths):
            self.levels.append(_build_strided_convolution(input_count, width).append(ResidualBlock(width)))

    def forward(self, frames_NCHW: Tensor) -> FeaturePyramid:
        images, features = build_image_pyramid(frames_NCHW, self.stride), []
        x_NDHW = (4 * images[0] - 2).contiguous(memory_format=torch.channels_last)
        for level in self.levels:
            x_NDHW = level(x_NDHW)
            features.append(x_NDHW if features else x_NDHW.new_empty(len(x_NDHW), 0))  # level 0 is never read
        return FeaturePyramid(images, features)
