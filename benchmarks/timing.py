"""Timing utilities that the benchmarks share."""

import time
from collections.abc import Callable
from typing import NamedTuple


class Row(NamedTuple):
    measure_once: Callable[[], float]  # runs the workload once, and returns its duration in seconds
    measure_floor: Callable[[], float]  # returns this machine's lower bound for that duration


def measure_seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start
