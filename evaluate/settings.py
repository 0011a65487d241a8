"""The `evaluate` section of a recipe."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, PositiveInt

from ..core.settings import AsList, Settings
from ..core.storage import resolve_location
from .tasks import parse_task

TaskName = Annotated[str, AfterValidator(lambda name: parse_task(name).name)]
Metric = Literal["psnr", "ssim", "mse", "mae", "crps", "csi", "fss", "lpips", "fvd", "lms"]
# Absolute, because workers have another working directory.
WeightsFile = Annotated[str, AfterValidator(lambda path: str(resolve_location(path)))]
Distinct = AfterValidator(lambda names: list(dict.fromkeys(names)))
# These settings affect no score, so a rerun may change them.
RESOURCES = ("workers", "batch_size", "lpips_weights", "fvd_weights")


class MetricSettings(Settings):
    metrics: Annotated[list[Metric], AsList, Field(min_length=1), Distinct] = ["psnr", "ssim"]
    convention: Literal["standard", "npvp", "mcvd", "openstl"] = "standard"
    lpips_net: Literal["alex", "vgg"] = "alex"
    lpips_weights: WeightsFile | None = None  # the backbone's; downloaded if left out
    fvd_weights: WeightsFile | None = None  # i3d_torchscript.pt
    thresholds: Annotated[list[float], AsList, Field(max_length=16), Distinct] = []  # in the data's units, or 0 to 255
    fss_window: Annotated[int, Field(ge=1, le=1024)] = 9  # the side, in pixels


class EvaluateSettings(MetricSettings):
    tasks: Annotated[list[TaskName], AsList, Field(min_length=1), Distinct]
    samples: Annotated[int, Field(ge=1, le=10_000)] = 10
    clips: PositiveInt | None = None  # for each task; all of them if left out
    seed: Annotated[int, Field(ge=0)] = 0
    temperature: Annotated[float, Field(ge=0)] = 1.0
    precision: Literal["float32", "bfloat16"] = "float32"
    workers: PositiveInt | Literal["auto"] = "auto"
    batch_size: PositiveInt | None = None  # samples in one pass of the model; chosen for the device if left out
