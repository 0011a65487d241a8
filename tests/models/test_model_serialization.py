"""Saving and loading a model directory."""

import json
import subprocess
import sys

import numpy as np
import pytest
from framecast.core.errors import UserError
from framecast.models import load
from framecast.models.model import Model
from helpers import ROOT, build_tiny_network, generate_noise, save_model

CONTEXT, TIMES = generate_noise(4, 32, 32, 1), [0, 1, 5, 6]


@pytest.fixture(scope="module")
def model():
    return Model(build_tiny_network(), "cpu")


@pytest.fixture
def directory(model, tmp_path):
    return save_model(model.network, tmp_path / "model")


def test_saved_model_predicts_the_same_frames(model, directory):
    assert np.array_equal(load(directory, "cpu").predict(CONTEXT, TIMES, [3]), model.predict(CONTEXT, TIMES, [3]))


@pytest.mark.slow
def test_saved_model_predicts_without_the_training_libraries(directory):
    blocked_modules = [
        "ray",
        "deepspeed",
        "mlflow",
        "pydantic",
        "fsspec",
        "upath",
        "yaml",
        "cv2",
        "PIL",
        "rich",
        "scipy",
        "av",
    ]
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({blocked_modules}));"
        "import numpy; from framecast.models import load;"
        "load(sys.argv[1]).predict(numpy.zeros((1, 32, 32, 1), 'uint8'), [0], [1])"
    )
    subprocess.run([sys.executable, "-c", script, directory], check=True)


def test_run_directory_loads_as_its_model(model, directory):
    assert load(directory.parent).spec == model.spec


def test_directory_without_a_model_is_rejected():
    with pytest.raises(UserError, match="is not a model directory or a run directory"):
        load(ROOT / "docs")


def test_truncated_weights_are_rejected(directory):
    (directory / "model.safetensors").write_bytes((directory / "model.safetensors").read_bytes()[:-9])
    with pytest.raises(UserError, match="damaged"):
        load(directory)


def test_newer_format_version_is_rejected(directory):
    (directory / "config.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(UserError, match="format version 99"):
        load(directory)
