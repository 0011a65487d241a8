"""warp's motion sampler."""

import numpy as np
import pytest
import torch
from framecast.core.errors import UserError
from framecast.models.model import Model
from framecast.models.warp.sampler import stack_context
from framecast.pipeline.recipes.recipe import load_recipe
from helpers import build_tiny_warp, generate_pan
from hypothesis import given
from hypothesis import strategies as st

TIMES = [0, 1, 5, 6]
CONTEXT = generate_pan(7, 32, 32, 3)[TIMES]


@pytest.fixture(scope="module")
def network():
    network = build_tiny_warp()
    for layer in network.sampler.decoder.local_noise, network.sampler.decoder.head:
        layer.weight.data *= 30  # so that the noise moves the frames by whole pixels
    return network


@given(
    st.sets(st.integers(-20, 20), min_size=1, max_size=10).map(sorted),
    st.lists(st.integers(-25, 25).map(lambda integer: integer + 0.25), min_size=1, max_size=3),
    st.integers(2, 4),
)
def test_stack_holds_the_nearest_frames_of_the_targets_own_clip_in_order(times, target_times, side_frames):
    times_BT = torch.tensor([times] * 2).float()
    gray_BTHW = (times_BT + torch.tensor([[0], [100]]))[..., None, None]  # a pixel identifies its frame and its clip
    stack = stack_context(gray_BTHW, times_BT, torch.tensor([target_times] * 2), side_frames)
    for row, target_time in enumerate(target_times * 2):
        before = [time for time in reversed(times) if time < target_time]
        after, direction = [time for time in times if time > target_time], 1 if before else -1
        if before and after:
            before, after = before[:side_frames], after[:side_frames]
        else:
            before, after = (before or after)[: 2 * side_frames], []
        slots = [*before, *[None] * (2 * side_frames - len(before)), *after, *[None] * (side_frames - len(after))]
        expected_offsets = [0 if time is None else direction * (time - target_time) for time in slots]
        expected_pixels = [100 * (row // len(target_times)) + (before[0] if time is None else time) for time in slots]
        assert stack.offset_NS[row].tolist() == expected_offsets
        assert stack.gray_NSHW[row].flatten().tolist() == expected_pixels


@pytest.mark.parametrize("target_times", [[2, 3.5, 4], [7, 8, 9.5], [-3, -2, -0.5]])
def test_sample_of_a_target_does_not_depend_on_the_windows_other_targets(network, target_times):
    model = Model(network, "cpu")
    together = model.predict(CONTEXT, TIMES, target_times, samples=2, seed=1)
    alone = model.predict(CONTEXT, TIMES, target_times[1:2], samples=2, seed=1)
    np.testing.assert_allclose(alone, together[:, 1:2], atol=1e-3)


@pytest.mark.parametrize("index", range(4))
def test_sample_of_a_target_does_not_depend_on_the_other_windows(network, index):
    model, target_times = Model(network, "cpu"), [-1, 0.5, 3, 7]
    together = model.predict(CONTEXT, TIMES, target_times, seed=1)
    alone = model.predict(CONTEXT, TIMES, [target_times[index]], seed=1)
    np.testing.assert_allclose(alone[:, 0], together[:, index], atol=1e-3)


def test_samples_differ_at_every_target(network):
    samples = Model(network, "cpu").predict(CONTEXT, TIMES, [-1, 3, 7], samples=3)
    assert (np.abs(np.diff(samples, axis=0)).max((2, 3, 4)) > 0.02).all()


def test_sample_depends_on_its_seed_and_not_on_the_batch_size(network):
    def predict_samples(batch_size, **options):
        model = Model(network, "cpu")
        model.batch_size = batch_size
        return model.predict(CONTEXT, TIMES, [3, 12], **options)  # time 12 takes two windows

    expected = predict_samples(3, samples=3, seed=1)
    np.testing.assert_allclose(predict_samples(1, samples=2, seed=1), expected[:2], atol=1e-3)
    assert np.abs(predict_samples(1, seed=2) - expected[0]).max() > 0.02


def test_temperature_zero_ignores_the_seed(network):
    model = Model(network, "cpu")
    assert np.array_equal(*(model.predict(CONTEXT, TIMES, [3, 7], seed=seed, temperature=0) for seed in (1, 2)))


def test_stochastic_stage_requires_a_sampler():
    with pytest.raises(UserError, match=r"stochastic\.steps > 0 requires model\.sampler_depth > 0"):
        load_recipe("demo-warp", ["model.sampler_depth=0"])
