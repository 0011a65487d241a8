"""The `train` section of a recipe."""

from math import cos, pi
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from ..core.frames import MAX_STORED_SIDE, FrameShape
from ..core.settings import AsList, Settings
from ..evaluate.tasks import Task
from ..models.spec import Method
from .masks import parse_mask

Beta = Annotated[float, Field(ge=0, lt=1)]
_MIN_VALIDATION_STEP = 5
_ONE_CYCLE_RISE, _ONE_CYCLE_START = 0.3, 1 / 25  # fractions of the steps and of the rate, as in torch's OneCycleLR


def _ease_by_cosine(progress: float) -> float:
    return (1 - cos(pi * progress)) / 2


class StageSettings(Settings):
    steps: NonNegativeInt  # 0 skips the stage
    batch_size: Annotated[int, Field(ge=1, le=65_536)] = 8  # clips per step, over all workers
    targets: PositiveInt | None = None  # the maximum number of target frames per clip
    optimiser: Literal["adamw", "muon"] = "adamw"  # muon still uses AdamW for all but the weight matrices
    learning_rate: PositiveFloat = 1e-4
    schedule: Literal["constant", "cosine", "trapezoid", "onecycle"] = "constant"
    final_learning_rate: NonNegativeFloat = 1e-7
    warmup_steps: NonNegativeInt = 0
    restart_every: PositiveInt | None = None
    betas: tuple[Beta, Beta] = (0.9, 0.999)
    weight_decay: NonNegativeFloat = 0.0
    clip_gradients: NonNegativeFloat = 0.0  # the maximum gradient norm; 0 disables clipping

    def compute_learning_rate(self, step: int) -> float:
        """`step` is zero-based."""
        rate, period = self.learning_rate, self.restart_every or self.steps
        progress = step % period / period
        if self.schedule == "onecycle":
            peak_step, step_in_cycle = max(_ONE_CYCLE_RISE * period - 1, 0), step % period
            if step_in_cycle < peak_step:
                rate *= _ONE_CYCLE_START + (1 - _ONE_CYCLE_START) * _ease_by_cosine(step_in_cycle / peak_step)
            progress = max(step_in_cycle - peak_step, 0) / max(period - 1 - peak_step, 1)
        decay_fraction = {"constant": 0, "trapezoid": max(0, 2 * progress - 1)}.get(
            self.schedule, _ease_by_cosine(progress)
        )
        rate += (self.final_learning_rate - rate) * decay_fraction
        return rate * min(1, (step + 1) / (self.warmup_steps + 1))


class Resources(Settings):
    """The settings that may change when a run resumes."""

    workers: PositiveInt | Literal["auto"] = "auto"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    zero_stage: Annotated[int, Field(ge=0, le=2)] = 0
    accumulate: PositiveInt = 1  # micro-batches per step on each worker
    activation_checkpointing: bool = False
    compile: bool | Literal["auto"] = "auto"  # auto: on a GPU, for a long stage, if there is a C compiler
    cuda_graphs: bool = True  # replay each step as one graph; it applies on a GPU with zero_stage 0
    loader_workers: Annotated[int, Field(ge=0, le=256)] = 8  # prefetch threads or processes per worker
    restarts: NonNegativeInt = 3  # consecutive restarts without a new checkpoint
    checkpoint_every: PositiveInt = 1000
    checkpoint_minutes: PositiveFloat = 10
    validate_every: PositiveInt = 1000
    validation_clips: PositiveInt = 64
    log_every: PositiveInt = 20

    @property
    def early_validations(self) -> set[int]:
        """Extra validation steps before `validate_every`, so that short stages also have a validation curve."""
        return {step for divisor in (64, 16, 4) if (step := self.validate_every // divisor) >= _MIN_VALIDATION_STEP}

    def is_validation_step(self, step: int) -> bool:
        return step % self.validate_every == 0 or step in self.early_validations


class TrainSettings(Resources):
    method: Method = "fast"  # chooses the defaults of the stages and of the model's loss
    clip_length: Annotated[int, Field(ge=2, le=1000)] = 20
    masks: Annotated[list[str], AsList, Field(min_length=1)] = ["random-4-16"]
    frame_step: Annotated[int, Field(ge=1, le=1000)] = 1  # use every Nth frame, as one time unit
    flips: Literal["auto", "none", "horizontal", "vertical", "both"] = "auto"
    crop: Annotated[int, Field(ge=8, le=MAX_STORED_SIDE)] | None = None  # the side of random square crops
    pan: Annotated[int, Field(ge=0, le=1000)] = 0  # the crop's maximum speed, in pixels per frame
    sampling: Literal["plain", "varied"] = "plain"  # varied favours motion, and also reverses and recolours clips
    synthetic: Annotated[float, Field(ge=0, le=1)] = 0  # the fraction of steps that use synthetic scenes
    start_from: str | None = None  # a MODEL whose weights replace the random initialisation
    start_parts: Annotated[list[str], AsList, Field(min_length=1)] | None = None  # None selects all parts
    decibel_floor: PositiveFloat | None = None  # train on 10 log10(1 + value / this), as suits rain
    ema_decay: Beta = 0  # of a moving average of the weights, which becomes the model; 0 disables it
    keep: Literal["last", "best"] = "last"  # which of the last stage's validated weights become the model
    stages: dict[str, StageSettings]

    @property
    def mask_tasks(self) -> list[list[Task]]:
        return [parse_mask(name, self.clip_length) for name in self.masks]

    def get_crop_shape(self, smallest_frame: FrameShape) -> FrameShape:
        side = min(self.crop or 0, *smallest_frame[:2])
        return FrameShape(side, side, smallest_frame.channels) if self.crop else smallest_frame

    def resolve_flips(self, dataset_flips: str) -> str:
        if self.flips != "auto":
            return self.flips
        return "both" if self.sampling == "varied" else dataset_flips

    def count_stored_frames(self, frame_count: int) -> int:
        """The number of stored frames that a clip of `frame_count` frames spans."""
        return (frame_count - 1) * self.frame_step + 1

    @property
    def steps(self) -> dict[str, int]:
        return {name: stage.steps for name, stage in self.active_stages.items()}

    @property
    def active_stages(self) -> dict[str, StageSettings]:
        return {name: stage for name, stage in self.stages.items() if stage.steps}
