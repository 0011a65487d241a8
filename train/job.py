"""The inputs of a training worker."""

from dataclasses import dataclass

from upath import UPath

from ..evaluate.settings import EvaluateSettings
from ..models.custom_class import CustomClass
from ..models.snapshots import BEST_SUFFIX
from ..models.spec import FamilySettings
from .settings import TrainSettings


@dataclass(frozen=True)
class Job:
    seed: int
    model: FamilySettings
    train: TrainSettings
    evaluate: EvaluateSettings
    shards: UPath
    checkpoints: UPath
    model_directory: UPath
    code: CustomClass | None = None  # the custom model class, which a worker may be unable to import

    def get_best_location(self, stage: str) -> UPath:
        return self.checkpoints / f"{stage}{BEST_SUFFIX}.safetensors"

    @property
    def start_directory(self) -> UPath:
        """The run's copy of the model in `train.start_from`."""
        return self.checkpoints / "start"
