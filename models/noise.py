"""Training noise as a pure function of each clip's seed, computed on the seed's device.

It needs no generator state and no host transfer, so it can be captured in a CUDA graph. The hash is SplitMix64
(Steele, Lea and Flood, 2014).
"""

from collections.abc import Sequence
from math import prod, sqrt

import torch
from torch import Tensor

# SplitMix64's constants, as signed 64-bit integers.
_INCREMENT = 0x9E3779B97F4A7C15 - 2**64
_MULTIPLIERS = (0xBF58476D1CE4E5B9 - 2**64, 0x94D049BB133111EB - 2**64)
_MANTISSA_BITS = 23


def _shift_right(x: Tensor, bit_count: int) -> Tensor:
    """Logical shift: torch's `>>` extends the sign bit."""
    return (x >> bit_count) & (2 ** (64 - bit_count) - 1)


def _mix_bits(x: Tensor) -> Tensor:
    x = (x ^ _shift_right(x, 30)) * _MULTIPLIERS[0]
    x = (x ^ _shift_right(x, 27)) * _MULTIPLIERS[1]
    return x ^ _shift_right(x, 31)


def draw_uniform(seeds_B: Tensor, shape: Sequence[int] = ()) -> Tensor:
    """`[B, *shape]` in (0, 1). Different seeds, consecutive ones included, give independent values."""
    counters_N = torch.arange(1, prod(shape) + 1, device=seeds_B.device) * _INCREMENT
    bits_BN = _shift_right(_mix_bits(_mix_bits(seeds_B)[:, None] + counters_N), 64 - _MANTISSA_BITS)
    return ((bits_BN.float() + 0.5) / 2**_MANTISSA_BITS).view(len(seeds_B), *shape)


def draw_normal(seeds_B: Tensor, shape: Sequence[int]) -> Tensor:
    """`[B, *shape]` from the standard normal distribution."""
    return (2 * draw_uniform(seeds_B, shape) - 1).erfinv() * sqrt(2)
