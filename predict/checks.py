"""Rejecting requests that the model does not support, as early as possible."""

from collections.abc import Iterable, Iterator

from ..core.errors import require
from ..models.families import plan_request
from ..models.spec import ModelSpec, TaskKind
from ..models.windows import MAX_TARGET_DISTANCE
from .options import PredictOptions
from .timeline import TimelineEntry


def validate_timeline(
    entries: Iterable[TimelineEntry], name: str, spec: ModelSpec, options: PredictOptions
) -> Iterator[TimelineEntry]:
    """Validate `options` immediately, and the timeline of the input `name` while `entries` is consumed."""

    def require_tasks(*tasks: TaskKind) -> None:
        unsupported = spec.clip.describe_unsupported_tasks(tasks)
        require(
            options.anyway or not unsupported,
            f"The model was not trained {unsupported}. Add --anyway to try it regardless.",
        )

    def require_extrapolation(task: TaskKind) -> None:
        context_times = [*map(float, range(spec.clip.block_context))]
        list(plan_request(spec.settings, spec.clip, context_times, [len(context_times) if task == "future" else -1]))
        require_tasks(task)

    def validate_entries() -> Iterator[TimelineEntry]:
        context_count = target_count = gap_length = 0
        extrapolates = False
        for entry in entries:
            if entry.is_context and gap_length and context_count:
                require_tasks("gaps")
            elif entry.is_context and gap_length:
                require_extrapolation("past")
                extrapolates = True
            context_count, target_count = context_count + entry.is_context, target_count + (entry.frame is None)
            gap_length = 0 if entry.is_context else gap_length + (entry.frame is None)
            require(
                options.resamples or gap_length <= MAX_TARGET_DISTANCE,
                f"{name} has a gap that is over the limit of {MAX_TARGET_DISTANCE:,} frames.",
            )
            yield entry
        require(context_count, "--fill names every frame, which leaves none to predict from.")
        require(
            target_count or not options.fill,
            f"{name} has no missing frames. Name those to replace, as in --fill 12-18,30.",
        )
        if gap_length:
            require_extrapolation("future")
        min_context_count = spec.clip.block_context if extrapolates or gap_length else 2
        require(
            context_count >= min_context_count,
            f"{name} is too short: the model needs {min_context_count} frames to start from, and there "
            f"{'is 1' if context_count == 1 else f'are {context_count}'}.",
        )

    require(
        not spec.clip.action_size,
        "The model was trained with actions, which this command does not read. Use Model.predict(..., actions=...).",
    )
    if options.resamples:
        require_tasks("gaps", "fractions")
    elif options.fill is None:
        require_extrapolation("future" if options.future else "past")
    return validate_entries()
