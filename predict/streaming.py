"""Running the model's plan on a video that is still being read, buffering only the frames that it needs."""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain

from ..models.families import plan_request
from ..models.spec import ModelSpec
from ..models.windows import Segment
from .timeline import TimelineEntry


def interleave_predictions[T](
    entries: Iterable[TimelineEntry],
    spec: ModelSpec,
    predict: Callable[[Segment, dict[float, TimelineEntry]], Iterable[T]],
) -> Iterator[tuple[TimelineEntry, T | None]]:
    """Yield each entry that has an output position, in order, with its prediction if it has no frame.

    A segment runs once enough later context is known that its plan equals the plan for the whole video.
    """
    horizon_span, horizon_frame_count = spec.settings.get_lookahead(spec.clip)
    context_times: list[float] = []
    context_entries: deque[TimelineEntry] = deque()  # the most recent context entries
    target_times: deque[float] = deque()
    output_entries: deque[TimelineEntry] = deque()
    origin, plan = None, partial(plan_request, spec.settings, spec.clip)

    def is_plan_final(time: float) -> bool:
        next_index = bisect_left(context_times, time)
        return (
            len(context_times) - next_index > horizon_frame_count
            and context_times[-1] > context_times[next_index] + horizon_span
        )

    def iterate_ready_segments() -> Iterator[Segment]:
        while (
            target_times
            and is_plan_final(target_times[0])
            and is_plan_final((next_segment := next(plan(context_times, target_times))).target_times[-1])
        ):
            yield next_segment

    def pop_input_entries() -> Iterator[tuple[TimelineEntry, None]]:
        while output_entries and output_entries[0].frame:
            yield output_entries.popleft(), None

    for entry in chain(entries, [None]):
        if entry:  # None marks the end of the input
            origin = entry.time if origin is None else origin
            time = spec.clip.to_model_time(entry.time - origin)
            if entry.is_context:
                context_times.append(time)
                context_entries.append(entry)
            if entry.frame is None:
                target_times.append(time)
            if entry.position is not None:
                output_entries.append(entry)
        yield from pop_input_entries()
        for segment in iterate_ready_segments() if entry else list(plan(context_times, target_times)):
            for prediction in predict(
                segment,
                {
                    context_times[index]: context_entries[index - len(context_times)]
                    for index in segment.context_indices
                },
            ):
                target_times.popleft()
                yield output_entries.popleft(), prediction
                yield from pop_input_entries()
        previous_index = max(bisect_left(context_times, target_times[0]) if target_times else len(context_times), 1) - 1
        first_needed_index = (
            min(
                previous_index - horizon_frame_count,
                bisect_left(context_times, context_times[previous_index] - horizon_span),
            )
            if context_times
            else 0
        )
        while len(context_entries) > len(context_times) - max(first_needed_index, 0):
            context_entries.popleft()
