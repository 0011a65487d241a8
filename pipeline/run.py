"""`framecast run` and `framecast train`: the stages in order, in one run directory."""

import re
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from upath import UPath

from ..core.clips import Clips
from ..core.errors import require
from ..core.events import Artifact, Estimate, Event, Finished, Metrics, Notice, Preprocessed, Report
from ..core.shards import MANIFEST, read_manifest, verify_shards
from ..core.storage import open_local_copy, read_json, remove_file, require_managed_directory, write_bytes
from ..core.workers import Pool
from ..evaluate import evaluation
from ..evaluate.metric_suite import MetricSuite
from ..evaluate.results import REPORT, RESULTS, SAMPLES, Results, flatten_scores, read_results
from ..models.custom_class import CustomClass, import_custom_class
from ..models.families import is_custom_family
from ..models.runs import RUN_RECORD_FILE
from ..models.saved_model import SavedModel
from ..models.serialization import CONFIG, RUN_MODEL, WEIGHTS, load_custom_class, read_spec
from ..preprocess import build
from ..tracking.model_uris import open_model
from ..tracking.store import get_store_uri
from ..tracking.tracker import Tracker
from ..train.checkpoints import find_latest_checkpoint
from ..train.job import Job
from ..train.launch import Placement, launch_training
from ..train.start import require_compatible_start
from .cluster.channel import run_remote
from .cluster.gpus import select_usable_device
from .cluster.placement import (
    describe_pending_resources,
    describe_placement,
    plan_training_placement,
    plan_worker_pool,
    require_shared,
)
from .cluster.start import has_external_cluster, open_ray_cluster
from .code_digest import compute_code_digest
from .recipes.files import apply_overrides, read_recipe
from .recipes.papers import build_paper_comparison
from .recipes.recipe import Recipe, load_recipe, resolve_recipe
from .rerun import check_rerun, get_default_method, read_recorded_recipe, require_same_code, write_record

RECIPE, LOG = "recipe.yaml", "framecast.log"


def load_run_recipe(name: str, overrides: Iterable[str], directory: UPath, shards: UPath | None) -> Recipe:
    """Load the recipe `name` for a run in `directory`. With `shards`, the data section is dropped."""
    values = apply_overrides(read_recipe(name) | ({"data": None} if shards else {}), overrides)
    require(
        not shards or values["data"] is None, "data.* settings have no effect with --data, which names existing shards."
    )
    return resolve_recipe(values, get_default_method(directory))


class Run:
    """One run of a recipe. The constructor performs every check that is possible before the stages start.

    Without `shards`, the run preprocesses and always evaluates. With `shards`, it evaluates only if `should_evaluate`.
    `code` is the recipe's custom class, if the caller has already imported it.
    """

    def __init__(
        self,
        name: str,
        recipe: Recipe,
        directory: UPath,
        shards: UPath | None = None,
        should_evaluate: bool = False,
        code: CustomClass | None = None,
    ) -> None:
        self.name = re.sub(r"[^\w-]", "-", Path(name).stem)
        self.recipe, self.directory, self.should_evaluate = recipe, directory, should_evaluate or shards is None
        if is_custom_family(recipe.model.family):
            code = code or import_custom_class(recipe.model.family)
            recipe.model.check_code(code)
        self.code_digest = compute_code_digest(code.module_class) if code else None
        self.job = Job(
            seed=recipe.seed,
            model=recipe.model,
            train=recipe.train,
            evaluate=recipe.evaluate,
            shards=shards or directory / "shards",
            checkpoints=directory / "checkpoints",
            model_directory=directory / RUN_MODEL,
            code=code,
        )
        get_store_uri(directory)
        require_managed_directory(directory, RUN_RECORD_FILE)
        self.shard_directory = None
        if shards is None:
            require(recipe.data, f"The recipe {name} has no data section. Add one, or pass --data.")
            assert recipe.data
            self.shard_directory = build.ShardDirectory(recipe.data, self.job.shards)
        config = self.job.model_directory / CONFIG
        self.model_origin = read_json(config).get("origin", {}) if config.exists() else {}
        self.checkpoint = None
        if recorded_recipe := read_recorded_recipe(directory):
            self.checkpoint = find_latest_checkpoint(self.job.checkpoints, recorded_recipe.train.stages)
            if self.checkpoint or self.model_origin:
                check_rerun(recorded_recipe, recipe, self.checkpoint, (directory / RESULTS).exists(), directory)
                if self.code_digest:
                    require_same_code(directory, recipe.model.family, self.code_digest)
        else:
            require(not config.exists(), f"{directory} holds a model but no {RUN_RECORD_FILE}. Choose another --out.")
        self.start_spec = None
        self.start_files = self._read_start_files()
        if shards or (self.job.shards / MANIFEST).exists():
            self._check_shards()
        # The shards' data settings, on which a metric convention or a paper's protocol may depend.
        self.data_settings = read_manifest(shards).settings if shards else recipe.to_dict()["data"]
        self.metric_suite = (
            MetricSuite(recipe.evaluate, self.data_settings.get("source")) if self.should_evaluate else None
        )

    def execute_stages(self, show_event: Report) -> Results | None:
        """Run the remaining stages. The caller must hold `lock_directory(self.directory)`."""
        self.write_inputs(show_event)
        with open_ray_cluster():
            placement = self._plan_placement(show_event)
            with Tracker(
                self.directory, self.name, self.recipe.to_dict(), lambda text: show_event(Notice(text))
            ) as tracker:
                return self._run_stages(placement, show_event, tracker)

    def write_inputs(self, show_event: Report) -> None:
        """Write what the stages read from the run directory: the record, the recipe and the start model."""
        if self.metric_suite:
            self.metric_suite.report_missing(show_event)
        write_record(self.directory, self.recipe, self.code_digest)
        write_bytes(self.directory / RECIPE, self.recipe.to_yaml().encode())
        self.copy_start_model()

    def estimate_training(self, show_event: Report) -> list[Estimate]:
        """Estimate each remaining training stage. Missing shards are built; no other run state is written."""
        estimates: dict[str, Estimate] = {}

        def handle_events(events: list[Event]) -> None:
            for event in events:
                show_event(event)
                if isinstance(event, Estimate):
                    estimates[event.stage] = event

        if self.needs_training:
            with open_ray_cluster():
                placement = self._plan_placement(show_event)
                if self.shard_directory and self._needs_preprocessing:
                    show_event(Preprocessed(self.shard_directory.build(show_event)))
                    self._check_shards()
                self._run_training(placement, show_event, handle_events, is_dry_run=True)
        return list(estimates.values())

    def _plan_placement(self, show_event: Report) -> Placement:
        train = self.recipe.train
        placement = plan_training_placement(
            train, select_usable_device(train.device, show_event), can_grow=has_external_cluster()
        )
        inputs = self.recipe.data.locations if self.recipe.data and self._needs_preprocessing else []
        require_shared([self.directory, *inputs, *([] if self.shard_directory else [self.job.shards])])
        return placement

    def _run_training(
        self, placement: Placement, show_event: Report, handle_events: Callable[[list[Event]], None], is_dry_run: bool
    ) -> None:
        show_event(Notice(describe_placement(placement, self.recipe.train)))
        run_remote(
            partial(launch_training, self.job, placement, is_dry_run=is_dry_run),
            handle_events,
            partial(describe_pending_resources, placement),
        )

    @property
    def needs_training(self) -> bool:
        return self.model_origin.get("steps") != self.recipe.train.steps

    @property
    def _needs_preprocessing(self) -> bool:
        return bool(self.shard_directory and not self.shard_directory.manifest)

    def _run_stages(self, placement: Placement, show_event: Report, tracker: Tracker) -> Results | None:
        def handle_events(events: list[Event]) -> None:
            for event in events:
                show_event(event)
            tracker.record_events(events)

        def report(*events: Event) -> None:
            handle_events(list(events))

        report(Artifact(None, RECIPE, self.recipe.to_yaml().encode()))
        if self.shard_directory and self._needs_preprocessing:
            show_event(Preprocessed(self.shard_directory.build(report)))
            report(Artifact(build.STAGE, MANIFEST, (self.job.shards / MANIFEST).read_bytes()), Finished(build.STAGE))
            self._check_shards()
        if self.needs_training:
            verify_shards(self.job.shards, read_manifest(self.job.shards), ["train", "val"])
            self._run_training(placement, show_event, handle_events, is_dry_run=False)
        tracker.register_model()
        if not self.metric_suite:
            return None
        device = "cuda" if placement.use_gpu else "cpu"
        return self.evaluate_model(
            partial(plan_worker_pool, self.recipe.evaluate.workers, "evaluate.workers", device, report), report
        )

    def evaluate_model(self, plan_pool: Callable[[], Pool | None], report: Callable[..., None]) -> Results:
        """Score the model on the test split, unless it has been. `report` takes any number of events."""
        assert self.metric_suite
        results = self._write_results(self.metric_suite, plan_pool, report)
        scores = flatten_scores(results["tasks"], "test")
        gif_names = [f"{SAMPLES}/{task}.gif" for task in results["tasks"]]
        report(Metrics(None, 0, scores), Metrics(evaluation.STAGE, 0, scores), Finished(evaluation.STAGE))
        report(*(Artifact(None, name, (self.directory / name).read_bytes()) for name in (RESULTS, REPORT, *gif_names)))
        return results

    def copy_start_model(self) -> None:
        """Copy the `train.start_from` model into the run directory, so that workers need no access to its source."""
        while self.start_files:
            name, content = self.start_files.popitem()
            write_bytes(self.job.start_directory / name, content)

    def _read_start_files(self) -> dict[str, bytes]:
        """Read the files of `train.start_from`, unless the run already has a checkpoint or a model."""
        train = self.recipe.train
        if not train.start_from or self.checkpoint or self.model_origin:
            return {}
        # trust_code is safe: no class is imported here, and a family other than the recipe's is rejected.
        with open_model(train.start_from, trust_code=True) as directory:
            self.start_spec = read_spec(directory)
            require_compatible_start(
                self.start_spec, self.recipe.model, train, self.recipe.data and self.recipe.data.frame
            )
            return {name: (directory / name).read_bytes() for name in (WEIGHTS, CONFIG)}

    def _check_shards(self) -> None:
        train = Clips(self.job.shards, "train")
        suggested_key = "train.crop" if self.recipe.model.any_size else "data.size"
        require(
            train.manifest.frame or self.recipe.train.crop,
            f"{self.job.shards} has frames of several sizes, and training needs one. Set {suggested_key}.",
        )
        for name, tasks in zip(self.recipe.train.masks, self.recipe.train.mask_tasks, strict=True):
            train.require_length(self.recipe.train.count_stored_frames(tasks[0].length), f"The mask {name}")
        self.recipe.model.check(train.frame_shapes[0])
        value_range = train.manifest.range
        require(
            not self.recipe.train.decibel_floor or (value_range and {low for low, _ in value_range} == {0}),
            f"train.decibel_floor needs measured values whose range starts at 0, got {value_range or '8-bit frames'}. "
            "For values that are never negative, set data.range=[0,MAX].",
        )
        if self.start_spec:
            require_compatible_start(self.start_spec, self.recipe.model, self.recipe.train, train.frame_shapes[0])
        for split in ("val", "test") if self.should_evaluate else ("val",):
            evaluation.require_task_clips(Clips(self.job.shards, split), self.recipe.evaluate)
        trained_fingerprint = self.checkpoint.data if self.checkpoint else self.model_origin.get("data")
        require(
            trained_fingerprint in (None, train.manifest.compute_fingerprint("train")),
            f"{self.directory} was trained on other shards than {self.job.shards}. Use those, or another --out.",
        )

    def _write_results(
        self, metric_suite: MetricSuite, plan_pool: Callable[[], Pool | None], report: Report
    ) -> Results:
        recipe, previous_results = self.recipe, read_results(self.directory)
        paper = None
        if recipe.paper:
            shipped_values = load_recipe(recipe.paper).to_dict()
            data = {key: self.data_settings.get(key) for key in shipped_values["data"]}
            paper = build_paper_comparison(recipe.paper, shipped_values, {"data": data} | recipe.to_dict())
        should_score_start = (
            recipe.train.keep == "best" and not recipe.train.start_parts and self.job.start_directory.exists()
        )
        with (
            open_local_copy(self.job.model_directory) as model,
            open_local_copy(self.job.start_directory) if should_score_start else nullcontext() as start,
        ):
            saved_model = SavedModel(model, load_custom_class(model, self.job.code or False))
            clips = Clips(self.job.shards, "test")
            scoring = evaluation.Evaluation(saved_model, clips, recipe.evaluate, start, name=self.directory.name)
            if (
                previous_results
                and previous_results["protocol"]["model_sha256"] != scoring.build_protocol(metric_suite)["model_sha256"]
            ):
                remove_file(self.directory / RESULTS)  # training was extended, so the results are stale
            return scoring.write(self.directory, metric_suite, report, lambda: nullcontext(plan_pool()), paper)
