"""The part of a sweep that runs on the cluster: Ray Tune, and the work of one trial."""

import tempfile
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from upath import UPath

from ...core.clips import Clips
from ...core.errors import UserError
from ...core.events import Event, TrialEnded
from ...core.locks import lock_directory
from ...core.storage import open_local_copy, write_json
from ...core.sweeps import COST
from ...core.workers import map_on_actors
from ...evaluate.cost import measure_cost
from ...evaluate.tasks import parse_task
from ...models.custom_class import CustomClass
from ...models.saved_model import PackedModel, SavedModel
from ...train.launch import Placement, launch_training, train_in_process
from ..cluster.channel import Channel
from ..recipes.recipe import Recipe
from ..run import Run

# Tune would otherwise handle signals itself, and write its own logs of each trial.
TUNE_ENVIRONMENT = {"TUNE_DISABLE_SIGINT_HANDLER": "1", "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1"}
_DRIVER_RESOURCES = {"memory": 1e6}  # of a trial whose workers are Ray Train's; Tune rejects an empty request


class TrialJob(NamedTuple):
    recipe_name: str
    recipe: Recipe
    directory: UPath
    shards: UPath
    code: CustomClass | None
    placement: Placement

    def build_run(self) -> Run:
        return Run(self.recipe_name, self.recipe, self.directory, self.shards, should_evaluate=True, code=self.code)


def run_trials(jobs: Mapping[str, TrialJob], max_concurrent_count: int | None, channel: Channel) -> None:
    """Each trial is a run directory that resumes by itself, so Tune's own state is not kept."""
    import ray
    from ray import tune

    class TrialRunner(tune.Trainable):
        """A class, since a function trainable runs outside the main thread, where the locks cannot handle signals."""

        def step(self) -> dict[str, Any]:
            name = self.config["trial"]
            run_trial(jobs[name], Channel(channel.mailbox, name))
            return {"done": True}

        def reset_config(self, new_config: dict[str, Any]) -> bool:
            return True

        def save_checkpoint(self, checkpoint_dir: str) -> None:
            pass

        @classmethod
        def default_resource_request(cls, config: dict[str, Any]) -> Any:
            placement = jobs[config["trial"]].placement
            return tune.PlacementGroupFactory([placement.resources if placement.workers == 1 else _DRIVER_RESOURCES])

    restarts = max(job.recipe.train.restarts for job in jobs.values())
    with tempfile.TemporaryDirectory(dir=ray.get_runtime_context().get_temp_dir()) as storage_directory:
        results = tune.Tuner(
            TrialRunner,
            param_space={"trial": tune.grid_search([*jobs])},
            tune_config=tune.TuneConfig(reuse_actors=True, max_concurrent_trials=max_concurrent_count),
            run_config=tune.RunConfig(
                storage_path=storage_directory,
                failure_config=tune.FailureConfig(max_failures=restarts),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
            ),
        ).fit()
    for result in results:
        if result.error and result.config:
            Channel(channel.mailbox, result.config["trial"]).report(
                TrialEnded(str(result.error).strip().splitlines()[-1])
            )


def run_trial(job: TrialJob, channel: Channel) -> None:
    if channel.poll_stop_request():
        return
    try:
        with lock_directory(job.directory):
            _execute_stages(job, channel)
    except UserError as error:  # a retry would fail in the same way
        channel.report(TrialEnded(str(error)))
    except Exception:
        if not channel.poll_stop_request():
            raise
        channel.report(TrialEnded(is_stopped=True))
    else:
        channel.report(TrialEnded())


def _execute_stages(job: TrialJob, channel: Channel) -> None:
    def report(*events: Event) -> None:
        for event in events:
            channel.report(event)

    run, placement, pool = job.build_run(), job.placement, None
    if placement.workers > 1:  # the default strategy would place the actors in this trial's own placement group
        pool = placement.build_pool(scheduling_strategy="DEFAULT")
    if run.needs_training:
        launch_training(run.job, placement, channel) if pool else train_in_process(run.job, placement.use_gpu, channel)
    run.evaluate_model(lambda: pool, report)
    with open_local_copy(run.job.model_directory) as directory:
        build_function = partial(_build_cost_function, SavedModel(directory, job.code).pack(), job)
    tasks = job.recipe.evaluate.tasks
    costs = map_on_actors(pool._replace(workers=1), build_function, tasks) if pool else map(build_function(), tasks)
    write_json(job.directory / COST, dict(zip(tasks, costs, strict=True)))  # it marks the trial as finished


def _build_cost_function(packed_model: PackedModel, job: TrialJob) -> Any:
    model, clips = packed_model.load("auto", job.recipe.evaluate.precision), Clips(job.shards, "test")
    return lambda task: measure_cost(model, clips, parse_task(task))._asdict()
