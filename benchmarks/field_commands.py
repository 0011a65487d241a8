"""Seconds and peak memory for measured data, through the command and through Python. See docs/performance.md."""

import tempfile
from contextlib import chdir
from functools import partial

import numpy as np
import tifffile
from commands import measure_command
from fields import generate_cascade
from framecast.evaluate import evaluate_model
from framecast.models import load
from framecast.predict import predict_video
from timing import measure_seconds

CLIPS, SIDES = (40, 400), (64, 512)  # for the small and the large input
MODEL, TASK, SAMPLES, HORIZON = "run/model", "predict-4-6", 10, 6


def write_inputs(size: int, clips: int, side: int) -> None:
    rng = np.random.default_rng(size)
    fields_NTHW = np.array([generate_cascade(rng) for _ in range(clips)], np.float32)
    np.save(f"clips-{size}.npy", fields_NTHW[..., None])
    np.save(f"predicted-{size}.npy", 0.9 * fields_NTHW[..., None])
    latest_THW = np.tile(fields_NTHW[0, :8], (side // 64, side // 64))
    latest_THW[:, :8] = np.nan
    np.save(f"latest-{size}.npy", latest_THW[..., None])
    tifffile.imwrite(f"stack-{size}.tif", (1000 * np.nan_to_num(latest_THW)).astype(np.uint16))


def forecast_in_memory(size: int) -> None:
    load(MODEL).predict(np.load(f"latest-{size}.npy"), range(8), range(8, 8 + HORIZON), SAMPLES)


COMMANDS = {
    "preprocess": "preprocess videos clips-{0}.npy color=native --size native --out shards-{0}",
    "evaluate": f"evaluate {MODEL} --data shards-{{0}} --task {TASK} --metric crps mae --out scores-{{0}}",
    "forecast": f"predict {MODEL} latest-{{0}}.npy --future {HORIZON} --samples {SAMPLES} --out forecast-{{0}}.npy",
    "16-bit TIFF": "predict stack-{0}.tif --rate 2 --out doubled-{0}.npy",
    "score": "score predicted-{0}.npy clips-{0}.npy --metric psnr mae --out score-{0}",
}
CALLS = {
    "evaluate": lambda size: evaluate_model(MODEL, f"shards-{size}", TASK, metrics=["crps", "mae"]),
    "forecast": forecast_in_memory,
    "16-bit TIFF": lambda size: predict_video(f"stack-{size}.tif", f"called-{size}.npy", rate=2),
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temp_directory, chdir(temp_directory):
        for size, shape in enumerate(zip(CLIPS, SIDES, strict=True)):
            write_inputs(size, *shape)
        measure_command("run", "my-fields", "data.input=clips-0.npy", "train.stages.stochastic.steps=2", "--out", "run")
        load(MODEL)  # so that no call pays for the imports
        for name, command in COMMANDS.items():
            calls = [f"{measure_seconds(partial(CALLS[name], size)):8.1f} s" for size in range(2) if name in CALLS]
            print(
                f"{name:<14}",
                *(measure_command(*command.format(size).split()) for size in range(2)),
                *calls,
                flush=True,
            )
