"""The arguments of `Model.predict`: times, samples, seeds and precision."""

import numpy as np
import pytest
from framecast.core.errors import UserError
from framecast.models.model import Model
from helpers import build_tiny_network, generate_noise

CONTEXT, TIMES = generate_noise(4, 32, 32, 1), [0, 1, 5, 6]


@pytest.fixture(scope="module")
def model():
    return Model(build_tiny_network(), "cpu")


def test_times_may_be_fractional_unsorted_and_offset(model):
    frames = model.predict(CONTEXT, TIMES, [2, 2.5, 3], samples=2)
    assert frames.shape == (2, 3, 32, 32, 1) and frames.dtype == np.float32 and 0 <= frames.min() < frames.max() <= 1
    assert not np.allclose(frames[:, 0], frames[:, 1], atol=1e-4)
    for start in (-40.25, 1e9):
        shifted = model.predict(CONTEXT[::-1], np.add(TIMES[::-1], start), np.add([3, 2, 2.5], start), samples=2)
        assert np.array_equal(shifted[:, [1, 2, 0]], frames)


def test_target_at_a_context_time_returns_the_context_frame(model):
    frames = model.predict(CONTEXT, TIMES, [5, 3, 3], samples=2)
    assert np.allclose(frames[:, 0], CONTEXT[2] / 255) and np.array_equal(frames[:, 1], frames[:, 2])


@pytest.mark.parametrize("targets", [[2, 3], range(7, 30), range(-20, 0), [*np.arange(0.05, 6, 0.1), 40]])
def test_samples_depend_on_the_seed_but_not_on_the_sample_count(model, targets):
    three_samples = model.predict(CONTEXT, TIMES, targets, samples=3, seed=1)
    assert np.allclose(model.predict(CONTEXT, TIMES, targets, samples=2, seed=1), three_samples[:2], atol=1e-4)
    assert not np.allclose(three_samples[0], three_samples[1], atol=1e-3)
    assert not np.allclose(model.predict(CONTEXT, TIMES, targets, seed=2)[0], three_samples[0], atol=1e-3)


def test_short_rollout_is_a_prefix_of_a_long_one(model):
    long = model.predict(CONTEXT, range(4), range(4, 30))
    assert np.array_equal(long[:, :6], model.predict(CONTEXT, range(4), range(4, 10)))


def test_temperature_zero_uses_the_prior_mean(model):
    samples = model.predict(CONTEXT, TIMES, [3], samples=2, seed=5, temperature=0)
    assert np.array_equal(samples[0], samples[1])
    assert np.array_equal(
        samples[:1], Model(build_tiny_network(stage="deterministic"), "cpu").predict(CONTEXT, TIMES, [3])
    )


def test_bfloat16_is_near_float32(model):
    expected = model.predict(CONTEXT, TIMES, [3])
    actual = Model(build_tiny_network(), "cpu", "bfloat16").predict(CONTEXT, TIMES, [3])
    assert actual.dtype == np.float32 and 0 < np.abs(actual - expected).mean() < 0.02


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"context": CONTEXT.astype(str)}, "array of numbers"),
        ({"context": generate_noise(4, 64, 64, 1)}, r"\[T,32,32,1\]"),
        ({"times": [0, 1, 2]}, "4 context frames but 3 times"),
        ({"times": [0, 1, 1, 2]}, "same time"),
        ({"target_times": []}, "target_times"),
        ({"target_times": [float("nan")]}, "finite"),
        ({"target_times": [1e12]}, "limit"),
        ({"samples": 0}, "samples"),
        ({"samples": 10**9}, "limit"),
        ({"seed": -1}, "seed"),
        ({"temperature": -1}, "temperature"),
    ],
)
def test_invalid_request_is_rejected(model, arguments, message):
    with pytest.raises(UserError, match=message):
        model.predict(**{"context": CONTEXT, "times": TIMES, "target_times": [3]} | arguments)
