"""Dividing a request into windows that each fit the trained clip length. Times are in the model's unit."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from math import floor
from typing import NamedTuple

SPAN_TOLERANCE = 0.25  # how far a window of unevenly spaced frames may exceed the clip's duration
MAX_TARGET_DISTANCE = 10_000  # frames between a target and the nearest context frame
DECIMALS = 6  # times are rounded to this many decimals before they are compared
_MAX_ADJACENT_INTERVAL = 1.5  # frames closer than this have no integer time between them


class Window(NamedTuple):
    context: list[float]  # input times, or the targets of earlier windows
    targets: list[float]


class Segment(NamedTuple):
    """An independent part of a request. Segments let a long video be processed as a stream."""

    context_indices: range  # the indices of the context frames that it reads
    target_times: list[float]
    windows: list[Window]  # in execution order


def build_segment(context_times: list[float], target_times: list[float], windows: list[Window]) -> Segment:
    used_times = [time for window in windows for time in window.context]
    indices = range(bisect_left(context_times, min(used_times)), bisect_right(context_times, max(used_times)))
    return Segment(indices, target_times, windows)


@dataclass(frozen=True)
class Planner:
    clip_length: int
    block_context: int  # the context frames of each autoregressive block, forwards or backwards
    gap_context: int | None = None  # the maximum number of context frames on each side of a gap
    side_frames: int = 1  # the minimum number
    any_gap: bool = False  # whether one window may cross a gap that is longer than the clip

    @property
    def span(self) -> float:
        return self.clip_length - 1 + SPAN_TOLERANCE

    def plan(self, context_times: list[float], target_times: Iterable[float]) -> Iterator[Segment]:
        """`context_times` and `target_times` are sorted and disjoint. Each target is predicted exactly once."""
        if context_times[-1] - context_times[0] <= self.span:
            target_times = list(target_times)
            bounds = [context_times[0], context_times[-1], *target_times[:1], *target_times[-1:]]
            if target_times and max(bounds) - min(bounds) <= self.span:
                yield build_segment(context_times, target_times, [Window(context_times, target_times)])
                return
        groups = groupby(target_times, lambda time: self._get_group_key(context_times, time))
        for (shared_context, next_index), times in groups:
            targets = list(times)
            if shared_context:
                windows = [Window(shared_context, targets)]
            else:
                windows = self._plan_windows(context_times, targets, next_index)
            yield build_segment(context_times, targets, windows)

    def _get_group_key(self, context_times: list[float], target_time: float) -> tuple[list[float], int]:
        """Consecutive intervals between adjacent frames share one context. Any other gap is a group by itself."""
        next_index = bisect_left(context_times, target_time)
        is_inside = 0 < next_index < len(context_times)
        if is_inside and context_times[next_index] - context_times[next_index - 1] < _MAX_ADJACENT_INTERVAL:
            size = max(2 * self.side_frames, self.clip_length // 2)  # as many frames as a clip at half times has
            margin = max(self.side_frames - 1, size // 4)
            first = next_index - 1 - (next_index - 1) % (size - 1 - 2 * margin)
            context = context_times[(start := max(0, min(first - margin, len(context_times) - size))) : start + size]
            if self.any_gap or context[-1] - context[0] <= self.span:
                return context, first
        return [], next_index

    def _plan_windows(self, context_times: list[float], targets: list[float], next_index: int) -> list[Window]:
        """The windows for `targets`, which lie just before `context_times[next_index]`."""
        if 0 < next_index < len(context_times):
            if self.any_gap:
                context = context_times[max(next_index - self.side_frames, 0) : next_index + self.side_frames]
                return [Window(context, targets)]
            if context_times[next_index] - context_times[next_index - 1] <= self.span:
                max_side_frames = self.gap_context or len(context_times)
                return [Window(_select_gap_context(context_times, next_index, self.span, max_side_frames), targets)]
        start = context_times[max(next_index - 1, 0)] - self.span
        end = context_times[min(next_index, len(context_times) - 1)] + self.span
        nearby = context_times[bisect_left(context_times, start) : bisect_right(context_times, end)]
        return _plan_rollout(nearby, targets.copy(), self.span, self.block_context)


def _plan_rollout(
    context_times: list[float], pending_times: list[float], span: float, block_context: int
) -> list[Window]:
    """Reach distant times autoregressively, in whole-frame steps. A long gap is filled from both ends."""
    known_times, windows = list(context_times), []
    for target in sorted(pending_times, key=lambda time: abs(time - find_nearest_time(context_times, time))):
        while find_nearest_time(known_times, target) != target:
            next_index = bisect_left(known_times, target)
            if 0 < next_index < len(known_times) and known_times[next_index] - known_times[next_index - 1] <= span:
                window = Window(
                    _select_gap_context(known_times, next_index, span, len(known_times)),
                    _select_between(pending_times, *known_times[next_index - 1 : next_index + 1]),
                )
            elif find_nearest_time(context_times, target) < target:
                window = _plan_forward_block(known_times, pending_times, next_index, span, block_context)
            else:
                mirrored = _plan_forward_block(
                    mirror_times(known_times),
                    mirror_times(pending_times),
                    len(known_times) - next_index,
                    span,
                    block_context,
                )
                window = Window(mirror_times(mirrored.context), mirror_times(mirrored.targets))
            windows.append(window)
            for time in window.targets:
                insort(known_times, time)
                del pending_times[bisect_left(pending_times, time) : bisect_right(pending_times, time)]
    return windows


def find_nearest_time(times: list[float], time: float) -> float:
    next_index = bisect_left(times, time)
    return min(times[max(next_index - 1, 0) : next_index + 1], key=lambda other: abs(other - time))


def mirror_times(times: list[float]) -> list[float]:
    return [-time for time in reversed(times)]


def _select_between(times: list[float], start: float, end: float) -> list[float]:
    return times[bisect_right(times, start) : bisect_right(times, end)]


def _select_gap_context(known_times: list[float], next_index: int, span: float, max_side_frames: int) -> list[float]:
    """The times nearest to the gap that ends at `known_times[next_index]`.

    They cover at most `span`, with at most `max_side_frames` on each side.
    """
    first, last = next_index - 1, next_index
    middle = (known_times[first] + known_times[last]) / 2
    min_index, max_index = max(next_index - max_side_frames, 0), min(next_index + max_side_frames, len(known_times)) - 1
    while True:
        expansions = [(first - 1, last), (first, last + 1)]
        candidates = [
            (left, right)
            for left, right in expansions
            if left >= min_index and right <= max_index and known_times[right] - known_times[left] <= span
        ]
        if not candidates:
            return known_times[first : last + 1]
        first, last = min(
            candidates, key=lambda ends: max(middle - known_times[ends[0]], known_times[ends[1]] - middle)
        )


def _plan_forward_block(
    known_times: list[float], pending_times: list[float], next_index: int, span: float, block_context: int
) -> Window:
    """One autoregressive block, forwards from `known_times[next_index - 1]`."""
    last_time = known_times[next_index - 1]
    start_by_duration = bisect_left(known_times, last_time - (block_context - 1) - SPAN_TOLERANCE)
    earliest_start = bisect_left(known_times, last_time - (span - 1))
    context = known_times[max(min(start_by_duration, next_index - block_context), earliest_start) : next_index]
    end = context[0] + span
    if next_index < len(known_times):  # the second half of a long gap is predicted backwards
        end = min(end, (last_time + known_times[next_index]) / 2)
    end = max(end, round(last_time + min(1, span / 2), DECIMALS))
    targets = _select_between(pending_times, last_time, end)
    if _select_between(
        pending_times, end, known_times[next_index] if next_index < len(known_times) else pending_times[-1]
    ):
        steps = [round(last_time + step, DECIMALS) for step in range(1, floor(round(end - last_time, DECIMALS)) + 1)]
        targets = sorted({*targets, *(steps or [end])})
    return Window(context, targets)
