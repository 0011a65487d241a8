"""Training and loading a custom network from a directory that is not on the import path."""

import json
import pickle
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from framecast.core.errors import UserError
from framecast.core.events import Metrics, Saving
from framecast.core.storage import resolve_location
from framecast.evaluate import evaluate_model
from framecast.models import load
from framecast.pipeline.run import Run, load_run_recipe
from framecast.train.loop import train
from helpers import ROOT, generate_pan, get_user_environment, read_images, run_predict, save_images, write_segments

pytestmark = pytest.mark.usefixtures("process_group")
FRAMES = generate_pan(20, 32, 48, 3)
LAYERS = """
from torch import nn

def build_convolution(inputs, outputs):
    return nn.Conv2d(inputs, outputs, 3, padding=1)
"""
NETS = """
from torch import nn
from . import layers

class Net(nn.Module):
    def __init__(self, frame, width=4, norm=False):
        super().__init__()
        self.first, self.last = layers.build_convolution(frame[2], width), layers.build_convolution(width, frame[2])
        self.norm = nn.BatchNorm2d(width) if norm else nn.Identity()
        self.tied, self.unused = self.first, nn.Linear(1, 1)

    def forward(self, context, times, target_times):
        change = self.last(self.norm(self.first(context[:, -1])))
        return context[:, -1:] + change[:, None] * (target_times - times[:, -1:])[..., None, None, None]

class CustomLoss(Net):
    def loss(self, predicted, true):
        error = (predicted - true).abs().mean()
        return {"loss": 2 * error, "l1": error}

class WrongShape(Net):
    def forward(self, context, times, target_times):
        return context

class Raising(Net):
    def forward(self, context, times, target_times):
        return 1 / 0

class Unreduced(Net):
    def loss(self, predicted, true):
        return predicted - true

class Lazy(Net):
    def __init__(self, frame):
        super().__init__(frame)
        self.last = nn.LazyConv2d(3, 1)

class Weightless(nn.Module):
    def __init__(self, frame):
        super().__init__()

    def forward(self, context, context_times, target_times):
        return context
"""


def unload_package():
    for name in [name for name in sys.modules if name.split(".")[0] == "custom_package"]:
        del sys.modules[name]


@pytest.fixture
def build_run(tmp_path, monkeypatch):
    (tmp_path / "custom_package").mkdir()
    (tmp_path / "custom_package/layers.py").write_text(LAYERS)
    (tmp_path / "custom_package/nets.py").write_text(NETS)
    monkeypatch.chdir(tmp_path)
    shards = write_segments(tmp_path / "shards", [FRAMES, FRAMES[::-1, :, ::-1].copy()])
    base_overrides = ["train.masks=predict-2-1", "evaluate.tasks=predict-2-1", "train.precision=float32"]
    base_overrides += ["train.stages.deterministic={steps: 4, batch_size: 4, warmup_steps: 0, learning_rate: 0.01}"]

    def build(name, *overrides, out="run"):
        directory = resolve_location(str(tmp_path / out))
        recipe = load_run_recipe(
            "smoke", [f"model.family=custom_package.nets:{name}", *base_overrides, *overrides], directory, shards
        )
        return Run("custom_package", recipe, directory, shards)

    yield build
    unload_package()


def train_in_process(run, interrupt_step=None):
    events = []

    def report(event):
        if isinstance(event, Saving) and event.step == interrupt_step:
            raise KeyboardInterrupt
        events.append(event)

    train(run.job, torch.device("cpu"), report)
    return [event.values for event in events if isinstance(event, Metrics) and "train/loss" in event.values]


@pytest.mark.slow
def test_training_uses_the_custom_options_and_loss(build_run):
    run = build_run("CustomLoss", "model.options.width=6", "train.stages.deterministic.steps=80", "train.flips=none")
    logged = train_in_process(run)
    assert all(values["train/loss"] == pytest.approx(2 * values["train/l1"]) for values in logged)
    assert load(run.directory, trust_code=True).network.module.first.out_channels == 6
    results = evaluate_model(run.directory, run.job.shards, "predict-2-1", trust_code=True)
    scores = results["tasks"]["predict-2-1"]
    assert scores["model"]["psnr"]["mean"] > scores["nearest"]["psnr"]["mean"] + 1


@pytest.mark.parametrize("optimiser", ["adamw", "muon"])
def test_training_resumes_exactly_with_tied_unused_and_batch_norm_weights(build_run, optimiser):
    options = ["model.options.norm=true", "train.checkpoint_every=2"]
    options.append(f"train.stages.deterministic.optimiser={optimiser}")
    train_in_process(uninterrupted := build_run("Net", *options, out="uninterrupted"))
    with pytest.raises(KeyboardInterrupt):
        train_in_process(resumed := build_run("Net", *options), interrupt_step=4)
    assert len(train_in_process(resumed)) == 1
    assert len({(run.directory / "model/model.safetensors").read_bytes() for run in (uninterrupted, resumed)}) == 1


def test_memory_options_and_tiny_fine_tuning_step_preserve_the_weights(build_run):
    low_memory = ["train.zero_stage=2", "train.accumulate=2", "train.activation_checkpointing=true"]
    tuned = ["train.start_from=default@best", "train.stages.deterministic.learning_rate=1e-6"]
    weights = []
    for name, options in {"default": [], "low-memory": low_memory, "tuned": tuned}.items():
        (run := build_run("Net", *options, out=name)).copy_start_model()
        train_in_process(run)
        weights.append(load(name, trust_code=True).network.state_dict())
        torch.testing.assert_close(weights[-1], weights[0], atol=1e-4, rtol=0)


def test_saved_model_imports_nothing_without_trust_code(build_run, tmp_path):
    train_in_process(run := build_run("Net"))
    unload_package()
    video = save_images(tmp_path / "video", FRAMES[:2])
    for model in ("run", "run/model", "run@best"):
        for entry_point in (
            load,
            lambda model: evaluate_model(model, run.job.shards, "predict-2-1"),
            lambda model: run_predict(model, video, tmp_path / "refused", future=1),
        ):
            with pytest.raises(UserError, match=r"needs the class custom_package\.nets:Net.*--trust-code"):
                entry_point(model)
    with pytest.raises(UserError, match=r"custom_package\.nets:Net"):
        Run("other", load_run_recipe("smoke", ["train.start_from=run"], out := resolve_location("other"), None), out)
    assert "custom_package" not in sys.modules


def test_trusted_model_predicts_the_same_frame_in_python_and_in_a_video(build_run, tmp_path):
    train_in_process(build_run("Net"))
    unload_package()
    video = save_images(tmp_path / "video", FRAMES[:2])
    predicted = load("run", trust_code=True).predict(FRAMES[:2], [0, 1], [2])[0]
    written = read_images(run_predict("run", video, tmp_path / "out", future=1, trust_code=True))
    assert np.abs(written[-1] - predicted[0] * 255).max() <= 0.501


def test_edited_class_is_detected_on_loading_and_on_resuming(build_run, tmp_path):
    train_in_process(run := build_run("Net"))
    unload_package()
    (tmp_path / "custom_package/nets.py").write_text(NETS.replace("width=4", "width=16"))
    with pytest.raises(UserError, match="Has the class changed"):
        load("run", trust_code=True)
    with pytest.raises(UserError, match="Has the class changed"):
        train(replace(run.job, code=None), torch.device("cpu"), len)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["Nett"], "Cannot import custom_package.nets:Nett .* no attribute 'Nett'"),
        (["layers"], "not a subclass of torch.nn.Module"),
        (["Net", "model.options.depth=2"], "unexpected keyword argument 'depth'"),
        (["Net", "model.options.width=wide"], r"Cannot build custom_package.nets:Net: .*layers.py, line 5"),
        (["Net", "model.width=2"], "Unknown key model.width"),
        (["WrongShape"], r"here \[4, 1, 3, 32, 48\], got \[4, 2, 3, 32, 48\]"),
        (["Raising"], r"ZeroDivisionError.*nets.py, line \d+"),
        (["Unreduced"], "must return a scalar tensor"),
        (["Lazy"], "has lazy layers"),
        (["Weightless"], "no weights to train"),
    ],
)
def test_error_in_the_class_is_reported_as_a_user_error(build_run, arguments, message):
    with pytest.raises(UserError, match=message):
        train_in_process(build_run(*arguments))


@pytest.mark.slow
def test_class_is_unpickled_by_a_process_that_cannot_import_it(build_run):
    script = "import pickle, sys; net = pickle.load(sys.stdin.buffer).module_class((8, 8, 3), width=5); "
    script += "print(net.first.out_channels, 'custom_package' in sys.modules)"
    pickled = pickle.dumps(build_run("Net").job.code)
    process = subprocess.run([sys.executable, "-c", script], input=pickled, cwd="/", capture_output=True, check=True)
    assert process.stdout.split() == [b"5", b"False"]


@pytest.mark.slow
def test_the_example_trains_twice_and_prints_a_latex_table(tmp_path):
    recipe = shutil.copytree(ROOT / "examples", tmp_path / "elsewhere") / "own_model.yaml"
    text = re.sub(r"(steps|_sequences): \d+", r"\1: 4", recipe.read_text())
    recipe.write_text(text.replace("workers: 2", "workers: 1") + "  workers: 1\n")  # two_nodes.py runs it on two
    command = [sys.executable, "elsewhere/own_model.py", "out"]
    process = subprocess.run(
        command, cwd=tmp_path, env=get_user_environment(), capture_output=True, text=True, timeout=900
    )
    assert process.returncode == 0 and not process.stderr, process.stdout + process.stderr
    assert process.stdout.startswith("%") and process.stdout.endswith("\\end{tabular}\n")
    rows = {cells[1]: cells[2:] for line in process.stdout.splitlines() if len(cells := line.split(" & ")) == 6}
    assert {"shipped:digits-npvp", "nearest", "black", "flow"} < rows.keys()
    assert rows["ConvPredictor, lr 0.001"] != rows["ConvPredictor, lr 0.003"]
    for rate in (0.001, 0.003):
        run = tmp_path / f"out/lr-{rate}"
        mse = json.loads((run / "results.json").read_text())["tasks"]["predict-5-5"]["model"]["mse"]
        assert f"{mse['mean']:.2f}" in rows[f"ConvPredictor, lr {rate}"][0]
        assert (run / "shards").exists() == (rate == 0.001)
