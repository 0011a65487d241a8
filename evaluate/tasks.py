"""Tasks: which frames of a clip are context, and which are targets."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..core.errors import UserError, require
from ..models.families import plan_request
from ..models.spec import ClipSpec, FamilySettings, TaskKind, UnsupportedRequestError

MAX_TASK_FRAMES = 10_000


@dataclass(frozen=True)
class Task:
    name: str
    context_indices: Sequence[int]
    targets: Sequence[int]
    has_gaps: bool = False
    shuffled: bool = False  # the indices are permuted at random, so only the counts are fixed
    time_scale: float = 1.0

    @property
    def length(self) -> int:
        return max([*self.context_indices, *self.targets]) + 1

    @property
    def span(self) -> float:
        """The time from its first frame to its last."""
        return (self.length - 1) * self.time_scale

    @property
    def frame_count(self) -> int:
        return len(self.context_indices) + len(self.targets)

    @property
    def supported_tasks(self) -> set[TaskKind]:
        """The kinds of prediction that this task requires of a model, and that training on it provides."""
        kinds: set[TaskKind] = {"gaps"} if self.has_gaps else set()
        if self.shuffled or max(self.targets) > max(self.context_indices):
            kinds.add("future")
        if self.shuffled or min(self.targets) < min(self.context_indices):
            kinds.add("past")
        if self.time_scale != 1:
            kinds.add("fractions")
        return kinds

    def select_indices(self, random: np.random.Generator) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The sorted context indices and the sorted target indices."""
        order = random.permutation(self.length) if self.shuffled else np.arange(self.length)
        return np.sort(order[list(self.context_indices)]), np.sort(order[list(self.targets)])

    def list_times(self) -> tuple[list[float], list[float]]:
        """The context times and the target times of an example with a constant frame rate."""
        context, targets = self.select_indices(np.random.default_rng(0))
        return (context * self.time_scale).tolist(), (targets * self.time_scale).tolist()

    def get_frames_per_step(self, clip: ClipSpec) -> float:
        """The time between adjacent frames, as passed to the model. `time_scale` is in units of `clip.frame_step`."""
        return 1 if self.time_scale == 1 else self.time_scale * clip.frame_step

    def require_supported(self, model: FamilySettings, clip: ClipSpec) -> None:
        try:
            parts, step = self.select_indices(np.random.default_rng(0)), self.get_frames_per_step(clip)
            context, targets = ([clip.to_model_time(step * index) for index in part.tolist()] for part in parts)
            list(plan_request(model, clip, context, targets))
        except UnsupportedRequestError as error:
            raise UserError(f"{self.name}: {error}") from None


def _build_sparse_task(name: str, gap: int, outer_count: int = 1) -> Task:
    """One gap of `gap` frames at a low frame rate, with `outer_count` more context frames on each side."""
    step, start = gap + 1, outer_count * (gap + 1)
    return Task(name, range(0, 2 * start + step + 1, step), range(start + 1, start + step), has_gaps=True)


# Each key is an example of a task name, and shows how many numbers that kind takes.
_TASK_BUILDERS: dict[str, Callable[..., Task]] = {
    "predict-10-20": lambda name, context, targets: Task(name, range(context), range(context, context + targets)),
    "interpolate-5-10-5": lambda name, before, gap, after: Task(
        name, [*range(before), *range(before + gap, before + gap + after)], range(before, before + gap), has_gaps=True
    ),
    "rewind-10-10": lambda name, context, targets: Task(name, range(targets, targets + context), range(targets)),
    "complete-8-12": lambda name, context, targets: Task(
        name, range(context), range(context, context + targets), has_gaps=True, shuffled=True
    ),
    "sparse-7": _build_sparse_task,
    "sparse-7-2": _build_sparse_task,
    "halves-5": lambda name, context: Task(
        name, range(0, 2 * context, 2), range(1, 2 * context - 2, 2), has_gaps=True, time_scale=0.5
    ),
}


def parse_task(name: str) -> Task:
    build = next(
        (build for example, build in _TASK_BUILDERS.items() if _mask_counts(example) == _mask_counts(name)), None
    )
    require(build, f"There is no task {name}. Tasks look like {', '.join(_TASK_BUILDERS)}.")
    assert build
    counts = [int(count) for count in name.split("-")[1:]]
    require(
        sum(counts) <= MAX_TASK_FRAMES,
        f"The task {name} is over the limit of {MAX_TASK_FRAMES:,} frames: it has {sum(counts):,}.",
    )
    task = build(name, *counts)
    require(min(counts) > 0, f"The task {name} has a part with no frames: each count must be at least 1, got 0.")
    require(task.targets, f"The task {name} has a part with no frames: it needs at least 1 target, got 0.")
    return task


def describe_task(name: str) -> str:
    """A sentence that explains the task `name` in the report."""
    task, (kind, *counts) = parse_task(name), name.split("-")
    context, targets = (f"{len(part)} frame{'s' * (len(part) > 1)}" for part in (task.context_indices, task.targets))
    return {
        "predict": f"Given {context}, predict the next {targets}.",
        "interpolate": f"Fill a gap of {targets}, given {counts[0]} before it and {counts[-1]} after.",
        "rewind": f"Given {context}, predict the {targets} before.",
        "complete": f"Given {context} of {task.length}, chosen at random, predict the other {targets}.",
        "sparse": f"Given {context} that are {len(task.targets) + 1} apart, fill the middle gap of {targets}.",
        "halves": f"Double the frame rate: given {context}, predict the {targets} halfway between them.",
    }[kind]


def _mask_counts(name: str) -> str:
    return re.sub(r"-[0-9]{1,9}", "\0", name)
