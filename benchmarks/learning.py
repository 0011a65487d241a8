"""How much faster the demo's network reaches a target quality with train.method=fast. See docs/performance.md."""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import torch
import torch.distributed as dist
from framecast.core.allocator import ALLOCATOR_ENVIRONMENT
from framecast.core.events import Event, Metrics, Progress
from framecast.core.network_defaults import apply_network_defaults
from framecast.core.storage import resolve_location
from framecast.pipeline.cluster.start import open_ray_cluster
from framecast.pipeline.recipes.recipe import load_recipe
from framecast.preprocess.build import ShardDirectory
from framecast.train.job import Job
from upath import UPath

TASK = "interpolate-2-3-2"
COMMON_OVERRIDES = [
    f"train.masks={TASK}",
    f"evaluate.tasks={TASK}",
    "train.validation_clips=64",
    "data.train_sequences=4000",
]
COMMON_OVERRIDES += ["train={validate_every: 1000000, checkpoint_every: 1000000}", "train.stages.stochastic.steps=0"]
COMMON_OVERRIDES += ["train.stages.deterministic.batch_size=4"]
CLASSIC_OVERRIDES = ["train.method=classic", "model={pixel_weight: 1, feature_weight: 0.01, output_bias: 0}"]
# For schedules of a few hundred steps, as docs/recipes.md advises.
FAST_OVERRIDES = ["train.stages.autoencoder={learning_rate: 3e-2, warmup_steps: 5}"]
FAST_OVERRIDES += ["train.stages.deterministic={learning_rate: 8e-3, warmup_steps: 10}"]
_AUTOENCODER_FRACTION = {"classic": 0.2, "fast": 0.1}  # of the predictor's steps; fast trains it further later


class Score(NamedTuple):
    steps: int
    seconds: float
    psnr: float
    ssim: float


def train_and_score(shards: UPath, steps: int, seed: int, adamw_rate: float | None = None) -> Score:
    """Train a full schedule, including the autoencoder. Start-up, validation and saving are not timed."""
    from framecast.train.loop import train

    fraction = _AUTOENCODER_FRACTION["classic" if adamw_rate else "fast"]
    stages = {"autoencoder": round(steps * fraction), "deterministic": steps}
    overrides = [f"train.stages.{stage}.steps={count}" for stage, count in stages.items()]
    if adamw_rate:
        overrides += CLASSIC_OVERRIDES + [f"train.stages.{stage}.learning_rate={adamw_rate}" for stage in stages]
    else:
        overrides += FAST_OVERRIDES
    recipe, start_times, end_times, values = load_recipe("demo", COMMON_OVERRIDES + overrides), {}, {}, {}

    def record_event(event: Event) -> None:
        if isinstance(event, Progress):
            start_times.setdefault(event.stage, time.perf_counter())
        if isinstance(event, Metrics):
            values.update(event.values)
            if "train/loss" in event.values:
                end_times[event.stage] = time.perf_counter()

    with tempfile.TemporaryDirectory() as directory:
        locations = resolve_location(directory) / "checkpoints", resolve_location(directory) / "model"
        train(
            Job(seed, recipe.model, recipe.train, recipe.evaluate, shards, *locations),
            torch.device("cpu"),
            record_event,
        )
    seconds = sum(end_times[stage] - start_times[stage] for stage in stages)
    score = Score(steps, seconds, *(values[f"val/{TASK}/model/{metric}/mean"] for metric in ("psnr", "ssim")))
    method = f"AdamW {adamw_rate:g}" if adamw_rate else "fast"
    print(f"{method:<14}{seed:>5}{steps:>7}{seconds:>9.1f}{score.psnr:>7.2f}{score.ssim:>7.3f}", flush=True)
    return score


def find_matching_schedule(shards: UPath, target: Score, seed: int) -> Score | None:
    """The shortest of several schedules that reaches the PSNR and SSIM of `target`."""
    scores = (train_and_score(shards, target.steps // divisor, seed) for divisor in (7, 6, 5, 4, 3, 2, 1))
    return next((score for score in scores if score.psnr >= target.psnr and score.ssim >= target.ssim), None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000, help="of the predictor, with the authors' settings")
    parser.add_argument("--rates", type=float, nargs="+", default=[4e-4, 1e-3, 3e-3], help="tried with the first seed")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("runs/learning.json"))
    options = parser.parse_args()
    if (
        not ALLOCATOR_ENVIRONMENT.keys() <= os.environ.keys()
    ):  # the workers' settings, which are read only at process start
        os.execve(sys.executable, sys.orig_argv, ALLOCATOR_ENVIRONMENT | dict(os.environ))
    apply_network_defaults()
    os.environ |= {"LOCAL_RANK": "0", "DS_ACCELERATOR": "cpu", "GLOO_SOCKET_IFNAME": "lo"}
    torch.set_num_threads(1)
    data = load_recipe("demo", COMMON_OVERRIDES).data
    assert data
    with tempfile.TemporaryDirectory() as directory:
        with open_ray_cluster():
            ShardDirectory(data, shards := resolve_location(directory)).build(lambda _: None)
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        print(f"{'learning':<14}{'seed':>5}{'steps':>7}{'seconds':>9}{'PSNR':>7}{'SSIM':>7}", flush=True)
        by_rate = {rate: train_and_score(shards, options.steps, 0, rate) for rate in options.rates}
        rate = max(by_rate, key=lambda rate: by_rate[rate].psnr)
        targets = [
            by_rate[rate],
            *(train_and_score(shards, options.steps, seed, rate) for seed in range(1, options.seeds)),
        ]
        matches = [find_matching_schedule(shards, target, seed) for seed, target in enumerate(targets)]
    ratios = [target.seconds / score.seconds if score else 0 for target, score in zip(targets, matches, strict=True)]
    print(f"Sooner by {', '.join(f'{ratio:.1f}x' for ratio in ratios)}; {mean(ratios):.1f}x in the mean")
    options.out.parent.mkdir(parents=True, exist_ok=True)
    options.out.write_text(json.dumps({"rate": rate, "classic": targets, "fast": matches, "sooner": ratios}, indent=2))


if __name__ == "__main__":
    main()
