"""Turning a timeline into requests for a predictor, and its results back into output frames."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import repeat
from typing import NamedTuple, Protocol

from numpy.typing import NDArray

from ..core.streams import iterate_with_lookahead
from ..media.cuts import split_into_shots
from ..media.reader import InputFrame
from ..models.families import plan_request
from ..models.spec import ModelSpec
from ..models.windows import Segment, find_nearest_time
from .streaming import interleave_predictions
from .timeline import TimelineEntry

type PendingPrediction = Callable[[], NDArray | InputFrame]  # waits for `[S,H,W,C]`, or for one finished frame


class Request(NamedTuple):
    """One segment, split at scene cuts. Its result does not depend on which other requests run."""

    target_times: list[float]
    frames: dict[float, InputFrame]  # the context, in order of time
    shot_segments: list[Segment]
    repeated_times: dict[float, float]  # each target between two shots, and the context frame that it repeats
    window_index: int  # the number of windows before it in the video, which seeds the noise


class Predictor(Protocol):
    lookahead: int  # how many output frames to submit ahead of the one that is awaited
    notes: list[str]

    def submit(self, request: Request) -> Iterator[PendingPrediction]:
        """Yield one item for each target, in order of time."""
        ...


class Scheduler:
    def __init__(self, spec: ModelSpec, resumed_count: int) -> None:
        """The first `resumed_count` output frames are already written, and their entries come with no prediction."""
        self.spec, self.resumed_count = spec, resumed_count
        self.predicted_count = self.repeated_count = self.window_count = 0
        self.written_target_count = 0  # of the targets that have been read but not submitted

    def predict_clip(
        self, entries: Iterable[TimelineEntry], predictor: Predictor
    ) -> Iterator[tuple[TimelineEntry, NDArray | None]]:
        """Yield each output frame's entry, with `[S,H,W,C]` unless the entry has the frame."""
        self.window_count = 0
        predictions = interleave_predictions(
            self._count_written_targets(entries), self.spec, partial(self._submit_segment, predictor)
        )
        for (entry, pending), *_ in iterate_with_lookahead(predictions, predictor.lookahead):
            result = pending() if pending else None
            yield (entry._replace(frame=result), None) if isinstance(result, InputFrame) else (entry, result)

    def _count_written_targets(self, entries: Iterable[TimelineEntry]) -> Iterator[TimelineEntry]:
        for entry in entries:
            if entry.position is not None and self.resumed_count:
                self.resumed_count -= 1
                self.written_target_count += entry.frame is None
            yield entry

    def _submit_segment(
        self, predictor: Predictor, segment: Segment, context: Mapping[float, TimelineEntry]
    ) -> Iterator[PendingPrediction | None]:
        request, target_count = self._build_request(segment, context), len(segment.target_times)
        self.predicted_count += target_count
        self.repeated_count += len(request.repeated_times)
        self.window_count += sum(len(shot_segment.windows) for shot_segment in request.shot_segments)
        is_written = target_count <= self.written_target_count
        self.written_target_count = max(self.written_target_count - target_count, 0)
        return repeat(None, target_count) if is_written else predictor.submit(request)

    def _build_request(self, segment: Segment, context: Mapping[float, TimelineEntry]) -> Request:
        frames = {time: entry.frame for time, entry in context.items() if entry.frame}
        if len(shots := split_into_shots([entry.is_cut for entry in context.values()])) == 1:
            return Request(segment.target_times, frames, [segment], {}, self.window_count)
        times, targets_by_shot, repeated_times = list(frames), defaultdict(list), {}
        for time in segment.target_times:
            nearest_time = find_nearest_time(times, time)
            shot = next(shot for shot in shots if times.index(nearest_time) in shot)
            if times[shot[0]] <= min(max(time, times[0]), times[-1]) <= times[shot[-1]]:
                targets_by_shot[shot].append(time)
            else:
                repeated_times[time] = nearest_time
        shot_segments = [
            shot_segment
            for shot, targets in targets_by_shot.items()
            for shot_segment in plan_request(self.spec.settings, self.spec.clip, times[shot.start : shot.stop], targets)
        ]
        return Request(segment.target_times, frames, shot_segments, repeated_times, self.window_count)
