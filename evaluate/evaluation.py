"""Scoring a model on one split."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from upath import UPath

from ..core.clips import Clips
from ..core.errors import require
from ..core.events import Progress, Report, ignore_event
from ..core.shards import verify_shards
from ..core.workers import Pool
from ..models.saved_model import SavedModel
from .animation import SHOWN_CLIPS
from .conventions import describe_clamping
from .function_model import FunctionModel
from .metric_suite import MetricSuite
from .report import add_paper, render_output, write_evaluation_output
from .results import EvaluationOutput, Results, build_results, read_finished_results
from .settings import EvaluateSettings
from .summary import summarise_scores
from .tasks import parse_task
from .workers import ScoringJob, run_scoring_jobs

STAGE = "evaluate"
_SAMPLES_PER_JOB = 32


def require_task_clips(clips: Clips, settings: EvaluateSettings) -> None:
    for name in settings.tasks:
        clips.require_length(parse_task(name).length, f"The task {name}")


class Evaluation:
    """The constructor checks that the model, the clips and the tasks are compatible."""

    def __init__(
        self,
        model: Path | SavedModel | FunctionModel,
        clips: Clips,
        settings: EvaluateSettings,
        start: Path | None = None,
        *,
        device: str = "auto",
        name: str = "model",
    ) -> None:
        """`start` is the model that `model` was fine-tuned from, and gets a separate row. `name` titles the report."""
        self.model = SavedModel(model) if isinstance(model, Path) else model
        self.clips, self.settings, self.start, self.device, self.name = clips, settings, start, device, name
        self.spec = self.model.spec
        require_task_clips(clips, settings)
        for frame in clips.frame_shapes if isinstance(self.model, SavedModel) else []:
            require(
                self.spec.accepts_frame(frame),
                f"The model takes {self.spec.frame_description}; {clips.directory} has {frame}.",
            )
        require(
            self.spec.clip.action_size in (None, clips.manifest.action_size),
            f"The model takes actions of size {self.spec.clip.action_size}; {clips.directory} has "
            f"{f'size {clips.manifest.action_size}' if clips.manifest.action_size else 'none'}.",
        )
        self.tasks = {name: parse_task(name) for name in settings.tasks}
        for task in self.tasks.values():
            task.require_supported(self.spec.settings, self.spec.clip)
        self.positions = {
            name: clips.list_disjoint_clips(task.length, settings.clips) for name, task in self.tasks.items()
        }
        self.untrained = {
            name: description
            for name, task in self.tasks.items()
            if (description := self.spec.clip.describe_unsupported_tasks(task.supported_tasks))
        }

    @property
    def frame_count(self) -> int:
        """The total number of frames to predict, over all tasks, clips and samples."""
        frame_counts = (len(self.positions[name]) * len(task.targets) for name, task in self.tasks.items())
        return sum(frame_counts) * self.settings.samples

    def build_protocol(self, suite: MetricSuite) -> dict[str, Any]:
        """All settings and checksums that determine the scores."""
        manifest = self.clips.manifest
        return {
            **self.settings.model_dump(include={"tasks", "samples", "seed", "precision"}),
            **self.settings.model_dump(include={"temperature"}, exclude_defaults=True),
            **({"samples": self.model.samples} if isinstance(self.model, FunctionModel) else {}),
            **suite.protocol,
            **describe_clamping(self.settings.convention, self.settings.metrics),
            "clips": {name: len(positions) for name, positions in self.positions.items()},
            "model_sha256": self.model.checksums,
            "data": {
                "split": self.clips.split,
                "sha256": manifest.compute_fingerprint(self.clips.split),
                **manifest.settings,
            },
        }

    def write(
        self,
        out: UPath,
        suite: MetricSuite,
        report: Report,
        workers: Callable[[], AbstractContextManager[Pool | None]],
        paper: Results | None = None,
    ) -> Results:
        """Score into `out`, unless it has finished results. `workers` is called only if scoring is needed."""
        # A function's checksum is that of its predictions, so it must run before the protocol is known.
        output = self.run(suite, report) if isinstance(self.model, FunctionModel) else None
        if not (results := read_finished_results(out, self.build_protocol(suite))):
            with workers() as pool:
                output = output or self.run(suite, report, pool)
            write_evaluation_output(output, out)
            results = output.results
        return add_paper(results, paper, out)

    def run(self, suite: MetricSuite, report: Report, pool: Pool | None = None) -> EvaluationOutput:
        verify_shards(self.clips.directory, self.clips.manifest, [self.clips.split])
        unavailable = {
            name: suite.find_unavailable_metrics(
                self.clips.frame_shapes[0], task.frame_count, len(self.positions[name]), task.has_gaps
            )
            for name, task in self.tasks.items()
        }
        jobs = [job for name in self.tasks for job in self._build_jobs(name, list(unavailable[name]))]
        scores, rows, device = defaultdict(list), defaultdict(dict), ""
        total = sum(map(len, self.positions.values()))
        report(Progress(STAGE, 0, total))
        job_results = run_scoring_jobs(jobs, self.model, self.clips, self.settings, suite, pool, self.device)
        for job, job_result in zip(jobs, job_results, strict=True):
            scores[job.task] += job_result.scores
            rows[job.task] |= job_result.rows
            device = job_result.device
            report(Progress(STAGE, sum(map(len, scores.values())), total, job.task))

        results = build_results(
            self.build_protocol(suite),
            {name: summarise_scores(scores[name], suite, unavailable[name]) for name in self.tasks},
            device,
            model={"name": self.name, "description": self.model.description},
            videos={name: dict(Counter(clip.video for clip in scores[name])) for name in self.tasks},
            shown={name: [self.clips.describe(position) for position in rows[name]] for name in self.tasks},
        )
        if self.start and isinstance(self.model, SavedModel):
            start = Evaluation(SavedModel(self.start, self.model.code), self.clips, self.settings, device=self.device)
            start_scores = start.run(suite, ignore_event, pool).results["tasks"]
            for name, methods in results["tasks"].items():
                results["tasks"][name] = {"model": methods["model"], "start": start_scores[name]["model"]} | methods
        results["notes"] = [
            f"{name}: the model was not trained {description}." for name, description in self.untrained.items()
        ]
        if self.settings.temperature != 1:
            results["notes"].append(f"The model was sampled at temperature {self.settings.temperature:g}.")
        return render_output(results, {name: list(rows[name].values()) for name in self.tasks})

    def _build_jobs(self, task: str, skipped_metrics: list[str]) -> Iterator[ScoringJob]:
        positions, clips_per_job = self.positions[task], max(1, _SAMPLES_PER_JOB // self.settings.samples)
        shown_positions = positions[:: max(len(positions) // SHOWN_CLIPS, 1)][:SHOWN_CLIPS]
        return (
            ScoringJob(task, positions[first : first + clips_per_job], shown_positions, skipped_metrics)
            for first in range(0, len(positions), clips_per_job)
        )
