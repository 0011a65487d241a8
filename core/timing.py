"""Converting a container's timestamps to times in frame intervals."""

from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

CLOCK_TICK = 0.0011  # seconds by which a container may round a frame's time; Matroska keeps milliseconds


def seconds_to_frames(seconds_T: NDArray[np.float64], interval: float) -> NDArray[np.float64]:
    """Times in units of `interval`, from 0. A step within the container's rounding error of an integer is rounded."""
    steps_T = np.diff(seconds_T, prepend=seconds_T[0]) / interval
    integer_steps_T = steps_T.round()
    # An interval that was measured from rounded timestamps is itself off by up to CLOCK_TICK.
    is_integer_T = np.abs(steps_T - integer_steps_T) <= np.minimum(integer_steps_T * CLOCK_TICK / interval, 0.25)
    return np.where(is_integer_T, integer_steps_T, steps_T).cumsum()


def parse_frame_rate(value: float | str | Fraction) -> Fraction:
    """Frames per second. 23.976, 29.97 and similar values become the exact NTSC rates, to prevent drift."""
    rate = max(Fraction(value).limit_denominator(1001), Fraction(1, 1001))
    nominal_rate = round(rate * Fraction(1001, 1000))
    ntsc_rate = Fraction(1000 * nominal_rate, 1001)
    is_ntsc = nominal_rate > 0 and nominal_rate % 6 == 0 and rate.denominator > 1 and abs(rate - ntsc_rate) < 0.005
    return ntsc_rate if is_ntsc else rate
