"""NPVP against the outputs that the authors' code produced."""

import argparse
import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from framecast.models import load
from helpers import run_framecast

pytestmark = pytest.mark.slow  # `import-npvp` runs in a subprocess, on full-size models
PARITY = Path(__file__).parents[1] / "parity"


def build_reference_state(case):
    state = {}
    with (PARITY / f"{case}.tsv").open() as table:
        for row in csv.DictReader(table, delimiter="\t"):
            shape = [int(side) for side in row["shape"].split("x") if side]
            values = np.zeros(shape)
            if row["seed"] != "-":
                values = float(row["mean"]) + float(row["std"]) * np.random.RandomState(
                    int(row["seed"])
                ).standard_normal(shape)
            state[row["key"]] = torch.tensor(values, dtype=torch.float32)
    return state


@pytest.fixture(scope="module", params=["kth-stochastic", "kitti-deterministic"])
def case(request, tmp_path_factory):
    directory, dataset = tmp_path_factory.mktemp("parity"), request.param.split("-")[0]
    checkpoint = directory / "last.ckpt"
    torch.save(
        {"state_dict": build_reference_state(request.param), "hyper_parameters": argparse.Namespace(a=1)}, checkpoint
    )
    run_framecast("import-npvp", checkpoint, "--dataset", dataset, "--out", directory / "model")
    assert "64x64 RGB" in run_framecast(
        "import-npvp", checkpoint, "--dataset", "bair", "--out", directory / "no", status=2
    )
    checkpoint.unlink()
    yield load(directory / "model", device="cpu"), np.load(PARITY / f"{request.param}.npz")
    (directory / "model" / "model.safetensors").unlink()


def assert_close(name, actual, expected):
    error = np.abs(np.asarray(actual) - expected).max()
    print(f"{name}: {error:.1e}")
    assert actual.shape == expected.shape and error < 1e-4, name


def test_prediction_matches_for_shuffled_context(case):
    model, expected = case
    order, step = np.random.default_rng(0).permutation(len(expected["context_times"])), model.clip.frame.height // 32
    context, times = expected["context_frames"][order], expected["context_times"][order]
    frames = model.predict(context, times, expected["target_times"], temperature=0)
    assert_close("predict", frames[0, :, ::step, ::step], expected["target_frames"].clip(0, 1))


@torch.no_grad()
def test_intermediate_activations_match(case):
    model, expected = case
    network, predictor, step = model.network, model.network.predictor, model.clip.frame.height // 32
    times, target_times = (torch.tensor(expected[name])[None] for name in ("context_times", "target_times"))
    features = network.encode(torch.tensor(expected["context_frames"])[None] / 255)
    memory = predictor.encode(features, times)
    prior = predictor.prior(memory.features)
    target_features = predictor.decode(memory, prior.mean, target_times)
    activations = {
        "context_features": features[0],
        "target_encoding": predictor.coordinates(target_times)[0],
        "memory": memory.features[0],
        "event_mean": prior.mean[0, 0],
        "target_features": target_features[0],
    }
    assert network.stochastic == ("event_logvar" in expected)
    if network.stochastic:
        activations["event_logvar"] = prior.log_variance[0, 0]
    for name, actual in activations.items():
        assert_close(name, actual[..., ::32], expected[name])
    assert_close("target_frames", network.decode(target_features)[0, :, ::step, ::step], expected["target_frames"])


class FileCreatingPayload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("content", ["text", "autoencoder", "code"])
def test_invalid_checkpoint_is_rejected_without_running_its_code(tmp_path, content):
    checkpoint = tmp_path / "other.ckpt"
    if content == "text":
        checkpoint.write_text("<html>Not found</html>")
    else:
        state = {"VPTR_Enc.block0.1.weight": torch.zeros(64, 1, 7, 7)}
        torch.save(
            {"state_dict": state, "extra": FileCreatingPayload(tmp_path / "ran") if content == "code" else 0},
            checkpoint,
        )
    assert "other.ckpt" in run_framecast(
        "import-npvp", checkpoint, "--dataset", "kth", "--out", tmp_path / "m", status=2
    )
    assert [path.name for path in tmp_path.iterdir()] == ["other.ckpt"]
