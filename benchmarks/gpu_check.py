"""Check each family's training, resuming and prediction on a GPU against the CPU. See docs/performance.md."""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from statistics import median

import numpy as np
import torch
import torch.distributed as dist
from framecast.core.clips import Clips
from framecast.core.events import Event, Metrics
from framecast.core.network_defaults import apply_network_defaults
from framecast.core.storage import resolve_location
from framecast.evaluate.tasks import parse_task
from framecast.models import load
from framecast.pipeline.cluster.start import open_ray_cluster
from framecast.pipeline.recipes.recipe import load_recipe
from framecast.preprocess.build import ShardDirectory
from framecast.train.augmentation import SpatialAugmentation
from framecast.train.interruptions import StoppedError
from framecast.train.job import Job
from framecast.train.loader import Loader
from gpu_predict import print_predict_table
from gpu_steps import print_step_table
from upath import UPath

RECIPES = ("demo", "demo-sdvi", "demo-warp")
STEPS, SAMPLES = 20, 20
_MAX_PIXEL_ERROR, _MAX_LOSS_ERROR = 2 / 255, 0.02


def train_with_resume(name: str, shards: UPath, directory: UPath, compiled: bool) -> tuple[Job, dict[str, float]]:
    """Train with one stop and resume. Returns the job and each stage's last step duration in milliseconds."""
    from framecast.train.loop import train

    overrides = [f"train.stages.{stage}.steps={STEPS}" for stage in load_recipe(name).train.active_stages]
    overrides += [f"train={{compile: {compiled}, log_every: 5, validation_clips: 1, loader_workers: 2}}"]
    recipe, milliseconds = load_recipe(name, overrides), {}
    job = Job(0, recipe.model, recipe.train, recipe.evaluate, shards, directory / "checkpoints", directory / "model")

    def record_event(event: Event) -> None:
        if isinstance(event, Metrics) and event.stage and (rate := event.values.get("train/clips_per_second")):
            milliseconds[event.stage] = 1000 * recipe.train.stages[event.stage].batch_size / rate

    try:
        train(job, torch.device("cuda", 0), record_event, lambda: bool(milliseconds))
    except StoppedError:
        train(job, torch.device("cuda", 0), record_event)
        return job, milliseconds
    sys.exit(f"{name} did not stop when it was asked to.")


def measure_median_seconds(function: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return median(times)


def compare_devices(name: str, job: Job) -> bool:
    clips, task = Clips(job.shards, "val"), parse_task(job.evaluate.tasks[0])
    frames_THWC = clips.read(clips.list_disjoint_clips(task.length)[0], task.length)[0]
    context_times, target_times = task.list_times()
    request = (frames_THWC[list(task.context_indices)], context_times, target_times, SAMPLES)
    loader = Loader(clips, job.train.mask_tasks, 4, None, 1, SpatialAugmentation(), [0], slice(None))
    frames, losses, seconds = [], [], []
    for model in (load(job.model_directory.path, device) for device in ("cpu", "cuda")):
        frames.append(model.predict(*request))
        seconds.append(measure_median_seconds(lambda model=model: model.predict(*request)))
        losses.append(model.network(*loader.iterate_batches(range(1), model.device))["loss"].item())
    pixel_error, loss_error = np.abs(frames[0] - frames[1]).mean(), abs(losses[1] / losses[0] - 1)
    print(f"{name:<10} differs from the CPU by {pixel_error:.1e} a pixel and {loss_error:.1e} of the loss")
    print(f"{name:<10} {SAMPLES} samples: {1000 * seconds[1]:.0f} ms, and {1000 * seconds[0]:.0f} ms on the CPU")
    return bool(pixel_error < _MAX_PIXEL_ERROR and loss_error < _MAX_LOSS_ERROR)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compile", action="store_true", help="as training does on a GPU; it adds some minutes")
    parser.add_argument("--peer", metavar="COMMAND", help="the NPVP authors' step, as bench.py takes it")
    parser.add_argument("--rife", metavar="COMMAND", help="RIFE's network on one 1080p frame, in the same way")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("torch finds no GPU, so nothing was checked.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}", flush=True)
    apply_network_defaults()
    data, failed = load_recipe("demo", ["data={train_sequences: 64, test_sequences: 1}"]).data, []
    assert data
    with tempfile.TemporaryDirectory() as temp_directory:
        with open_ray_cluster(cpus=2):
            ShardDirectory(data, shards := resolve_location(temp_directory) / "shards").build(lambda _: None)
        os.environ["LOCAL_RANK"] = "0"
        dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
        for name in RECIPES:
            job, milliseconds = train_with_resume(
                name, shards, resolve_location(temp_directory) / name, arguments.compile
            )
            print(f"{name:<10} a step:", ", ".join(f"{stage} {ms:.0f} ms" for stage, ms in milliseconds.items()))
            failed += [name] * (not compare_devices(name, job))
        print_step_table(arguments.peer)
        dist.destroy_process_group()
    print_predict_table(arguments.rife)
    sys.exit(f"The GPU and the CPU disagree on {', '.join(failed)}." if failed else 0)


if __name__ == "__main__":
    main()
