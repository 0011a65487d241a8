"""SimVP's translators, which map the context's features to the future's. Time is stacked on the channels."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .settings import INCEPTION_GROUPS, SimVpSettings

_INCEPTION_KERNELS = (3, 5, 7, 11)
_MLP_EXPANSION = 8


class InceptionBlock(nn.Module):
    """A 1x1 bottleneck, and then the sum of grouped convolutions of four sizes."""

    def __init__(self, input_width: int, bottleneck_width: int, width: int) -> None:
        super().__init__()
        self.bottleneck = nn.Conv2d(input_width, bottleneck_width, 1)
        self.branches = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(bottleneck_width, width, kernel, padding="same", groups=INCEPTION_GROUPS),
                nn.GroupNorm(INCEPTION_GROUPS, width),
                nn.LeakyReLU(0.2),
            )
            for kernel in _INCEPTION_KERNELS
        )

    def forward(self, x_BDHW: Tensor) -> Tensor:
        x_BDHW = self.bottleneck(x_BDHW)
        return torch.stack([branch(x_BDHW) for branch in self.branches]).sum(0)


class InceptionTranslator(nn.Module):
    """A U-Net at one resolution."""

    def __init__(self, settings: SimVpSettings, outer_width: int) -> None:
        super().__init__()
        width, depth = settings.translator_width, settings.translator_depth
        encoder_widths = [(outer_width, width), *[(width, width)] * depth]
        decoder_widths = [*[(2 * width, width)] * (depth - 2), (2 * width, outer_width)]
        self.encoder, self.decoder = (
            nn.ModuleList(InceptionBlock(input_width, width // 2, output_width) for input_width, output_width in widths)
            for widths in (encoder_widths, decoder_widths)
        )

    def forward(self, x_BDHW: Tensor) -> Tensor:
        activations = []
        for block in self.encoder:
            activations.append(x_BDHW := block(x_BDHW))
        for block, skip_BDHW in zip(self.decoder, reversed(activations[:-2]), strict=True):
            x_BDHW = block(torch.cat([x_BDHW, skip_BDHW], 1))
        return x_BDHW


def _build_depthwise(width: int, kernel: int, dilation: int = 1) -> nn.Conv2d:
    return nn.Conv2d(width, width, kernel, padding=dilation * (kernel // 2), dilation=dilation, groups=width)


class GatedAttentionBlock(nn.Module):
    """gSTA: a large kernel, decomposed into two depthwise convolutions, gates its own output. An MLP follows."""

    def __init__(self, width: int, layer_scale: float, drop_rate: float) -> None:
        super().__init__()
        self.drop_rate, hidden_width = drop_rate, _MLP_EXPANSION * width
        self.attention_norm, self.mlp_norm = nn.BatchNorm2d(width), nn.BatchNorm2d(width)
        self.attention = nn.Sequential(
            *(nn.Conv2d(width, width, 1), nn.GELU()),
            *(_build_depthwise(width, 5), _build_depthwise(width, 7, dilation=3)),
            *(nn.Conv2d(width, 2 * width, 1), nn.GLU(1), nn.Conv2d(width, width, 1)),
        )
        self.mlp = nn.Sequential(
            *(nn.Conv2d(width, hidden_width, 1), _build_depthwise(hidden_width, 3)),
            *(nn.GELU(), nn.Conv2d(hidden_width, width, 1)),
        )
        self.attention_scale, self.mlp_scale = (nn.Parameter(torch.full((width,), layer_scale)) for _ in range(2))
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, mode="fan_out" if layer.groups == 1 else "fan_in")
                nn.init.zeros_(layer.get_parameter("bias"))

    def forward(self, x_BDHW: Tensor) -> Tensor:
        normalized_BDHW = self.attention_norm(x_BDHW)
        x_BDHW = self._add_branch(x_BDHW, normalized_BDHW + self.attention(normalized_BDHW), self.attention_scale)
        return self._add_branch(x_BDHW, self.mlp(self.mlp_norm(x_BDHW)), self.mlp_scale)

    def _add_branch(self, x_BDHW: Tensor, branch_BDHW: Tensor, scale_D: Tensor) -> Tensor:
        keep_B111 = F.dropout(x_BDHW.new_ones(len(x_BDHW), 1, 1, 1), self.drop_rate, self.training)
        return x_BDHW + branch_BDHW * (scale_D[:, None, None] * keep_B111)


def build_translator(settings: SimVpSettings) -> nn.Module:
    outer_width, depth = settings.context_frames * settings.width, settings.translator_depth
    if settings.translator == "inception":
        return InceptionTranslator(settings, outer_width)
    layers, widths = nn.Sequential(), [outer_width, *[settings.translator_width] * (depth - 1), outer_width]
    for index, (width, next_width) in enumerate(pairwise(widths)):
        drop_rate = settings.stochastic_depth * index / (depth - 1)
        layers.append(GatedAttentionBlock(width, settings.initial_layer_scale, drop_rate))
        layers.extend([nn.Conv2d(width, next_width, 1)] if width != next_width else [])
    return layers
