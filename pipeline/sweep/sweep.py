"""A sweep's driver: its checks, its shards, and the MLflow runs of its trials, which only this process writes."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from upath import UPath

from ...core.errors import UserError, require
from ...core.events import Artifact, Event, Notice, Preprocessed, Progress, Refused, Report, TrialEnded, TrialEvent
from ...core.settings import find_differences
from ...core.shards import read_manifest, verify_shards
from ...core.storage import remove_file, require_managed_directory, write_json
from ...core.sweeps import COST, SWEEP_RECORD, TRIALS, SweepRecord
from ...models.custom_class import import_custom_class
from ...models.families import is_custom_family
from ...models.runs import RUN_RECORD_FILE
from ...preprocess.build import ShardDirectory
from ...tracking.store import get_store_uri
from ...tracking.tracker import Tracker
from ...train.launch import Placement
from ..cluster.channel import run_remote
from ..cluster.gpus import select_usable_device
from ..cluster.placement import count_concurrent_groups, plan_placement, require_shared
from ..cluster.start import has_external_cluster, open_ray_cluster
from ..run import RECIPE, Run, load_run_recipe
from .grid import Trial
from .tuning import TUNE_ENVIRONMENT, TrialJob, run_trials

STAGE = "trials"


class Sweep:
    """The constructor validates every trial's recipe."""

    def __init__(self, trials: Sequence[Trial], directory: UPath, shards: UPath | None, cpus: int | None) -> None:
        require_managed_directory(directory, SWEEP_RECORD)
        require(
            not (directory / RUN_RECORD_FILE).exists(), f"{directory} is a run, and not a sweep. Choose another --out."
        )
        get_store_uri(directory)
        self.trials, self.directory, self.shards, self.cpus = trials, directory, shards or directory / "shards", cpus
        self.recipes = {
            trial.name: load_run_recipe(trial.recipe, trial.overrides, directory / TRIALS / trial.name, shards)
            for trial in trials
        }
        (first_name, first), *others = self.recipes.items()
        for name, recipe in others:
            for key in find_differences(first.to_dict().get("data", {}), recipe.to_dict().get("data", {})):
                raise UserError(f"The trials share their shards, but data.{key} differs for {first_name} and {name}.")
            require(
                recipe.train.device == first.train.device,
                f"The trials need one train.device, got {first.train.device} and {recipe.train.device}.",
            )
        require(shards or first.data, f"The recipe {trials[0].recipe} has no data section. Add one, or pass --data.")
        self.device, self.shard_directory = first.train.device, first.data and ShardDirectory(first.data, self.shards)
        families = {recipe.model.family for recipe in self.recipes.values()}
        self.classes = {family: import_custom_class(family) for family in families if is_custom_family(family)}

    def execute_trials(self, show_event: Report) -> dict[str, str]:
        """Run the unfinished trials, and return the error of each that failed. The caller locks the directory."""
        with open_ray_cluster():
            device, shard_directory = select_usable_device(self.device, show_event), self.shard_directory
            require_shared([self.directory, *(shard_directory.source.locations if shard_directory else [self.shards])])
            if shard_directory and not shard_directory.manifest:
                show_event(Preprocessed(shard_directory.build(show_event)))
            jobs = {trial.name: self._build_job(trial, device) for trial in self.trials}
            unfinished_runs = self._prepare_runs(jobs, show_event)
            with _TrialTrackers(self.directory, unfinished_runs, len(jobs), show_event) as trackers:
                if jobs := {name: jobs[name] for name in unfinished_runs}:
                    verify_shards(self.shards, read_manifest(self.shards), ["train", "val"])
                    largest = max((job.placement for job in jobs.values()), key=lambda placement: placement.workers)
                    # Tune does not see the workers that Ray Train requests, so it would start every such trial at once.
                    max_count = count_concurrent_groups(largest) if largest.workers > 1 else None
                    environment = TUNE_ENVIRONMENT | largest.environment
                    run_remote(partial(run_trials, jobs, max_count), trackers.handle_events, lambda: None, environment)
        return trackers.errors

    def _build_job(self, trial: Trial, device: str) -> TrialJob:
        recipe, directory = self.recipes[trial.name], self.directory / TRIALS / trial.name
        workers = 1 if recipe.train.workers == "auto" else recipe.train.workers
        placement = plan_placement(device, workers, has_external_cluster(), "train.workers")
        require(
            (self.cpus or 0) <= placement.cpus or placement.use_gpu or has_external_cluster(),
            f"--cpus must be <= {placement.cpus:g} for {workers} workers on this machine, got {self.cpus}.",
        )
        placement = Placement(
            workers, placement.use_gpu, self.cpus or min(placement.cpus, 4 if placement.use_gpu else 1)
        )
        return TrialJob(trial.recipe, recipe, directory, self.shards, self.classes.get(recipe.model.family), placement)

    def _prepare_runs(self, jobs: dict[str, TrialJob], show_event: Report) -> dict[str, Run]:
        """Check every trial against its directory before any is changed. Return the unfinished ones."""
        runs = {name: job.build_run() for name, job in jobs.items()}
        runs = {name: run for name, run in runs.items() if run.needs_training or not (run.directory / COST).exists()}
        configurations = defaultdict(list)
        for trial in self.trials:
            configurations[trial.configuration].append(trial.name)
        write_json(self.directory / SWEEP_RECORD, SweepRecord(configurations=configurations).model_dump())
        for run in runs.values():
            remove_file(run.directory / COST)
            run.write_inputs(show_event)
        return runs


class _TrialTrackers(ExitStack):
    """The sweep's MLflow run, and one for each trial from its first event to its end."""

    def __init__(self, directory: UPath, runs: dict[str, Run], trial_count: int, show_event: Report) -> None:
        super().__init__()
        self.runs, self.trial_count, self.show_event = runs, trial_count, show_event
        self.ended_count, self.errors, self.trackers = trial_count - len(runs), dict[str, str](), dict[str, Tracker]()
        self.enter_context(Tracker(directory, directory.name, {}, self._show_warning))
        self.push(self._close_trackers)
        show_event(Progress(STAGE, self.ended_count, trial_count))

    def handle_events(self, events: list[Event]) -> None:
        for name, event in (event for event in events if isinstance(event, TrialEvent)):
            if name not in self.trackers:
                recipe = (run := self.runs[name]).recipe
                self.trackers[name] = Tracker(run.directory, run.name, recipe.to_dict(), self._show_warning)
                self.trackers[name].record_events([Artifact(None, RECIPE, recipe.to_yaml().encode())])
            self.trackers[name].record_events([event])
            if isinstance(event, Progress):
                note = f"{name}: {event.stage} {event.done}/{event.total}"
                self.show_event(Progress(STAGE, self.ended_count, self.trial_count, note))
            elif isinstance(event, Notice):
                self._show_warning(f"{name}: {event.message}")
            elif isinstance(event, Refused):
                self.errors[name] = event.message
            elif isinstance(event, TrialEnded):
                self._end_trial(name, self.errors.get(name, event.error), event.is_stopped)

    def _end_trial(self, name: str, error: str | None, is_stopped: bool) -> None:
        tracker = self.trackers.pop(name)
        if error:
            self.errors[name] = error
            self._show_warning(f"{name} failed: {error}")
        elif not is_stopped:
            tracker.register_model()
        tracker.__exit__(UserError if error else KeyboardInterrupt if is_stopped else None)
        self.ended_count += not is_stopped
        self.show_event(Progress(STAGE, self.ended_count, self.trial_count))

    def _close_trackers(self, exception_type: type[BaseException] | None, *_: object) -> None:
        for tracker in self.trackers.values():
            tracker.__exit__(exception_type)

    def _show_warning(self, message: str) -> None:
        self.show_event(Notice(message))
