"""A dry run: a few real steps of each stage, to estimate the run's time and memory. Nothing is saved."""

import resource
import sys
import time
from collections.abc import Callable
from math import ceil
from statistics import median

import torch
import torch.distributed as dist

from ..core.events import Estimate, Finished, Progress, Report
from .checkpoints import find_latest_checkpoint
from .job import Job
from .loop import StageRun, build_training_network, prepare_worker

_MIN_TIMED_STEPS = 8


def estimate_training(
    job: Job, device: torch.device, report: Report, is_stop_requested: Callable[[], bool] = bool
) -> None:
    worker, clip = prepare_worker(job, device, report, is_stop_requested)
    remaining_steps = count_remaining_steps(job)
    for stage in job.model.stages:
        if remaining_steps.get(stage.name):
            network = build_training_network(worker, clip)
            network.start_stage(stage.name)
            worker.report(_estimate_stage(StageRun(worker, stage, network, {}), remaining_steps[stage.name]))
            worker.report(Finished(stage.name))


def count_remaining_steps(job: Job) -> dict[str, int]:
    remaining_steps = job.train.steps
    if checkpoint := find_latest_checkpoint(job.checkpoints, remaining_steps):
        names = list(remaining_steps)
        remaining_steps = {name: remaining_steps[name] for name in names[names.index(checkpoint.stage) :]}
        remaining_steps[checkpoint.stage] -= checkpoint.step
    return remaining_steps


def _estimate_stage(run: StageRun, steps: int) -> Estimate:
    train, device, name = run.job.train, run.device, run.stage.name
    # A mask's first step may compile, and on a GPU its third captures a CUDA graph. The median must exclude both.
    timed_step_count = max(
        _MIN_TIMED_STEPS, (7 if device.type == "cuda" else 3) * len(train.masks) * run.stage.predicts
    )
    if device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)
    run.report(Progress(name, 0, timed_step_count))
    step_durations, start_time = [], time.monotonic()
    for step, batch in enumerate(
        run.build_loader().iterate_batches(range(timed_step_count), device, train.loader_workers)
    ):
        terms = run.engine.step(batch, run.settings.compute_learning_rate(step), progress=1)
        terms["loss"].item()  # waits for the GPU
        step_durations.append(time.monotonic() - start_time)
        start_time = time.monotonic()
        run.report(Progress(name, step + 1, timed_step_count))
    run.validate(timed_step_count)
    early_validation_count = sum(
        run.settings.steps - steps < step < run.settings.steps for step in train.early_validations
    )
    validation_seconds = (time.monotonic() - start_time) * (ceil(steps / train.validate_every) + early_validation_count)
    peak_bytes = torch.tensor(_get_peak_memory_bytes(device), device=device)
    dist.all_reduce(peak_bytes, dist.ReduceOp.MAX)
    run.engine.close()
    step_seconds = median(step_durations)
    warmup_seconds = max(0, sum(step_durations) - timed_step_count * step_seconds)
    return Estimate(
        name, steps, step_seconds, warmup_seconds + steps * step_seconds + validation_seconds, int(peak_bytes)
    )


def _get_peak_memory_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
