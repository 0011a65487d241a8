"""The DCGAN-style frame encoder and decoder. Frames are in [-1,1]."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..layers import apply_per_frame


class FrameEncoder(nn.Module):
    def __init__(self, channels: int, widths: Sequence[int], out_channels: int) -> None:
        super().__init__()
        self.halvings = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(in_channels, width, 4, stride=2, padding=1, bias=index == 0),
                nn.BatchNorm2d(width) if index else nn.Identity(),
                nn.LeakyReLU(0.2),
            )
            for index, (in_channels, width) in enumerate(pairwise([channels, *widths]))
        )
        self.head = nn.Conv2d(widths[-1], out_channels, 3, padding=1)

    def forward(self, x_BTHWD: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The features, L2-normalised at each position, and the activations at each scale, finest first."""
        pyramid = []
        for halving in self.halvings:
            x_BTHWD = apply_per_frame(halving, x_BTHWD)
            pyramid.append(x_BTHWD)
        return F.normalize(apply_per_frame(self.head, x_BTHWD).float().tanh(), dim=-1), pyramid


class FrameDecoder(nn.Module):
    """Each layer has a skip connection from the gap's two end frames, which is computed once per clip."""

    def __init__(self, channels: int, widths: Sequence[int], in_channels: int, residual: bool = False) -> None:
        super().__init__()
        sizes = list(pairwise([*reversed(widths), channels + residual]))  # the extra channel is the mask's logit
        self.stem = nn.Sequential(
            nn.Conv2d(in_channels, widths[-1], 3, padding=1, bias=False), *_build_norm_relu(widths[-1])
        )
        self.doublings = nn.ModuleList(
            nn.ConvTranspose2d(in_width, out_width, 4, 2, 1, bias=False) for in_width, out_width in sizes
        )
        self.skips = nn.ModuleList(
            nn.ConvTranspose2d(2 * in_width, out_width, 4, 2, 1) for in_width, out_width in sizes
        )
        self.activations = nn.ModuleList([*(_build_norm_relu(out_width) for _, out_width in sizes[:-1]), nn.Identity()])
        if residual:  # training starts from a cross-fade
            for parameter in (*self.doublings[-1].parameters(), *self.skips[-1].parameters()):
                nn.init.zeros_(parameter)

    def encode_skip_connections(self, pyramid: Sequence[Tensor]) -> list[Tensor]:
        """Map the encoder's `[B,2,H,W,D]` activations at each scale to each decoder layer's `[B,1,H,W,D]` input."""
        pairs = zip(self.skips, reversed(pyramid), strict=True)
        return [apply_per_frame(skip, torch.cat(ends_B2HWD.split(1, 1), -1)) for skip, ends_B2HWD in pairs]

    def forward(self, x_BTHWD: Tensor, skip_connections: Sequence[Tensor]) -> Tensor:
        x_BTHWD = apply_per_frame(self.stem, x_BTHWD)
        for doubling, skip_B1HWD, activation in zip(self.doublings, skip_connections, self.activations, strict=True):
            x_BTHWD = apply_per_frame(activation, apply_per_frame(doubling, x_BTHWD) + skip_B1HWD)
        return x_BTHWD.float()


def _build_norm_relu(width: int) -> nn.Sequential:
    return nn.Sequential(nn.BatchNorm2d(width), nn.LeakyReLU(0.2))
