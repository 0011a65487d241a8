"""The training loop, for every model family and stage. It runs on each worker of a process group."""

import json
import time
from collections.abc import Callable
from dataclasses import replace
from math import isfinite
from typing import NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from ..core.clips import Clips
from ..core.errors import require
from ..core.events import Artifact, Finished, Metrics, Notice, Progress, Report, Saving, Stopped, ignore_event
from ..core.storage import write_bytes
from ..evaluate.tasks import Task
from ..models.families import build_network
from ..models.model import Model
from ..models.network import Network
from ..models.serialization import build_network_config, copy_tensors_to_cpu, serialize_network
from ..models.spec import ClipSpec, Stage
from .augmentation import SpatialAugmentation
from .best import BestSnapshot
from .checkpoints import (
    Checkpoint,
    TrainingState,
    get_checkpoint_location,
    load_latest_checkpoint,
    quarantine_checkpoint,
)
from .engine import Engine
from .interruptions import Interruptions, StoppedError
from .job import Job
from .loader import Loader
from .masks import build_clip_spec
from .start import load_start_weights
from .validation import get_worker_slice, validate_prediction, validate_reconstruction
from .weight_average import WeightAverage

_PROGRESS_INTERVAL_SECONDS = 1.0


def train(job: Job, device: torch.device, report: Report, is_stop_requested: Callable[[], bool] = bool) -> None:
    """Run every unfinished stage, then write the model directory. Only rank 0 reports events."""
    is_rank_zero = dist.get_rank() == 0
    worker, clip = prepare_worker(job, device, report, is_stop_requested)
    stages = [stage for stage in job.model.stages if stage.name in job.train.active_stages]
    checkpoint, (weights, moments) = _load_resume_state(job, worker.report)
    first_stage_index = [stage.name for stage in stages].index(checkpoint.stage) if checkpoint else 0
    for stage in stages[first_stage_index:]:
        # An engine takes ownership of its network's parameters, so each stage builds a new network.
        torch.manual_seed(job.seed)
        network = build_training_network(worker, clip)
        if weights:
            network.load_state_dict(weights)
        start_model_stage = None if weights else load_start_weights(network, job)
        completed_steps = checkpoint.step if checkpoint and checkpoint.stage == stage.name else 0
        if completed_steps or start_model_stage == stage.name:
            network.set_stage(stage.name)
        else:
            network.start_stage(stage.name)
        if completed_steps < job.train.stages[stage.name].steps:
            StageRun(worker, stage, network, moments if completed_steps else {}).run(completed_steps)
        weights = network.state_dict()
        if is_rank_zero and stage == stages[-1]:
            _write_model(network, worker)


def build_training_network(worker: Worker, clip: ClipSpec) -> Network:
    """A network that reads actions records their size, if the data has them."""
    network, train = build_network(worker.job.model, clip, worker.job.code), worker.job.train
    if network.reads_actions and (action_size := worker.data["train"].manifest.action_size):
        require(
            train.sampling == "plain" and not train.synthetic and not train.pan,
            "A network that reads actions needs train.sampling=plain, train.synthetic=0 and train.pan=0, got "
            f"{train.sampling}, {train.synthetic:g} and {train.pan}: other values change the motion.",
        )
        network.clip = replace(clip, action_size=action_size)
    return network


def _write_model(network: Network, worker: Worker) -> None:
    job = worker.job
    origin: dict[str, object] = {"steps": job.train.steps, "data": worker.fingerprint}
    if job.train.keep == "best":
        best = BestSnapshot(job.get_best_location(network.stage))
        network.load_state_dict(best.read_weights())
        origin["kept_step"] = step = best.read_record()["step"]
        unchanged_message = "Training did not improve on the start, so the model has its weights."
        worker.report(
            Notice(f"The model has the weights of step {step}, which validated best." if step else unchanged_message)
        )
    for name, content in serialize_network(network, origin).items():
        write_bytes(job.model_directory / name, content)


def prepare_worker(
    job: Job, device: torch.device, report: Report, is_stop_requested: Callable[[], bool]
) -> tuple[Worker, ClipSpec]:
    data = {split: Clips(job.shards, split) for split in ("train", "val")}
    frame = job.train.get_crop_shape(data["train"].frame_shapes[0])
    clip = build_clip_spec(job.model, frame, job.train.mask_tasks, job.train.clip_length, job.train.frame_step)
    clip = replace(clip, range=data["train"].manifest.range, decibel_floor=job.train.decibel_floor)
    interruptions = Interruptions(job.train.checkpoint_minutes, is_stop_requested)
    fingerprint = data["train"].manifest.compute_fingerprint("train")
    return Worker(job, data, fingerprint, device, report if dist.get_rank() == 0 else ignore_event, interruptions), clip


def _load_resume_state(job: Job, report: Report) -> tuple[Checkpoint | None, TrainingState]:
    checkpoint, state, damaged = load_latest_checkpoint(job.checkpoints, job.train.active_stages)
    dist.barrier()  # all ranks finish reading before rank 0 renames a file
    if checkpoint and dist.get_rank() == 0:
        resume_message = f"Resuming from step {checkpoint.step} of {checkpoint.stage}."
        for location in damaged:
            new_name = quarantine_checkpoint(location)
            report(Notice(f"The checkpoint {location} is damaged, and is kept as {new_name}. {resume_message}"))
    return checkpoint, state


class Worker(NamedTuple):
    """The worker state that all stages share."""

    job: Job
    data: dict[str, Clips]
    fingerprint: str  # of the training shards
    device: torch.device
    report: Report
    interruptions: Interruptions


class StageRun:
    def __init__(self, worker: Worker, stage: Stage, network: Network, moments: dict[str, Tensor]) -> None:
        """`moments` is the optimiser state of a resumed stage, and otherwise empty."""
        self.job, self.data, self.fingerprint, self.device, self.report, self.interruptions = worker
        self.stage, self.settings = stage, self.job.train.stages[stage.name]
        self.moments, self.average = moments, WeightAverage(network.to(self.device), self.job.train.ema_decay, moments)
        self.engine = Engine(network.train(), self.settings, self.job.train, self.device, self.report)
        self.seed = (self.job.seed, self.job.model.stages.index(stage))
        self.loss_summary, self.network_config_json = "", json.dumps(build_network_config(network))
        self.keeps_best = self.job.train.keep == "best" and stage.name == [*self.job.train.active_stages][-1]

    def run(self, completed_steps: int) -> None:
        train, total_steps, loader = self.job.train, self.settings.steps, self.build_loader()
        if completed_steps:
            [batch] = loader.iterate_batches(range(1), self.device)
            self.engine.restore(self.moments, completed_steps, batch)
        elif self.keeps_best and train.start_from:
            self._validate_and_update_best(0)
        terms: list[dict[str, Tensor]] = []
        last_warmup_step = completed_steps + len(train.masks)  # a mask's first step may compile, so it is not timed
        self.report(Progress(self.stage.name, completed_steps, total_steps))
        last_log_time = last_progress_time = warmup_end_time = time.monotonic()
        batches = loader.iterate_batches(range(completed_steps, total_steps), self.device, train.loader_workers)
        for step, batch in enumerate(batches, completed_steps + 1):
            # Seeded by the step, so that a resumed run draws the same dropout.
            torch.manual_seed(int(np.random.SeedSequence([*self.seed, step, dist.get_rank()]).generate_state(1)[0]))
            learning_rate = self.settings.compute_learning_rate(step - 1)
            terms.append(self.engine.step(batch, learning_rate, (step - 1) / total_steps))
            self.average.update(step)

            should_log, should_save = (
                step % interval == 0 or step == total_steps for interval in (train.log_every, train.checkpoint_every)
            )
            should_validate = train.is_validation_step(step) or step == total_steps
            decision = self.interruptions.reduce_decision()
            if should_log or should_validate or should_save or decision.save:
                self._log_metrics(step, terms, time.monotonic() - last_log_time)
                if should_validate and not decision.stop:
                    self._validate_and_update_best(step)
                if should_save or decision.save:
                    self._save_checkpoint(step)
                terms, last_log_time = [], time.monotonic()
            if decision.stop:
                self.report(Stopped(self.stage.name, step))
                dist.barrier()  # Ray Train terminates all workers as soon as one raises
                raise StoppedError
            if step <= last_warmup_step:
                warmup_end_time = time.monotonic()
            if step == total_steps or time.monotonic() - last_progress_time > _PROGRESS_INTERVAL_SECONDS:
                remaining_cost = self._estimate_remaining_cost(step)
                timed_steps, timed_seconds = step - last_warmup_step, time.monotonic() - warmup_end_time
                remaining_seconds = remaining_cost * timed_seconds / timed_steps if timed_steps > 0 else None
                self.report(Progress(self.stage.name, step, total_steps, self.loss_summary, remaining_seconds))
                last_progress_time = time.monotonic()
        self.report(Finished(self.stage.name))
        self.average.apply()
        self.engine.close()

    def _estimate_remaining_cost(self, step: int) -> float:
        """In steps of this stage. The cost of a later stage's step is assumed proportional to its frame count."""
        train, stages = self.job.train, self.job.model.stages

        def count_frames_per_step(stage: Stage) -> int:
            settings = train.stages[stage.name]
            return settings.batch_size * min(settings.targets or train.clip_length, train.clip_length)

        later_frame_count = sum(
            train.stages[stage.name].steps * count_frames_per_step(stage)
            for stage in stages[stages.index(self.stage) + 1 :]
        )
        return self.settings.steps - step + later_frame_count / count_frames_per_step(self.stage)

    def build_loader(self) -> Loader:
        train, clips, settings = self.job.train, self.data["train"], self.settings
        max_clip_length = (clips.lengths.max() - 1) // train.frame_step + 1
        target_indices = range(min(settings.targets or train.clip_length, train.clip_length, max_clip_length))
        masks = (
            train.mask_tasks
            if self.stage.predicts
            else [[Task("reconstruct", context_indices=[], targets=target_indices)]]
        )
        has_actions = bool(self.engine.network.clip.action_size)
        flips = train.resolve_flips("none" if has_actions else clips.manifest.flips)
        augmentation = SpatialAugmentation(flips, self.engine.network.clip.frame[:2] if train.crop else None, train.pan)
        return Loader(
            clips,
            masks,
            settings.batch_size,
            settings.targets,
            train.frame_step,
            augmentation,
            self.seed,
            get_worker_slice(),
            varied=train.sampling == "varied",
            synthetic=train.synthetic,
            reads_actions=has_actions,
            decibel_floor=train.decibel_floor,
        )

    def _log_metrics(self, step: int, terms: list[dict[str, Tensor]], seconds: float) -> None:
        means = (
            torch.stack([torch.stack(list(step_terms.values())) for step_terms in terms]).mean(0)
            / dist.get_world_size()
        )
        dist.all_reduce(means)
        values = dict(zip(terms[0], means.tolist(), strict=True))
        self._require_finite(isfinite(values["loss"]), step)
        self.loss_summary = f"loss {values['loss']:.4f}"
        values["learning_rate"] = self.settings.compute_learning_rate(step - 1)
        values["clips_per_second"] = len(terms) * self.settings.batch_size / seconds
        self.report(Metrics(self.stage.name, step, {f"train/{name}": value for name, value in values.items()}))

    def _validate_and_update_best(self, step: int) -> None:
        with self.average.apply_temporarily():
            scores, weights = self.validate(step), self.engine.network.state_dict()
            if self.stage.predicts and dist.get_rank() == 0:
                best = BestSnapshot(self.job.get_best_location(self.stage.name))
                best.update_if_better(weights, step, scores, model=self.network_config_json, data=self.fingerprint)

    def validate(self, step: int) -> dict[str, float]:
        model, clip_count = Model(self.engine.network, self.device), self.job.train.validation_clips
        if self.stage.predicts:
            scores, gifs = validate_prediction(model, self.data["val"], self.job.evaluate, clip_count)
        else:
            scores, gifs = validate_reconstruction(model, self.data["val"], clip_count)
        self.engine.network.train()
        self.report(Metrics(self.stage.name, step, scores))
        for name, gif in gifs.items():
            self.report(Artifact(self.stage.name, f"samples/{name}/step-{step:07d}.gif", gif))
        return scores

    def _save_checkpoint(self, step: int) -> None:
        moments = self.engine.gather_optimiser_state() | self.average.get_raw_weights()
        with self.average.apply_temporarily():
            state = TrainingState(copy_tensors_to_cpu(self.engine.network.state_dict()), moments)
        self._require_finite(all(value.isfinite().all() for part in state for value in part.values()), step)
        self.report(Saving(self.stage.name, step))
        if dist.get_rank() == 0:
            location = get_checkpoint_location(self.job.checkpoints, self.stage.name)
            Checkpoint(location, self.stage.name, step, self.fingerprint).save(state, model=self.network_config_json)
        self.interruptions.reset_timer()

    def _require_finite(self, is_finite: bool, step: int) -> None:
        name = self.stage.name
        require(
            is_finite,
            f"The {name} stage diverged by step {step}; the checkpoints from before are kept. To start the stage "
            f"again, lower train.stages.{name}.learning_rate and delete any {self.job.checkpoints / name}.* files.",
        )
