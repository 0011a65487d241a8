"""The other entry points that a notebook uses together with `evaluate_model`."""

import re
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest
import torch
from framecast.core.errors import UserError
from framecast.pipeline import run_recipe
from framecast.train import ClipDataset
from helpers import (
    generate_noise,
    generate_pan,
    get_user_environment,
    run_framecast,
    write_segments,
)
from mlflow import MlflowClient
from torch.utils.data import DataLoader

FRAMES = generate_pan(25, 32, 32, 1)


@pytest.fixture
def shards(tmp_path):
    return write_segments(tmp_path / "shards", [FRAMES, generate_noise(3, 32, 32, 1), 255 - FRAMES[:10]])


def test_clip_dataset_yields_each_clip_once_through_a_data_loader(shards):
    clips = ClipDataset(shards, split="val", length=10)
    [batch] = DataLoader(clips, batch_size=3, num_workers=1)
    expected = np.stack([FRAMES[:10], FRAMES[10:20], 255 - FRAMES[:10]]).transpose(0, 1, 4, 2, 3) / 255
    np.testing.assert_allclose(batch["frames"], expected, atol=1e-6)
    assert batch["times"].tolist() == [list(range(10))] * 3 and len(list(clips)) == 3
    overlapping = ClipDataset(shards, length=10, stride=1)
    assert len(overlapping) == 17 and torch.equal(overlapping[-1]["frames"], clips[2]["frames"])
    for options, message in [({"split": "valid"}, "val"), ({"length": 26}, "26"), ({"stride": 0}, "stride")]:
        with pytest.raises(UserError, match=message):
            ClipDataset(shards, **options)


@pytest.mark.slow
def test_version_option_prints_the_package_version():
    assert run_framecast("--version") == f"framecast {version('framecast')}\n"


def test_run_recipe_rejects_invalid_arguments_before_it_writes_anything(shards, tmp_path):
    for options, message in [
        ({"overrides": {"train": {"workerz": 2}}}, "Did you mean workers"),
        ({"overrides": "seed=3"}, "must be a dict"),
        ({"overrides": {"data.size": 16}, "data": shards}, "no effect"),
        ({"data": tmp_path / "nothing"}, "nothing"),
    ]:
        with pytest.raises(UserError, match=message):
            run_recipe("smoke", tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


NOTEBOOK = """
import os, signal, sys, torch
from framecast.core.events import Metrics
from framecast.evaluate import evaluate_model
from framecast.pipeline import run_recipe

class Gain(torch.nn.Module):
    def __init__(self, frame):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(()))

    def forward(self, context, times, target_times):
        return self.gain * context[:, [-1] * target_times.shape[1]]

def interrupt(event):
    if isinstance(event, Metrics):
        raise KeyboardInterrupt

def get_process_state():
    env = {name: value for name, value in os.environ.items() if name.startswith(("RAY", "MLFLOW", "GLOO", "HOME"))}
    return env, [*map(signal.getsignal, (signal.SIGINT, signal.SIGTERM))], sys.stdout, sys.excepthook, sys.path[:]

before = get_process_state()
overrides = {"model.family": Gain, "train": {"workers": 1, "checkpoint_every": 10**6, "masks": ["predict-5-5"]}}
overrides |= {"train.stages.deterministic.steps": 10**6, "evaluate.tasks": ["predict-5-5"]}
try:
    run_recipe("smoke", "run", overrides, data="shards", report=interrupt)
except KeyboardInterrupt:
    print(evaluate_model("run", "shards", "predict-5-5", out="scores", trust_code=True)["model"]["description"])
assert get_process_state() == before
"""


@pytest.mark.slow
def test_a_notebook_trains_a_custom_class_interrupts_it_and_scores_the_checkpoint(shards, tmp_path):
    options = {"cwd": tmp_path, "env": get_user_environment(), "capture_output": True, "text": True, "timeout": 600}
    process = subprocess.run([sys.executable, "-"], input=NOTEBOOK, **options)
    assert process.returncode == 0 and not process.stderr, process.stderr
    assert re.fullmatch(r"__main__:Gain for 32x32 grey.* unfinished, at step \d+ of that stage\n", process.stdout)
    [parent] = MlflowClient(f"sqlite:///{tmp_path}/run/mlflow.db").search_runs(["1"], "attributes.run_name = 'run'")
    assert parent.data.params["model.family"] == "__main__:Gain"
    assert {"curves/loss", "test/predict-5-5/model/psnr/mean"} <= parent.data.metrics.keys()
