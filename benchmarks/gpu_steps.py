"""The duration of one training step on a GPU, on random frames. See docs/performance.md."""

import os
import subprocess
import time
from collections.abc import Callable, Iterable
from statistics import median
from typing import NamedTuple

import torch
import torch.distributed as dist
from framecast.core.frames import FrameShape
from framecast.models.families import build_network
from framecast.models.network import Batch
from framecast.pipeline.recipes.recipe import load_recipe
from framecast.train.masks import build_clip_spec
from torch.autograd import DeviceType

DEVICE = torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")
WARMUP_STEPS, TIMED_STEPS, REPEATS = 5, 10, 3


class Workload(NamedTuple):
    recipe: str
    stage: str
    frame: FrameShape


class Timing(NamedTuple):
    wall_ms: float
    gpu_ms: float  # the sum of the kernels' and copies' durations
    kernel_count: int
    peak_gb: float


WORKLOADS = {
    "npvp": Workload("kth-predict", "stochastic", FrameShape(64, 64, 1)),
    "general": Workload("general", "deterministic", FrameShape(256, 256, 3)),
    "sdvi": Workload("smmnist-sdvi", "stochastic", FrameShape(64, 64, 1)),
}


def build_step(workload: Workload, overrides: Iterable[str] = ()) -> Callable[[], object]:
    """A warmed-up `Engine.step` on the recipe's first mask, at the recipe's batch size."""
    from framecast.train.engine import Engine

    if not dist.is_initialized():
        os.environ["LOCAL_RANK"] = "0"
        dist.init_process_group(
            "nccl" if DEVICE.type == "cuda" else "gloo", store=dist.HashStore(), rank=0, world_size=1
        )
    recipe = load_recipe(workload.recipe, overrides)
    train, stage = recipe.train, recipe.train.stages[workload.stage]
    network = build_network(
        recipe.model, build_clip_spec(recipe.model, workload.frame, train.mask_tasks, train.clip_length)
    )
    network.start_stage(workload.stage)
    engine = Engine(network.train(), stage, train, DEVICE, print)
    context_times, target_times = train.mask_tasks[0][0].list_times()
    context_times_BT = torch.tensor([context_times] * stage.batch_size)
    target_times_BT = torch.tensor([target_times[: stage.targets]] * stage.batch_size)
    context_BTHWC = torch.rand(*context_times_BT.shape, *workload.frame)
    target_BTHWC = torch.rand(*target_times_BT.shape, *workload.frame)
    seeds_B = torch.arange(stage.batch_size)
    batch = Batch(context_BTHWC, context_times_BT, target_BTHWC, target_times_BT, seeds_B, single_gap=True)
    batch = batch.map_tensors(lambda tensor: tensor.to(DEVICE))
    for _ in range(WARMUP_STEPS):
        engine.step(batch, 1e-5, progress=1)
    return lambda: engine.step(batch, 1e-5, progress=1)


def measure_step(step: Callable[[], object]) -> Timing:
    durations = []
    for _ in range(REPEATS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(TIMED_STEPS):
            step()
        torch.cuda.synchronize()
        durations.append(1000 * (time.perf_counter() - start) / TIMED_STEPS)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        step()
        torch.cuda.synchronize()
    kernels = [event for event in profile.events() or [] if event.device_type == DeviceType.CUDA]
    gpu_ms = sum(kernel.device_time for kernel in kernels) / 1000
    return Timing(median(durations), gpu_ms, len(kernels), torch.cuda.max_memory_allocated() / 1e9)


def measure_peer(command: str, row: str) -> float:
    """Milliseconds. As in bench.py, `COMMAND ROW` prints the seconds of one step for each line of its input."""
    lines = "\n" * (WARMUP_STEPS + TIMED_STEPS)
    output = subprocess.run(f"{command} {row}", shell=True, input=lines, stdout=subprocess.PIPE, text=True, check=True)
    return 1000 * median(map(float, output.stdout.split()[-TIMED_STEPS:]))


def print_step_table(peer_command: str | None) -> None:
    print(f"{'step':<10}{'compiled':>10}{'wall ms':>10}{'GPU ms':>10}{'kernels':>10}{'peak GB':>10}")
    for name, workload in WORKLOADS.items():
        for compiled in (False, True):
            timing = measure_step(build_step(workload, [f"train.compile={compiled}"]))
            print(f"{name:<10}{compiled!s:>10}" + "".join(f"{value:>10.1f}" for value in timing), flush=True)
    if peer_command:
        print(f"{'npvp peer':<20}{measure_peer(peer_command, 'predictor_step'):>10.1f}")
