"""Runs one benchmark row in a separate process, to isolate its memory. Prints a duration for each input line."""

import os
import sys
from contextlib import ExitStack
from importlib import import_module

ROWS = {
    "predictor_step": lambda _: import_module("model_rows").build_step_row("stochastic"),
    "autoencoder_step": lambda _: import_module("model_rows").build_step_row("autoencoder"),
    "sample": lambda _: import_module("model_rows").build_sample_row(),
    "loader": lambda stack: import_module("data_rows").build_loader_row(stack),
    "preprocess": lambda stack: import_module("data_rows").build_preprocess_row(stack),
    "video": lambda stack: import_module("video_rows").build_video_row(stack),
}

if __name__ == "__main__":
    responses = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # keep the libraries' output out of the responses
    with ExitStack() as stack:
        row = ROWS[sys.argv[1]](stack)
        for line in sys.stdin:
            print(row.measure_floor() if line.strip() == "floor" else row.measure_once(), file=responses, flush=True)
