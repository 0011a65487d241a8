"""The frame autoencoder: Pix2Pix's, with non-local attention in the encoder."""

from collections import OrderedDict

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from ..layers import apply_per_frame, to_autocast_dtype
from .settings import NpvpSettings


def build_conv_norm_relu(conv: nn.Conv2d | nn.ConvTranspose2d) -> nn.Sequential:
    return nn.Sequential(conv, nn.BatchNorm2d(conv.out_channels), nn.ReLU(inplace=True))


class ReflectingConv(nn.Conv2d):
    """Equivalent to `padding_mode="reflect"`, but keeps channels-last on grey frames and bfloat16 on a CPU."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int, bias: bool = False) -> None:
        super().__init__(in_channels, out_channels, kernel_size, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        x_NHWD, padding = to_autocast_dtype(input).movedim(1, -1), self.kernel_size[0] // 2
        for axis in (1, 2):
            before, after = (x_NHWD.narrow(axis, start, padding).flip(axis) for start in (1, -1 - padding))
            x_NHWD = torch.cat([before, x_NHWD, after], axis)
        return super().forward(x_NHWD.movedim(-1, 1))


class AttentionUnit(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = build_conv_norm_relu(nn.Conv2d(width, width, 3, padding=1))
        self.query = nn.Conv2d(width, width // 8, 1)
        self.key = nn.Conv2d(width, width // 8, 1)
        self.value = nn.Conv2d(width, width // 2, 1)
        self.out = build_conv_norm_relu(nn.Conv2d(width // 2, width, 1))
        self.gain = nn.Parameter(torch.zeros(()))

    def forward(self, x_NDHW: Tensor) -> Tensor:
        h_NDHW = x_NDHW + self.conv(x_NDHW)
        query, key, value = (
            rearrange(part, "n d h w -> n (h w) d")
            for part in (self.query(h_NDHW), F.max_pool2d(self.key(h_NDHW), 2), F.max_pool2d(self.value(h_NDHW), 2))
        )
        attended = (query @ key.mT).softmax(-1) @ value
        return x_NDHW + h_NDHW + self.gain * self.out(rearrange(attended, "n (h w) d -> n d h w", h=x_NDHW.shape[2]))


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = build_conv_norm_relu(ReflectingConv(width, width, 3))
        self.second = nn.Sequential(ReflectingConv(width, width, 3), nn.BatchNorm2d(width))

    def forward(self, x_NDHW: Tensor) -> Tensor:
        return x_NDHW + self.second(self.first(x_NDHW))


class _Encoder(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:  # torch.compile caches shapes per function, so it is not shared
        return super().forward(input)


class _Decoder(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input)


def _build_encoder(settings: NpvpSettings, channels: int) -> nn.Sequential:
    layers: dict[str, nn.Module] = {"stem": build_conv_norm_relu(ReflectingConv(channels, settings.base_width, 7))}
    for index in range(settings.halvings):
        width = settings.base_width * 2**index
        if index > 0 and settings.attention_units:
            layers[f"halving_attention{index}"] = AttentionUnit(width)
        layers[f"halving{index}"] = build_conv_norm_relu(
            nn.Conv2d(width, 2 * width, 3, stride=2, padding=1, bias=False)
        )
    for index in range(settings.residual_stages):
        if settings.attention_units:
            layers[f"residual_attention{index}"] = AttentionUnit(settings.feature_width)
        layers[f"residual{index}"] = ResidualBlock(settings.feature_width)
    return _Encoder(OrderedDict(layers, relu=nn.ReLU()))


def _build_decoder(settings: NpvpSettings, channels: int) -> nn.Sequential:
    layers: dict[str, nn.Module] = {}
    for index in range(settings.halvings):
        width = settings.feature_width // 2**index
        doubling = nn.ConvTranspose2d(width, width // 2, 3, stride=2, padding=1, output_padding=1, bias=False)
        layers[f"doubling{index}"] = build_conv_norm_relu(doubling)
    layers["head"] = ReflectingConv(settings.base_width, channels, 7, bias=True)
    layers["head"].get_parameter("bias").data += settings.output_bias
    return _Decoder(OrderedDict(layers, output=nn.Tanh() if settings.output == "tanh" else nn.Sigmoid()))


class Autoencoder(nn.Module):
    """Works on normalised frames, with channels last and any leading axes."""

    def __init__(self, settings: NpvpSettings, channels: int) -> None:
        super().__init__()
        self.encoder = _build_encoder(settings, channels)
        self.decoder = _build_decoder(settings, channels)

    def encode(self, frames_BTHWC: Tensor) -> Tensor:
        return apply_per_frame(self.encoder, frames_BTHWC)

    def decode(self, features_BTHWD: Tensor) -> Tensor:
        return apply_per_frame(self.decoder, features_BTHWD)
