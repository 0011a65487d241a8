"""The frame arithmetic of `predict`: context frames, target times, and each frame's output position."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import chain
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.streams import iterate_with_lookahead
from ..media.clock import Clock
from ..media.cuts import mark_cuts
from ..media.reader import InputFrame
from ..media.repeats import MAX_REPEATS, compute_block_means, mark_repeats

_TIME_TOLERANCE = 0.005  # in frames; an output frame this close to an input frame is a copy of it
_LOOP_CONTEXT_FRAME_COUNT = 4  # frames from the start that the model reads after the last frame


class TimelineEntry(NamedTuple):
    """An input frame or a prediction target. Entries are ordered by `time`."""

    time: float  # the time passed to the model, in frames
    position: float | None  # in output frames; None if the entry is not written
    frame: InputFrame | None = None  # None if it is to be predicted
    is_context: bool = False  # whether the model may read it
    is_cut: bool = False  # whether a new shot starts with it


def count_output_frames(input_frame_count: int, factor: Fraction) -> int:
    """The number of frames that `Timeline.resample` outputs for an input with a constant frame rate."""
    return ceil((input_frame_count - _TIME_TOLERANCE) * factor)


@dataclass
class Timeline:
    """Converts input frames to timeline entries. `extend`, `fill` and `resample` set `end` once exhausted."""

    clock: Clock
    counts_frames: bool = False  # whether the model receives frame numbers instead of timestamps
    fills_by_number: bool = False  # whether `fill` uses frame numbers as positions, for an output with no timestamps
    end: float = 0.0  # the position at which the output ends

    def _create_context_entry(self, frame: InputFrame, position: float | None) -> TimelineEntry:
        return TimelineEntry(frame.number if self.counts_frames else frame.time, position, frame, is_context=True)

    def extend(self, frames: Iterable[InputFrame], past: int, future: int) -> Iterator[TimelineEntry]:
        start_time = entry = None
        for frame in frames:
            is_first, start_time = start_time is None, frame.time - past if start_time is None else start_time
            entry = self._create_context_entry(frame, frame.time - start_time)
            yield from (
                TimelineEntry(entry.time - past + position, position) for position in range(past if is_first else 0)
            )
            yield entry
        assert entry and entry.position is not None
        yield from (TimelineEntry(entry.time + offset, entry.position + offset) for offset in range(1, future + 1))
        self.end = entry.position + (future + 1 if future else self.clock.last_duration)

    def fill(self, frames: Iterable[InputFrame], listed_T: NDArray[np.bool_] | None) -> Iterator[TimelineEntry]:
        """Replace the frames marked in `listed_T` or, if it is None, predict the missing frames."""

        def is_listed(number: int) -> bool:
            return listed_T is not None and number < len(listed_T) and bool(listed_T[number])

        def iterate_missing_entries(numbers: range, get_time: Callable[[int], float]) -> Iterator[TimelineEntry]:
            for number in numbers:
                if listed_T is None or is_listed(number):
                    time = get_time(number)
                    yield TimelineEntry(
                        number if self.counts_frames else time, number if self.fills_by_number else time
                    )

        number, time = -1, -1.0
        for frame in frames:
            yield from iterate_missing_entries(
                range(number + 1, frame.number), partial(np.interp, xp=(number, frame.number), fp=(time, frame.time))
            )
            entry = self._create_context_entry(frame, frame.number if self.fills_by_number else frame.time)
            number, time = frame[:2]
            yield TimelineEntry(entry.time, entry.position) if is_listed(number) else entry
        yield from iterate_missing_entries(
            range(number + 1, self.clock.length), lambda missing_number: time + missing_number - number
        )
        self.end = time + max(self.clock.length - 1 - number, 0) + self.clock.last_duration

    def resample(
        self, frames: Iterable[tuple[InputFrame, bool]], factor: Fraction, on_grid: bool, loop: bool = False
    ) -> Iterator[TimelineEntry]:
        """Output `factor` frames per input frame: uniformly in time if `on_grid`, else within each interval.

        A frame that is marked as a repeat is predicted like any other. The last frame is held to the input's end, or
        with `loop` is interpolated towards the first.
        """
        start_time = end_frame = None
        loop_context: list[InputFrame] = []
        for (frame, is_repeat), *lookahead in iterate_with_lookahead(frames, MAX_REPEATS + 1):
            start_time = frame.time if start_time is None else start_time
            if loop and not is_repeat and len(loop_context) < _LOOP_CONTEXT_FRAME_COUNT:
                loop_context.append(frame)
            end_frame = frame._replace(number=frame.number + 1, time=frame.time + self.clock.last_duration)
            next_frame = lookahead[0][0] if lookahead else end_frame
            interval_start, interval_end = frame.time - start_time, next_frame.time - start_time
            # Lazy, since one interval can span millions of output frames.
            positions: Iterator[float]
            if on_grid:
                positions = iter(
                    range(*(ceil((end - _TIME_TOLERANCE) * factor) for end in (interval_start, interval_end)))
                )
            else:
                output_count = int(factor * (next_frame.number - frame.number))
                positions = map(
                    float, float(factor) * np.linspace(interval_start, interval_end, output_count, endpoint=False)
                )
            if not is_repeat:
                position = next(positions, None)
                is_written = position is not None and position / factor - interval_start < _TIME_TOLERANCE
                yield self._create_context_entry(frame, position if is_written else None)
                positions = positions if is_written or position is None else chain([position], positions)
            times = [self._create_context_entry(endpoint, None).time for endpoint in (frame, next_frame)]
            entries = (
                TimelineEntry(
                    float(np.interp(float(position / factor), (interval_start, interval_end), times)), position
                )
                for position in positions
            )
            if not loop and all(is_repeat for _, is_repeat in lookahead):
                yield from (entry._replace(frame=frame) for entry in entries)
            elif next_frame.number == frame.number + 1 and times[1] - times[0] > MAX_REPEATS + 1:
                yield from _hold_frame(entries, frame, until=times[1] - 1)
            else:
                yield from entries
            self.end = interval_end * float(factor)
        for frame in loop_context:
            assert end_frame
            number, time = frame.number - loop_context[0].number, frame.time - loop_context[0].time
            yield self._create_context_entry(
                frame._replace(number=end_frame.number + number, time=end_frame.time + time), None
            )


def _hold_frame(entries: Iterator[TimelineEntry], frame: InputFrame, until: float) -> Iterator[TimelineEntry]:
    """Repeat `frame` up to time `until`: a variable-rate recording stores a pause as one long frame."""
    remaining_entries: Iterable[TimelineEntry] = ()
    for entry in entries:
        if entry.time >= until + _TIME_TOLERANCE:
            remaining_entries = chain([entry], entries)
            break
        yield entry._replace(frame=frame)
    yield TimelineEntry(until, None, frame, is_context=True)
    yield from remaining_entries


def annotate_cuts(entries: Iterable[TimelineEntry]) -> Iterator[TimelineEntry]:
    """Set `is_cut` on each context entry that starts a new shot."""
    pending_entries: deque[TimelineEntry] = deque()

    def iterate_context() -> Iterator[tuple[float, NDArray]]:
        for entry in entries:
            pending_entries.append(entry)
            if entry.frame and entry.is_context:
                yield entry.time, (entry.frame.preview or entry.frame.pixels)()

    for is_cut in mark_cuts(iterate_context()):
        while not (entry := pending_entries.popleft()).is_context:
            yield entry
        yield entry._replace(is_cut=is_cut)
    yield from pending_entries


class RepeatDetector:
    """Counts repeated frames while the input streams through."""

    def __init__(self) -> None:
        self.frame_count = self.repeat_count = 0

    def mark_frames(self, frames: Iterable[InputFrame]) -> Iterator[tuple[InputFrame, bool]]:
        pending_frames: deque[InputFrame] = deque()  # `itertools.tee` would buffer dozens of frames

        def iterate_block_means() -> Iterator[NDArray]:
            for frame in frames:
                pending_frames.append(frame)
                yield frame.preview() if frame.preview else compute_block_means(frame.pixels())

        for is_repeat in mark_repeats(iterate_block_means()):
            self.frame_count += 1
            self.repeat_count += is_repeat
            yield pending_frames.popleft(), is_repeat
