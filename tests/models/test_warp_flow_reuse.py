"""`reuse_flow`, and that frames are independent of one another without it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from framecast.evaluate.metrics import compute_psnr
from framecast.models import load
from framecast.models.model import Model
from framecast.models.warp.flow_reuse import group_targets, rescale_flow_to_time
from framecast.models.warp.synthesis import SynthesisParameters
from framecast.pipeline.cli import app
from helpers import build_tiny_warp, generate_pan, read_images, save_images, save_model
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

TARGET_TIMES = 1 + np.arange(1, 8) / 8


def test_by_default_a_frame_does_not_depend_on_other_targets():
    model, context = Model(build_tiny_warp(recipe="general"), "cpu"), generate_pan(13, 32, 32, 3)[::4]
    separate = np.concatenate([model.predict(context, range(4), [time]) for time in TARGET_TIMES], 1)
    np.testing.assert_allclose(model.predict(context, range(4), TARGET_TIMES), separate, atol=1e-4)
    assert not np.allclose(model.predict(context, range(4), TARGET_TIMES, reuse_flow=True), separate, atol=1e-3)


@pytest.mark.parametrize("reuse_flow", [False, True])
def test_command_reuses_flow_only_with_its_option(reuse_flow, tmp_path):
    model, context = save_model(build_tiny_warp(recipe="general"), tmp_path / "model"), generate_pan(13, 32, 32, 3)[::4]
    arguments = ["predict", model, save_images(tmp_path / "in", context), "--out", tmp_path / "out", "--rate", 8]
    arguments += ["--precision", "float32", "--no-cuts", *["--reuse-flow"] * reuse_flow]
    assert CliRunner().invoke(app, [*map(str, arguments)]).exit_code == 0
    expected = load(model, "cpu").predict(context, range(4), TARGET_TIMES, reuse_flow=reuse_flow)[0]
    assert np.array_equal(read_images(tmp_path / "out")[9:16], np.rint(255 * expected))


def test_model_with_a_sampler_ignores_reuse_flow():
    model, arguments = Model(build_tiny_warp(), "cpu"), (generate_pan(4, 32, 32, 3), range(4), TARGET_TIMES[:3])
    assert np.array_equal(model.predict(*arguments, reuse_flow=True), model.predict(*arguments))


@pytest.mark.parametrize("motion_pixels", [320, 5])
def test_reuse_refines_three_targets_of_seven_and_loses_under_one_decibel(motion_pixels):
    model, frames, refined_counts = load("shipped:general", "cpu"), generate_pan(25, 96, 128, 3), []
    model.network.settings = replace(model.network.settings, motion_pixels=motion_pixels)

    def compute_mean_psnr(**options):
        predicted = torch.from_numpy(model.predict(frames[::8], range(4), TARGET_TIMES, **options)[0])
        return compute_psnr(predicted[:, :, 8:-8], torch.from_numpy(frames[9:16, :, 8:-8]) / 255).mean()

    exact_psnr = compute_mean_psnr()
    model.network.refiners[0].register_forward_hook(lambda _, inputs, __: refined_counts.append(len(inputs[0])))
    assert compute_mean_psnr(reuse_flow=True) > exact_psnr - 1 and sum(refined_counts) == 3


@given(st.sets(st.integers(1, 63), min_size=1).map(sorted), st.sampled_from([0.5, 1, 4]))
def test_groups_stay_near_their_anchor_and_are_stable_under_regrouping(steps, gap):
    context_times, target_times = [0, 1, 1 + gap], [1 + gap * step / 64 for step in steps]
    groups = group_targets(context_times, target_times)
    assert [time for group in groups for time in group] == target_times
    for group in (group for group in groups if len(group) > 1):
        max_distance = min(min(gap, 1) / 8, group[1] - 1, 1 + gap - group[1])
        assert len(group) <= 3 and all(abs(time - group[1]) <= max_distance for time in group)
        assert group_targets(context_times, group) == [group]


def test_rescaled_flow_follows_a_constant_acceleration():
    def build_parameters(time):
        flow_K = torch.tensor([0.0, 4]) - 3 * time - time**2  # from the position 3t + t^2 to those at t = 0 and 1
        mask_K = torch.tensor([0.8 * (1 - time), 0.8 * time, 0.2])
        flow_NK2HW = flow_K.view(1, 2, 1, 1, 1).expand(-1, -1, 2, -1, -1)
        return SynthesisParameters(flow_NK2HW, mask_K.view(1, 3, 1, 1), None, None)

    actual = rescale_flow_to_time(build_parameters(0.25), torch.tensor([[-0.25, 0.75]]), torch.tensor([0.125]))
    torch.testing.assert_close(actual[:2], build_parameters(0.375)[:2])
