"""The decibel transform of a model for rain: 10 log10(1 + value / floor), scaled to [0,1]. It maps 0 to exactly 0."""

from math import log1p

import numpy as np
from numpy.typing import NDArray

from .values import ValueRange

DRY_LEVEL = 0.01  # of the transformed range; a lower prediction is the network's noise around no rain


def is_decibel_unit(units: str) -> bool:
    return units.strip().lower().startswith("db")


def compute_gain(value_range: ValueRange, floor: float) -> float:
    """The number of floors that the range spans."""
    return max(high - low for low, high in value_range) / floor


def compress_fractions(fractions: NDArray, gain: float) -> NDArray:
    """From a fraction of the linear range to a fraction of the transformed range."""
    return np.log1p(gain * fractions.clip(min=0)) / log1p(gain)


def expand_fractions(levels: NDArray, gain: float) -> NDArray:
    return np.expm1(levels * log1p(gain)) / gain
