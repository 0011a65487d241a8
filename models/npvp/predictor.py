"""The neural process that predicts target features from context features."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..layers import Gaussian, apply_per_frame, disable_autocast, to_autocast_dtype
from .autoencoder import build_conv_norm_relu
from .blocks import DecoderBlock, EncoderBlock, add_position, build_last_frame_bias
from .settings import NpvpSettings


class CoordinateEncoder(nn.Module):
    """The Fourier feature network: a vector for each time, row and column."""

    def __init__(self, settings: NpvpSettings, grid: tuple[int, int], clip_length: int) -> None:
        super().__init__()
        self.grid, self.clip_length = grid, clip_length
        width = settings.fourier_features
        scales = torch.tensor([settings.fourier_time_scale, *[settings.fourier_space_scale] * 2])
        self.frequencies = nn.Parameter(torch.randn(width, 3) * scales) if width else None
        input_widths = [2 * width, width, width] if width else []
        hidden = [layer for size in input_widths for layer in (nn.Linear(size, width), nn.ReLU())]
        self.mlp = nn.Sequential(*hidden, nn.Linear(width or 3, settings.feature_width))

    def forward(self, times_BT: Tensor) -> Tensor:
        if not times_BT.is_cpu:  # `unique` would synchronise with a GPU
            return self._encode_times(times_BT.flatten()).unflatten(0, times_BT.shape)
        # Clips of a batch mostly share their times, so each distinct time is encoded once.
        times_N, index_BT = times_BT.unique(return_inverse=True)
        return self._encode_times(times_N).index_select(0, index_BT.flatten()).unflatten(0, times_BT.shape)

    def _encode_times(self, times_N: Tensor) -> Tensor:
        rows_H, columns_W = (torch.arange(size, device=times_N.device) / size for size in self.grid)
        coordinates_NHW3 = torch.stack(torch.meshgrid(times_N / self.clip_length, rows_H, columns_W, indexing="ij"), -1)
        # bfloat16 cannot resolve nearby times at these frequencies.
        with disable_autocast(times_N):
            features_NHWD = coordinates_NHW3
            if self.frequencies is not None:
                phases = 2 * torch.pi * coordinates_NHW3 @ self.frequencies.T
                features_NHWD = torch.cat([phases.cos(), phases.sin()], -1)
            return self.mlp(features_NHWD)


class EventEncoder(nn.Module):
    def __init__(self, settings: NpvpSettings) -> None:
        super().__init__()
        width, hidden = settings.feature_width, settings.event_width
        self.convs = nn.Sequential(
            build_conv_norm_relu(nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False)),
            build_conv_norm_relu(nn.Conv2d(width, hidden, 3, padding=1, bias=False)),
            build_conv_norm_relu(nn.Conv2d(hidden, hidden, 1, bias=False)),
        )
        self.mean = nn.Linear(hidden, width)
        self.log_variance = nn.Linear(hidden, width)
        nn.init.zeros_(self.log_variance.weight)
        nn.init.constant_(self.log_variance.bias, settings.initial_log_variance)

    def forward(self, memory_BTHWD: Tensor) -> Gaussian:
        hidden_B1HWD = apply_per_frame(self.convs, memory_BTHWD.mean(1, keepdim=True))
        return Gaussian(self.mean(hidden_B1HWD).float(), self.log_variance(hidden_B1HWD).float())


class Memory(NamedTuple):
    """Encoded frames and their coordinate encoding, each `[B,T,H,W,D]`."""

    features: Tensor
    position: Tensor


class Predictor(nn.Module):
    def __init__(self, settings: NpvpSettings, grid: tuple[int, int], clip_length: int) -> None:
        super().__init__()
        self.last_frame_mask, self.event_as_query = settings.last_frame_mask, settings.event_as_query
        self.coordinates = CoordinateEncoder(settings, grid, clip_length)
        self.encoder = nn.ModuleList(EncoderBlock(settings, grid) for _ in range(settings.encoder_blocks))
        self.encoder_norm = nn.LayerNorm(settings.feature_width)
        self.prior = EventEncoder(settings)
        self.posterior = EventEncoder(settings)
        self.decoder = nn.ModuleList(DecoderBlock(settings, grid) for _ in range(settings.decoder_blocks))
        self.decoder_norm = nn.LayerNorm(settings.feature_width)
        if settings.residual:  # starts by predicting no change
            nn.init.zeros_(self.decoder_norm.weight)

    def encode(self, x_BTHWD: Tensor, times_BT: Tensor) -> Memory:
        position_BTHWD = to_autocast_dtype(self.coordinates(times_BT))
        bias_TT = build_last_frame_bias(times_BT.shape[1], times_BT.device) if self.last_frame_mask else None
        # The residual stream stays in float32 under autocast. Passing a view would recompile the blocks.
        x_BTHWD = x_BTHWD.to(torch.float32, copy=True)
        for block in self.encoder:
            x_BTHWD = block(x_BTHWD, position_BTHWD, time_bias_TT=bias_TT)
        return Memory(self.encoder_norm(x_BTHWD), position_BTHWD)

    def decode(self, memory: Memory, event_B1HWD: Tensor, times_BT: Tensor, base_BTHWD: Tensor | None = None) -> Tensor:
        """The targets' features. With one clip's memory and times, B may count samples of the event."""
        position_BTHWD = self.coordinates(times_BT)
        shared = [
            to_autocast_dtype(part) for part in (position_BTHWD, event_B1HWD, memory.features, add_position(*memory))
        ]
        x_BTHWD = base_BTHWD = torch.zeros_like(position_BTHWD) if base_BTHWD is None else base_BTHWD
        if self.event_as_query:
            x_BTHWD = x_BTHWD + event_B1HWD
        for block in self.decoder:
            x_BTHWD = block(x_BTHWD, *shared)
        return (base_BTHWD + self.decoder_norm(x_BTHWD)).relu()
