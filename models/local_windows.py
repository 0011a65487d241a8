"""Window planning for families that read only the nearest context frames and accept a gap of any length."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import groupby

from .windows import DECIMALS, Segment, Window, build_segment, mirror_times


def plan_local_windows(
    context_times: list[float], target_times: Iterable[float], block_length: int, side_frames: int
) -> Iterator[Segment]:
    """A gap is one window with `side_frames` context frames on each side. Extrapolation reads twice as many."""
    for next_index, times in groupby(target_times, lambda time: bisect_left(context_times, time)):
        targets = list(times)
        if next_index == len(context_times):
            windows = list(_plan_rollout(context_times, targets, block_length, 2 * side_frames))
        elif next_index == 0:
            context = mirror_times(context_times[: 2 * side_frames])
            mirrored = _plan_rollout(context, mirror_times(targets), block_length, 2 * side_frames)
            windows = [Window(*map(mirror_times, window)) for window in mirrored]
        else:
            windows = [Window(context_times[max(next_index - side_frames, 0) : next_index + side_frames], targets)]
        yield build_segment(context_times, targets, windows)


def _plan_rollout(
    context_times: list[float], target_times: list[float], block_length: int, context_length: int
) -> Iterator[Window]:
    """Autoregressive blocks of `block_length` frames, at the interval of the last two context frames."""
    context, start = context_times[-context_length:], 0
    interval = max(context[-1] - context[-2], 1) if len(context) > 1 else 1
    while start < len(target_times):
        block = [round(context[-1] + interval * step, DECIMALS) for step in range(1, block_length + 1)]
        end = bisect_right(target_times, block[-1])
        yield Window(context, sorted({*target_times[start:end], *(block if end < len(target_times) else [])}))
        context, start = [*context, *block][-context_length:], end
