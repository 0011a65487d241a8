"""Runs scoring jobs in this process or on Ray workers."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from ..core.clips import Clips, Position
from ..core.errors import require
from ..core.workers import Pool, map_on_actors
from ..models.saved_model import PackedModel, SavedModel
from .animation import Row
from .function_model import FunctionModel
from .metric_suite import MetricSuite
from .settings import EvaluateSettings
from .summary import ClipScores
from .tasks import parse_task

if TYPE_CHECKING:
    from ..models.model import Model


class ScoringJob(NamedTuple):
    task: str
    positions: list[Position]
    shown: list[Position]  # the clips that appear in the GIF
    skip: list[str]  # the metrics that are unavailable for this task


class ScoringResult(NamedTuple):
    scores: list[ClipScores]
    rows: dict[Position, Row]
    device: str


def get_video_name(clips: Clips, position: Position) -> str:
    """The name of the clip's source video, which may have several segments."""
    return clips.describe(position).rpartition(", from frame ")[0]


class Scorer:
    def __init__(
        self, model: Model | FunctionModel, clips: Clips, settings: EvaluateSettings, suite: MetricSuite
    ) -> None:
        self.model = model
        self.model.batch_size = settings.batch_size
        self.clips, self.settings, self.suite = clips, settings, suite

    def score(self, job: ScoringJob) -> ScoringResult:
        from .scoring import predict_clip, score_clip

        result = ScoringResult([], {}, self.model.device.type)
        for position in job.positions:
            prediction = predict_clip(self.model, self.clips, position, parse_task(job.task), self.settings)
            scores = score_clip(prediction, self.suite, job.skip, self.model.device)
            result.scores.append(scores._replace(video=get_video_name(self.clips, position)))
            if position in job.shown:
                result.rows[position] = prediction.build_gif_row()
        return result


def _build_remote_scorer(
    model: PackedModel, clips: Clips, settings: EvaluateSettings, protocol: Any
) -> Callable[[ScoringJob], ScoringResult]:
    """Each worker loads the metrics' weights itself."""
    suite = MetricSuite(settings, clips.manifest.settings.get("source"))
    require(
        protocol.items() <= suite.protocol.items(),
        f"A worker's node lacks the weights for a metric, or has different weights. {suite.missing or ''}",
    )
    return Scorer(model.load("auto", settings.precision), clips, settings, suite).score


def run_scoring_jobs(
    jobs: Sequence[ScoringJob],
    model: SavedModel | FunctionModel,
    clips: Clips,
    settings: EvaluateSettings,
    suite: MetricSuite,
    pool: Pool | None,
    device: str,
) -> Iterator[ScoringResult]:
    """Yield results in the order of `jobs`."""
    if pool is None or isinstance(model, FunctionModel):
        yield from map(Scorer(model.load(device, settings.precision), clips, settings, suite).score, jobs)
        return
    yield from map_on_actors(pool, partial(_build_remote_scorer, model.pack(), clips, settings, suite.protocol), jobs)
