"""VidHRFormer blocks: attention inside windows of a frame, then across time at each position."""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from ..dropout import Dropout
from ..layers import apply_per_frame, to_autocast_dtype
from .settings import NpvpSettings

# How features are grouped into sequences: (features' axes, attention's axes). n is heads.
_IN_WINDOWS = ("b t (h rows) (w columns) (n d)", "b t h w n (rows columns) d")
_ACROSS_TIME = ("b t h w (n d)", "b h w n t d")
# A fused kernel pads each sequence to a tile of 64 or more tokens. On a CPU, its backward pass is slower at any length.
_MIN_FUSED_TOKENS = 32


def add_position(x_BTHWD: Tensor, position_BTHWD: Tensor) -> Tensor:
    return to_autocast_dtype(F.layer_norm(x_BTHWD, x_BTHWD.shape[-3:]) + position_BTHWD)


class Attention(nn.Module):
    def __init__(self, settings: NpvpSettings, in_windows: bool) -> None:
        super().__init__()
        width = settings.feature_width
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.dropout = Dropout(settings.dropout)
        self.scale = (width // settings.heads) ** -0.5
        features, sequences = _IN_WINDOWS if in_windows else _ACROSS_TIME
        self.split, self.join = f"{features} -> {sequences}", f"{sequences} -> {features}"
        self.sizes = {"n": settings.heads} | (
            {"rows": settings.window, "columns": settings.window} if in_windows else {}
        )

    def forward(
        self, query_BTHWD: Tensor, key_BTHWD: Tensor, value_BTHWD: Tensor, bias: Tensor | None = None
    ) -> Tensor:
        """Keys and values may have B = 1, so that many samples share one context."""
        query, key, value = (
            rearrange(part, self.split, **self.sizes)
            for part in (self.query(query_BTHWD), self.key(key_BTHWD), self.value(value_BTHWD))
        )
        is_fused = not query.is_cpu and key.shape[-2] >= _MIN_FUSED_TOKENS
        attended = (self.attend_fused if is_fused else self.attend_unfused)(query, key, value, bias)
        return self.out(rearrange(attended, self.join, **self.sizes))

    def attend_unfused(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
        scores = query @ key.mT * self.scale
        return self.dropout((scores if bias is None else scores + bias).softmax(-1)) @ value

    def attend_fused(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
        batch_shape = torch.broadcast_shapes(query.shape[:-3], key.shape[:-3], value.shape[:-3])
        query, key, value = (part.expand(*batch_shape, -1, -1, -1).flatten(0, -4) for part in (query, key, value))
        mask, dropout = None if bias is None else bias.to(query.dtype), self.dropout.p * self.training
        return F.scaled_dot_product_attention(query, key, value, mask, dropout).unflatten(0, batch_shape)


class ConvFeedForward(nn.Module):
    def __init__(self, settings: NpvpSettings, grid: tuple[int, int]) -> None:
        super().__init__()
        width, hidden = settings.feature_width, settings.feature_width * settings.conv_expansion
        self.expand = nn.Linear(width, hidden)
        self.depthwise = nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden)
        self.contract = nn.Linear(hidden, width)
        self.norm1, self.norm2, self.norm3 = (nn.LayerNorm([*grid, size]) for size in (hidden, hidden, width))
        self.dropout = Dropout(settings.dropout)

    def forward(self, x_BTHWD: Tensor) -> Tensor:
        x_BTHWD = F.gelu(self.norm1(self.expand(x_BTHWD)))
        x_BTHWD = self.dropout(F.gelu(self.norm2(apply_per_frame(self.depthwise, x_BTHWD))))
        return self.dropout(F.gelu(self.norm3(self.contract(x_BTHWD))))


class EncoderBlock(nn.Module):
    def __init__(self, settings: NpvpSettings, grid: tuple[int, int]) -> None:
        super().__init__()
        width = settings.feature_width
        self.norm1, self.norm2, self.norm3, self.norm4 = (nn.LayerNorm(width) for _ in range(4))
        self.window_attention = Attention(settings, in_windows=True)
        self.conv_ffn = ConvFeedForward(settings, grid)
        self.time_attention = Attention(settings, in_windows=False)
        self.mlp = nn.Sequential(
            nn.Linear(width, settings.mlp_width),
            nn.GELU(),
            Dropout(settings.dropout),
            nn.Linear(settings.mlp_width, width),
        )
        self.dropout = Dropout(settings.dropout)
        self.stochastic_depth = settings.stochastic_depth

    def drop_path(self, x_BTHWD: Tensor) -> Tensor:
        if not self.training or self.stochastic_depth == 0:
            return x_BTHWD
        return x_BTHWD * F.dropout(x_BTHWD.new_ones(len(x_BTHWD), 1, 1, 1, 1), self.stochastic_depth)

    def forward(
        self, x: Tensor, position: Tensor, event: Tensor | None = None, time_bias_TT: Tensor | None = None
    ) -> Tensor:
        """`x` and `position` are `[B,T,H,W,D]`, and `event` is `[B,1,H,W,D]`."""
        u = self.norm1(to_autocast_dtype(x))
        positioned = add_position(u if event is None else u + event, position)
        x = x + self.drop_path(self.window_attention(positioned, positioned, u))
        x = x + self.drop_path(self.conv_ffn(self.norm2(to_autocast_dtype(x))))
        u = self.norm3(to_autocast_dtype(x))
        positioned = add_position(u, position)
        x = x + self.dropout(self.time_attention(positioned, positioned, u, time_bias_TT))
        return x + self.dropout(self.mlp(self.norm4(to_autocast_dtype(x))))


class DecoderBlock(nn.Module):
    """An encoder block over the targets, then attention to the context's memory."""

    def __init__(self, settings: NpvpSettings, grid: tuple[int, int]) -> None:
        super().__init__()
        self.targets = EncoderBlock(settings, grid)
        self.norm5, self.norm6 = (nn.LayerNorm(settings.feature_width) for _ in range(2))
        self.memory_attention = Attention(settings, in_windows=False)
        self.conv_ffn = ConvFeedForward(settings, grid)

    def forward(self, x: Tensor, position: Tensor, event: Tensor, memory: Tensor, positioned_memory: Tensor) -> Tensor:
        """All are `[B,T,H,W,D]`: T counts targets for `x` and `position`, and context frames for the memory."""
        x = self.targets(x, position, event)
        query = add_position(self.norm5(to_autocast_dtype(x)) + event, position)
        x = x + self.targets.drop_path(self.memory_attention(query, positioned_memory, memory))
        return x + self.targets.drop_path(self.conv_ffn(self.norm6(to_autocast_dtype(x))))


def build_last_frame_bias(frame_count: int, device: torch.device) -> Tensor:
    """Attention bias `[T,T]` that masks the last frame for all other queries."""
    bias_TT = torch.zeros(frame_count, frame_count, device=device)
    bias_TT[:-1, -1] = -torch.inf
    return bias_TT
