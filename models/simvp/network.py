"""SimVP: an encoder and a decoder on single frames, around a translator that reads all frames at once."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from ...core.frames import FrameShape
from ..custom.rollout_network import RolloutModel, get_step_indices, select_steps
from ..spec import ClipSpec
from .settings import SimVpSettings
from .translators import build_translator


def _build_layer(input_width: int, width: int, stride: int = 1, upscale: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(input_width, width * upscale**2, 3, stride, 1)
    nn.init.normal_(convolution.weight, std=0.02)
    nn.init.zeros_(convolution.get_parameter("bias"))
    upsampling = nn.PixelShuffle(upscale) if upscale > 1 else nn.Identity()
    return nn.Sequential(convolution, upsampling, nn.GroupNorm(2, width), nn.SiLU())


class SimVp(nn.Module):
    def __init__(self, frame: FrameShape, settings: SimVpSettings) -> None:
        super().__init__()
        width, strides = settings.width, [2, 1] * (settings.halvings - 1) + [2]
        self.stem = _build_layer(frame.channels, width)
        self.encoder = nn.Sequential(*(_build_layer(width, width, stride) for stride in strides))
        self.translator = build_translator(settings)
        self.decoder = nn.Sequential(*(_build_layer(width, width, upscale=stride) for stride in strides))
        self.head = nn.Sequential(_build_layer(width, width), readout := nn.Conv2d(width, frame.channels, 1))
        for parameter in readout.parameters() if settings.zero_readout else []:
            nn.init.zeros_(parameter)

    def forward(self, context_BTCHW: Tensor, times_BT: Tensor, target_times_BU: Tensor) -> Tensor:
        indices_BU, blocks = get_step_indices(times_BT, target_times_BU), [context_BTCHW]
        for _ in range(int(indices_BU.max()) // context_BTCHW.shape[1] + 1):
            blocks.append(self.predict_block(blocks[-1]))
        return select_steps(torch.cat(blocks[1:], 1), indices_BU)

    def predict_block(self, frames_BTCHW: Tensor) -> Tensor:
        """The T frames that follow."""
        skip_NDHW = self.stem(frames_BTCHW.flatten(0, 1).to(memory_format=torch.channels_last))
        latent_NDHW = self.encoder(skip_NDHW)
        stacked_BDHW = latent_NDHW.reshape(len(frames_BTCHW), -1, *latent_NDHW.shape[2:])
        translated_BDHW = self.translator(stacked_BDHW.contiguous(memory_format=torch.channels_last))
        latent_NDHW = translated_BDHW.reshape(latent_NDHW.shape).contiguous(memory_format=torch.channels_last)
        return self.head(self.decoder(latent_NDHW) + skip_NDHW).reshape(frames_BTCHW.shape)


class SimVpModel(RolloutModel):
    def __init__(self, settings: SimVpSettings, clip: ClipSpec) -> None:
        super().__init__(settings, clip, SimVp(clip.frame, settings))

    def list_blocks(self) -> Iterable[nn.Module]:
        return self.module.children()
