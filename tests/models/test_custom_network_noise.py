"""A custom network that draws noise gives samples that differ, and that follow from the seed."""

import random

import numpy as np
import pytest
import torch
from framecast.core.errors import UserError
from framecast.core.frames import FrameShape
from framecast.evaluate import evaluate_model
from framecast.models.families import CUSTOM, build_network
from framecast.models.model import Model
from framecast.models.spec import ClipSpec
from helpers import generate_noise, save_model, write_segments

FRAMES = generate_noise(4, 16, 16, 1)
REQUEST = (FRAMES[:2], [0, 1], [2, 3])
SOURCES = {
    "torch": lambda: torch.rand(()),
    "numpy": lambda: np.random.random(),
    "python": lambda: random.random(),
    "private": np.random.default_rng(0).random,
    "none": lambda: 0.5,
}


class NoisyModule(torch.nn.Module):
    def __init__(self, frame, source):
        super().__init__()
        self.gain, self.dropout, self.source = torch.nn.Parameter(torch.tensor(0.5)), torch.nn.Dropout(), source

    def forward(self, context, times, target_times):
        assert context.shape[1] == 2
        return (self.dropout(context) + SOURCES[self.source]()) * self.gain


def build_model(source, context_length=2):
    settings = CUSTOM.settings(family=f"{__name__}:NoisyModule", options={"source": source})
    return Model(build_network(settings, ClipSpec(FrameShape(16, 16, 1), 4, context_length)), "cpu")


@pytest.mark.parametrize("source", ["torch", "numpy", "python", "private"])
def test_samples_differ(source):
    assert len({sample.tobytes() for sample in build_model(source).predict(*REQUEST, samples=3)}) == 3


@pytest.mark.parametrize("source", ["torch", "numpy", "python"])
def test_a_sample_depends_only_on_the_seed_and_its_index(source):
    model = build_model(source)
    samples = model.predict(*REQUEST, samples=3, seed=5)
    model.batch_size = 1
    assert np.array_equal(model.predict(*REQUEST, samples=2, seed=5), samples[:2])
    assert not np.array_equal(model.predict(*REQUEST, samples=3, seed=6), samples)


@pytest.mark.parametrize("source", ["torch", "numpy", "python"])
def test_the_callers_generators_are_restored(source):
    model, draws = build_model(source), []
    for predicts in (False, True):
        torch.manual_seed(1), np.random.seed(1), random.seed(1)
        if predicts:
            model.predict(*REQUEST)
        draws.append(SOURCES[source]())
    assert draws[0] == draws[1]


def test_dropout_that_acts_only_in_training_is_not_noise():
    network = build_model("none").network.train()
    assert not network.stochastic and network.training


def test_a_network_that_rejects_the_probe_counts_as_stochastic():
    assert build_model("none", context_length=3).stochastic


def test_temperature_that_would_be_ignored_is_rejected():
    with pytest.raises(UserError, match=r"temperature must be 1 for .*NoisyModule, got 0"):
        build_model("torch").predict(*REQUEST, temperature=0)


def test_evaluation_scores_distinct_samples_reproducibly(tmp_path):
    model, shards = save_model(build_model("torch").network, tmp_path / "model"), write_segments(tmp_path, [FRAMES])
    first, second = (evaluate_model(model, shards, "predict-2-2", trust_code=True)["tasks"] for _ in range(2))
    psnr = first["predict-2-2"]["model"]["psnr"]
    assert first == second and psnr["best"] > psnr["mean"] + 0.1


def predict_noise(context, times, target_times):
    return np.random.random((2, *context.shape))


def test_a_function_is_seeded_too(tmp_path):
    shards = write_segments(tmp_path, [FRAMES])
    first, again, other = (evaluate_model(predict_noise, shards, "predict-2-2", seed=n)["tasks"] for n in (0, 0, 1))
    assert first == again != other
