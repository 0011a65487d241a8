"""Training masks: a task name, or A to B context frames at random indices, with integer or real-valued times."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ..core.errors import UserError, require
from ..core.frames import FrameShape
from ..evaluate.tasks import Task, parse_task
from ..models.spec import ClipSpec, FamilySettings, TaskKind

# The frame intervals of a `continuous` mask. Their multiples cover the times between integers.
_TIME_SCALES = [hundredths / 100 for hundredths in range(25, 100)]


def parse_mask(name: str, clip_length: int) -> list[Task]:
    """The tasks that the mask `name` samples from."""
    if match := re.fullmatch(r"(random|continuous)-([0-9]{1,9})-([0-9]{1,9})", name):
        min_context, max_context = int(match[2]), int(match[3])
        label = f"train.masks: {name}"
        require(min_context >= 1, f"{label} must have at least 1 context frame, got {min_context}.")
        require(
            min_context <= max_context,
            f"{label} must have a minimum context count <= its maximum {max_context}, got {min_context}.",
        )
        require(
            max_context < clip_length,
            f"{label} must have at most {clip_length - 1} context frames, got {max_context}: "
            f"train.clip_length is {clip_length}.",
        )
        tasks = [
            parse_task(f"complete-{context_count}-{clip_length - context_count}")
            for context_count in range(min_context, max_context + 1)
        ]
        scales = _TIME_SCALES if match[1] == "continuous" else [1.0]
        return [replace(task, time_scale=scale) for task in tasks for scale in scales]
    try:
        task = parse_task(name)
    except UserError as error:
        raise UserError(f"train.masks: {error} A mask may also look like random-4-16 or continuous-4-16.") from None
    require(
        task.span <= clip_length - 1,
        f"train.masks: {name} spans {task.span + 1:g} frames, but train.clip_length is {clip_length}.",
    )
    return [task]


def build_clip_spec(
    model: FamilySettings, frame: FrameShape, masks: Sequence[Sequence[Task]], clip_length: int, frame_step: int = 1
) -> ClipSpec:
    """At inference, requests are split into windows modelled on the first fixed task with, and without, gaps."""
    fixed_tasks = [task for tasks in masks for task in tasks if not task.shuffled and task.time_scale == 1]
    block_context = next((len(task.context_indices) for task in fixed_tasks if not task.has_gaps), clip_length // 2)
    gap_context = next(
        (max(task.targets[0], task.length - 1 - task.targets[-1]) for task in fixed_tasks if task.has_gaps), None
    )
    task_kinds: set[TaskKind] = {task_kind for tasks in masks for task in tasks for task_kind in task.supported_tasks}
    return ClipSpec(
        frame, clip_length, block_context, gap_context, tuple(sorted({*task_kinds, *model.inherent_tasks})), frame_step
    )
