"""Requests as they reach a model through MLflow's scoring server."""

import json

import mlflow.pyfunc
import numpy as np
import pytest
from framecast.core.errors import UserError
from framecast.core.storage import resolve_location
from framecast.models import load
from framecast.tracking.mlmodel import add_mlmodel
from helpers import build_tiny_network, generate_noise, save_model
from mlflow.pyfunc import scoring_server
from starlette.testclient import TestClient

CONTEXT = generate_noise(5, 32, 32, 1) // 2 + 40  # it does not span [0, 255], so any rescaling changes the result
TIMES = {"times": [0, 1, 2, 3, 4], "target_times": [5]}


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = save_model(build_tiny_network(), tmp_path_factory.mktemp("served") / "model")
    add_mlmodel(resolve_location(str(directory)))
    return directory


@pytest.fixture(scope="module")
def model(model_directory):
    return mlflow.pyfunc.load_model(str(model_directory))


@pytest.fixture(scope="module")
def client(model):
    return TestClient(scoring_server.init(model))


@pytest.mark.parametrize(
    "context", [CONTEXT, CONTEXT / 255, CONTEXT * 1.0], ids=["levels", "fractions", "whole floats"]
)
def test_levels_and_fractions_give_the_same_frames(model_directory, client, context):
    response = client.post("/invocations", json={"inputs": {"context": context.tolist(), **TIMES}})
    expected = load(model_directory).predict(CONTEXT, **TIMES)
    np.testing.assert_allclose(response.json()["predictions"], expected, atol=1e-5)


def test_the_serving_example_is_accepted(model_directory, client):
    example = json.loads((model_directory / "serving_input_example.json").read_bytes())
    assert np.shape(client.post("/invocations", json=example).json()["predictions"]) == (1, 5, 32, 32, 1)


@pytest.mark.parametrize(
    ("context", "message"),
    [
        (CONTEXT[:4].tolist(), "There are 4 context frames but 5 times"),
        (CONTEXT[:, :16].tolist(), "context must be an array of numbers [T,32,32,1]"),
        ((CONTEXT / 127.5 - 1).tolist(), "floats in [0, 1], got float64 in [-0.68"),
        ((CONTEXT % 2).tolist(), "only 0 and 1, which is ambiguous"),
        ([[1], [2, 3]], "in rows of equal length"),
    ],
)
def test_the_caller_receives_the_error_message(client, context, message):
    response = client.post("/invocations", json={"inputs": {"context": context, **TIMES}})
    assert response.status_code == 400 and message in response.json()["message"]


def test_a_python_caller_receives_a_user_error(model):
    with pytest.raises(UserError, match="4 context frames but 5 times"):
        model.predict({"context": CONTEXT[:4], "times": np.arange(5.0), "target_times": np.array([5.0])})
