"""A model's specification, without its weights. It does not import torch, so recipe validation is fast."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

from ..core.errors import UserError, require
from ..core.frames import FrameShape
from ..core.values import ValueRange, choose_value_range, get_model_range
from .custom_class import CustomClass
from .windows import DECIMALS, Planner, Segment

MAX_UNITS = 16_384
Method = Literal["fast", "classic"]  # of training; classic is AdamW, with the authors' loss
TaskKind = Literal["future", "past", "gaps", "fractions"]
# Each kind of task as part of an error message, with a mask that trains it.
_TASK_DESCRIPTIONS: dict[TaskKind, str] = {
    "future": "to predict the future (a mask such as predict-5-5 trains that)",
    "past": "to predict the past (a mask such as rewind-5-5 trains that)",
    "gaps": "to fill gaps (a mask such as interpolate-2-3-2 trains that)",
    "fractions": "on times between whole frames (a mask such as continuous-4-7 trains that)",
}
_FAST_OPTIMISER = {
    "optimiser": "muon",
    "learning_rate": 4e-3,
    "schedule": "trapezoid",
    "warmup_steps": 50,
    "betas": (0.9, 0.99),
    "weight_decay": 0.04,
    "clip_gradients": 1.0,
}


class UnsupportedRequestError(UserError):
    """A request that the model's family cannot serve, however the model was trained."""


class Strict:
    """Makes pydantic reject unknown keys in a dataclass, without this package importing pydantic."""

    __pydantic_config__: ClassVar = {"extra": "forbid", "allow_inf_nan": False}


@dataclass(frozen=True)
class Stage:
    name: str
    predicts: bool  # False for a stage that only learns to reconstruct single frames
    classic: dict[str, object]  # the published optimiser settings
    fast: dict[str, object] = field(default_factory=dict)  # overrides of `_FAST_OPTIMISER`

    def get_defaults(self, method: Method) -> dict[str, object]:
        return self.classic if method == "classic" else self.classic | _FAST_OPTIMISER | self.fast


@dataclass(frozen=True)
class FamilySettings(Strict, ABC):
    """The `model` section of a recipe."""

    stages: ClassVar[tuple[Stage, ...]]
    # The network's child modules, each with the settings that must match for its weights to be reusable.
    parts: ClassVar[dict[str, tuple[str, ...]]]
    fast: ClassVar[dict[str, object]] = {}  # the defaults that train.method=fast changes
    supports_any_times: ClassVar[bool] = True  # False if it uses frame indices, and rejects some requests
    needs_all_targets: ClassVar[bool] = False  # whether a stage's `targets` may not drop any of a mask's targets
    any_size: ClassVar[bool] = False  # whether it accepts frame sizes other than the training size
    accepts_grey: ClassVar[bool] = False  # whether a colour model can predict, or be fine-tuned on, grey frames
    inherent_tasks: ClassVar[tuple[TaskKind, ...]] = ()  # the tasks that it supports regardless of the training masks
    # Migrations from earlier formats: old keys, and regular expressions over old weight names, with replacements.
    renamed_keys: ClassVar[Mapping[str, str]] = {}
    renamed_weights: ClassVar[Mapping[str, str]] = {}
    successor_family: ClassVar[str | None] = None  # of a legacy family: the one that can start from its weights
    family: str

    @classmethod
    def rename_keys(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        for old_key, new_key in cls.renamed_keys.items():
            require(not {old_key, new_key} <= values.keys(), f"model.{old_key} is now model.{new_key}. Set only one.")
        return {cls.renamed_keys.get(key, key): value for key, value in values.items()}

    @classmethod
    def migrate_values(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Convert a `model` section of any format version to the current keys."""
        return cls.rename_keys(values)

    @classmethod
    def migrate_weight_name(cls, name: str) -> str:
        """Convert a parameter or part name of any format version to the current name."""
        for pattern, replacement in cls.renamed_weights.items():
            name = re.sub(pattern, replacement, name)
        return name

    @abstractmethod
    def check(self, frame: FrameShape | None) -> None:
        """Raise UserError if the settings are invalid, or incompatible with `frame` (unless that is None)."""

    def check_code(self, code: CustomClass) -> None:
        """Raise UserError if the settings are incompatible with the custom class."""

    def check_stage(self, stage: str) -> None:
        """Raise UserError if the settings leave `stage` with no trainable parameters."""

    def check_mask(self, context_times: list[float], target_times: list[float]) -> None:
        """Raise UserError if the family cannot be trained on these context and target times."""

    def plan(self, context_times: list[float], target_times: Iterable[float], clip: ClipSpec) -> Iterator[Segment]:
        """Divide a request into segments.

        `context_times` and `target_times` are sorted, disjoint, and in the model's unit of time.
        """
        return Planner(clip.length, clip.block_context, clip.gap_context).plan(context_times, target_times)

    def get_lookahead(self, clip: ClipSpec) -> tuple[float, int]:
        """How far beyond a gap `plan` reads at most, as a duration and as a number of context frames."""
        return clip.length, max(clip.length // 2, 4)

    def check_numbers(self, may_be_zero: Collection[str], signed: Collection[str] = ()) -> None:
        """Require each number to be positive, except for the listed keys, and each integer to be <= MAX_UNITS."""
        for key, values in asdict(self).items():
            for value in values if isinstance(values, tuple) else [values]:
                if type(value) in (int, float) and key not in signed:
                    if key in may_be_zero:
                        require(value >= 0, f"model.{key} must be >= 0, got {value}.")
                    else:
                        require(value > 0, f"model.{key} must be > 0, got {value}.")
                if type(value) is int:
                    require(value <= MAX_UNITS, f"model.{key} must be <= {MAX_UNITS}, got {value}.")

    def check_maximum(self, limit: int, *keys: str) -> None:
        """For settings that are a number, or a tuple of numbers."""
        for key in keys:
            value = getattr(self, key)
            max_value = max(value, default=0) if isinstance(value, tuple) else value
            require(max_value <= limit, f"model.{key} must be <= {limit}, got {max_value}.")


class Scaling(NamedTuple):
    """How measured values map to a network's [0,1]."""

    range: ValueRange
    decibel_floor: float | None = None


@dataclass(frozen=True)
class ClipSpec:
    """The clips that a model is trained on."""

    frame: FrameShape
    length: int
    block_context: int  # the number of context frames of each autoregressive block
    gap_context: int | None = None  # the context frames on each side of a training gap; None if that varied
    supported_tasks: tuple[TaskKind, ...] | None = None  # None if the training tasks are unknown
    frame_step: int = 1  # source frames per unit of model time
    range: ValueRange | None = None  # of the measured values that it was trained on
    action_size: int | None = None  # the length of each frame's action, if it was trained with actions
    decibel_floor: float | None = None  # of the transform in core/decibels.py, if it was trained with one

    def choose_scaling(
        self, data_range: ValueRange, is_linear: bool = True, default_range: ValueRange | None = None
    ) -> Scaling:
        """`is_linear` is False for data in decibels or in 8-bit codes. Like signed data, they get no transform."""
        if floor := self.decibel_floor:
            # Some rain products have a few values just below 0, which the transform reads as no rain.
            if not is_linear or any(low < -2 * floor for low, _ in data_range):
                return Scaling(choose_value_range(data_range))
            data_range = tuple((max(low, 0), high) for low, high in data_range)
        return Scaling(get_model_range(self.range or default_range, data_range), self.decibel_floor)

    def to_model_time(self, frames: float) -> float:
        return round(float(frames) / self.frame_step, DECIMALS)

    def describe_unsupported_tasks(self, required_tasks: Iterable[TaskKind]) -> str:
        """The text that completes "the model was not trained ...", or "" if it supports all `required_tasks`."""
        # If frame_step > 1, consecutive source frames lie at fractional model times.
        required_tasks = {*required_tasks, "fractions"} if self.frame_step > 1 else set(required_tasks)
        missing_tasks = set() if self.supported_tasks is None else required_tasks - set(self.supported_tasks)
        return ", or ".join(description for task, description in _TASK_DESCRIPTIONS.items() if task in missing_tasks)


class ModelSpec(NamedTuple):
    settings: FamilySettings
    clip: ClipSpec
    stage: str

    def accepts_frame(self, frame: FrameShape) -> bool:
        trained_frame = self.clip.frame
        accepts_channels = frame.channels == trained_frame.channels or (
            self.settings.accepts_grey and frame.channels == 1
        )
        return accepts_channels and (self.settings.any_size or frame[:2] == trained_frame[:2])

    @property
    def frame_description(self) -> str:
        """A description of the frames that the model accepts."""
        return f"{self.clip.frame.colour if self.settings.any_size else self.clip.frame} frames"
