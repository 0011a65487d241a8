"""The decibel transform, and predicting a large measured frame in tiles."""

import numpy as np
import pytest
from framecast.core.decibels import compress_fractions, expand_fractions
from framecast.models import load, measured, tiling
from framecast.models.sampler import Sampler
from helpers import generate_pan
from hypothesis import given
from hypothesis import strategies as st

RAIN = np.maximum(generate_pan(5, 64, 200, 1) / np.float32(8) - 14, 0)
RAIN[..., 100:, :] = 0


@given(st.floats(0, 1), st.floats(1, 1e6))
def test_the_transform_is_invertible_and_keeps_its_ends(fraction, gain):
    levels = compress_fractions(np.array([0, fraction, 1]), gain)
    assert levels[0] == 0 and levels[2] == pytest.approx(1)
    assert expand_fractions(levels, gain) == pytest.approx([0, fraction, 1])


@given(st.integers(1, 16_384))
def test_the_weights_of_the_tiles_add_up_to_one(side):
    total = np.zeros(side, np.float32)
    for window, weights in tiling.list_tiles(side):
        total[window] += weights
        assert len(weights) <= tiling.MAX_UNTILED_SIDE
    assert (total == 1).all()


@pytest.mark.parametrize("minimum", [0, -0.1])
def test_no_rain_stays_exactly_zero_and_the_members_differ(minimum):
    context = RAIN[:4].copy()
    context[0, 0, 0] = minimum
    first, second = load("shipped:radar", "cpu").predict(context, range(4), [4], samples=2)[:, 0]
    assert not first[:, 130:].any() and (first != second).any() and first.min() == 0
    assert np.abs(first - RAIN[4]).mean() < np.abs(RAIN[3] - RAIN[4]).mean()


@pytest.mark.parametrize(("offset", "units", "is_transformed"), [(0, "mm", True), (0, "dBZ", False), (-32, "", False)])
def test_only_linear_values_are_transformed(monkeypatch, offset, units, is_transformed):
    inputs, run = [], Sampler.run
    monkeypatch.setattr(Sampler, "run", lambda *arguments: inputs.append(arguments[2][0]) or run(*arguments))
    load("shipped:radar", "cpu").predict(RAIN[:4] + offset, range(4), [4], units=units)
    expected = np.log1p(RAIN[0] / 0.1) / np.log1p(2000) if is_transformed else RAIN[0] / RAIN[:4].max()
    np.testing.assert_allclose(inputs[0], expected, atol=1e-5)


def test_tiles_give_the_frame_of_one_pass(monkeypatch):
    model, frames = load("shipped:general", "cpu"), RAIN[:4].copy()
    frames[:, :2] = np.nan
    expected = model.predict(frames, range(4), [1.5])
    monkeypatch.setattr(measured, "MAX_UNTILED_SIDE", 100)
    for name, value in {"MAX_UNTILED_SIDE": 100, "_MAX_CORE_SIDE": 67, "_MARGIN": 24}.items():
        monkeypatch.setattr(tiling, name, value)
    actual = model.predict(frames, range(4), [1.5])
    assert not actual[0, 0, 2:, 160:].any() and (actual != expected)[0, 0, 2:].any()
    np.testing.assert_allclose(actual, expected, atol=0.05 * RAIN.max())
