"""Seconds and peak memory of whole commands, on a small input and on one ten times larger."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir, suppress
from pathlib import Path

import psutil
from framecast.pipeline.recipes.recipe import load_recipe
from video_rows import write_pan

RECIPES, SIZES = ("demo", "demo-sdvi", "demo-warp"), (1, 10)
STEPS, SHORT_FRAME_COUNT, LONG_FRAME_COUNT = 12, 10, 100


def measure_memory(root: psutil.Process) -> int:
    """The memory of `root` and all its descendants in bytes, with shared pages counted once."""
    total = 0
    with suppress(psutil.NoSuchProcess):
        for process in (root, *root.children(recursive=True)):
            total += process.memory_full_info().pss
    return total


def measure_command(*arguments: object) -> str:
    command = [Path(sys.executable).with_name("framecast"), *map(str, arguments)]
    start, peak, process = time.perf_counter(), 0, psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, measure_memory(process))
        with suppress(psutil.TimeoutExpired):
            process.wait(0.5)
    if process.returncode:
        sys.exit(process.returncode)
    return f"{time.perf_counter() - start:8.1f} s{peak / 1e6:7,.0f} MB"


def print_comparison(name: str, arguments: Callable[[int], list[object]]) -> None:
    print(f"{name:<24}", *(measure_command(*arguments(size)) for size in SIZES), flush=True)


def benchmark_data_commands() -> None:
    def build_digits_arguments(size: int) -> list[object]:
        counts = [f"train_sequences={100 * size}", f"test_sequences={8 * size}", "val_sequences=4"]
        return ["preprocess", "smmnist", *counts, "frames=25", "--out", f"digits-{size}"]

    print_comparison("preprocess smmnist", build_digits_arguments)
    print_comparison(
        "preprocess videos", lambda size: ["preprocess", "videos", f"long-{size}.mp4", "--out", f"shards-{size}"]
    )
    print_comparison("inspect", lambda size: ["inspect", f"digits-{size}"])
    print_comparison("score", lambda size: ["score", f"long-{size}.mp4", f"long-{size}.mp4", "--out", f"score-{size}"])


def benchmark_model_commands(recipe: str) -> None:
    stages, model = load_recipe(recipe).train.active_stages, f"{recipe}-1/model"

    def build_train_arguments(size: int) -> list[object]:
        steps = [f"train.stages.{stage}.steps={STEPS * size // len(stages)}" for stage in stages]
        return ["train", recipe, *steps, "--data", f"digits-{size}", "--out", f"{recipe}-{size}"]

    def build_evaluate_arguments(size: int) -> list[object]:
        return ["evaluate", model, "--data", f"digits-{size}", "--task", "sparse-7", "--out", f"{recipe}-scores-{size}"]

    def build_predict_arguments(size: int) -> list[object]:
        return ["predict", model, f"short-{size}.mp4", "--rate", 8, "--out", f"{recipe}-{size}.mp4"]

    for name, arguments in {
        "train": build_train_arguments,
        "evaluate": build_evaluate_arguments,
        "predict": build_predict_arguments,
    }.items():
        print_comparison(f"{name} {recipe}", arguments)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temp_directory, chdir(temp_directory):
        for size in SIZES:
            write_pan(f"short-{size}.mp4", SHORT_FRAME_COUNT * size, 240, 320)
            write_pan(f"long-{size}.mp4", LONG_FRAME_COUNT * size, 240, 320)
        benchmark_data_commands()
        for recipe in RECIPES:
            benchmark_model_commands(recipe)
