"""warp through `Model.predict` and `predict_video`."""

from collections import Counter

import numpy as np
import pytest
import torch
from framecast.core.errors import UserError
from framecast.evaluate.metrics import compute_psnr
from framecast.models.families import build_network
from framecast.models.model import Model
from framecast.models.warp.encoder import FeatureEncoder
from framecast.models.warp.flow_estimator import FlowEstimator
from framecast.pipeline.recipes.recipe import load_recipe
from framecast.predict.video import predict_video
from helpers import TINY_WARP, build_tiny_warp, generate_noise, generate_pan, read_images, save_images, save_model

FRAMES, TIMES = generate_pan(12, 40, 56, 3), [0, 1, 5, 6]


@pytest.fixture(scope="module")
def model():
    return Model(build_tiny_warp(), "cpu")


def compute_mean_psnr(predicted_THWC, true_THWC):
    return compute_psnr(torch.tensor(predicted_THWC).float(), torch.from_numpy(true_THWC) / 255).mean()


@pytest.mark.parametrize("target_times", [[2, 3, 4], [7, 8]])
def test_untrained_model_follows_a_pan(model, target_times):
    untrained = Model(build_network(model.network.settings, model.clip), "cpu")
    predicted = untrained.predict(FRAMES[TIMES], TIMES, target_times)[0]
    repeated = FRAMES[[target_times[0] - 1]] / 255
    assert compute_mean_psnr(predicted, FRAMES[target_times]) > compute_mean_psnr(repeated, FRAMES[target_times]) + 8


@pytest.mark.parametrize(("frame_count", "size"), [(1, (33, 47)), (2, (5, 130)), (4, (1, 1))])
def test_any_frame_size_and_context_length(model, frame_count, size):
    predicted = model.predict(generate_noise(frame_count, *size, 3), TIMES[:frame_count], [-2, 0.3, 7.5], samples=2)
    assert predicted.shape == (2, 3, *size, 3) and np.isfinite(predicted).all()


def test_prediction_depends_only_on_ratios_of_times(model):
    expected = model.predict(FRAMES[TIMES], TIMES, [2, 8])
    assert np.allclose(model.predict(FRAMES[TIMES], np.multiply(TIMES, 1.37), [2.74, 10.96]), expected, atol=1e-3)
    assert not np.allclose(model.predict(FRAMES[TIMES], TIMES, [2.1, 8]), expected, atol=1e-3)


@pytest.mark.parametrize(("target_time", "nearest"), [(-1, slice(0, 4)), (3.5, slice(2, 6)), (9, slice(4, 8))])
def test_network_reads_exactly_the_four_nearest_frames(model, target_time, nearest):
    def sample_target(frames, times):
        arguments = torch.tensor(times).float(), torch.tensor([float(target_time)]), [[0]], 1
        with torch.no_grad():
            return next(model.network.sample([*map(model.network.encode_frame, frames)], *arguments))

    expected = sample_target(FRAMES[:8], range(8))
    assert torch.equal(sample_target(FRAMES[nearest], range(8)[nearest]), expected)
    assert not torch.allclose(sample_target(FRAMES[nearest][1:], range(8)[nearest][1:]), expected, atol=1e-3)


def test_gap_longer_than_the_clip_is_predicted_from_both_ends(model):
    frames, times = generate_pan(24, 32, 32, 3)[[0, 1, 22, 23]], [0, 1, 22, 23]
    within_clip = model.predict(frames, np.divide(times, 4), np.arange(2, 22, 3) / 4, temperature=0)
    assert np.allclose(model.predict(frames, times, range(2, 22, 3), temperature=0), within_clip, atol=1e-4)


def test_stream_encodes_each_frame_and_estimates_each_flow_once(tmp_path):
    directory, calls = save_model(build_tiny_warp(recipe="general"), tmp_path / "model"), Counter()
    with torch.nn.modules.module.register_module_forward_hook(lambda module, *_: calls.update([type(module)])):
        predict_video(save_images(tmp_path / "in", FRAMES[:9]), tmp_path / "out", model=directory, rate=4)
    assert len(read_images(tmp_path / "out")) == 36 and (calls[FeatureEncoder], calls[FlowEstimator]) == (9, 8)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_flow_from_downscaled_frames_warps_the_full_frames(model, precision):
    settings, frames = load_recipe("general", [TINY_WARP, "model.motion_pixels=2"]).model, generate_pan(8, 64, 100, 3)
    untrained = Model(build_network(settings, model.clip), "cpu", precision)
    assert untrained.network.encode_frame(frames[0]).encoded_size == (32, 50)
    predicted, cross_fade = untrained.predict(frames[TIMES], TIMES, [3])[0], frames[[1, 5]].mean(0)[None] / 255
    assert compute_mean_psnr(predicted, frames[3:4]) > compute_mean_psnr(cross_fade, frames[3:4]) + 6


@pytest.mark.parametrize("motion_pixels", [1, 320])
def test_rgb_model_predicts_grayscale_from_grayscale(motion_pixels):
    model = Model(build_tiny_warp(f"model.motion_pixels={motion_pixels}"), "cpu")
    context = FRAMES[TIMES, ..., :1] // 2 + 64
    gray, rgb = (model.predict(frames, TIMES, [0, 3, 8]) for frames in (context, context.repeat(3, 3)))
    is_unclamped = ((rgb > 0) & (rgb < 1)).all(4)
    assert gray.shape == (1, 3, 40, 56, 1) and is_unclamped.mean() > 0.9
    assert np.allclose(gray[is_unclamped, 0], rgb[is_unclamped].mean(1), atol=1e-4)


@pytest.mark.parametrize(("model_channels", "frame_channels"), [(1, 3), (3, 2)])
def test_other_channel_counts_are_rejected(model_channels, frame_channels):
    with pytest.raises(UserError, match=rf"\[T,H,W,{model_channels}\]"):
        Model(build_tiny_warp(channels=model_channels), "cpu").predict(
            generate_noise(2, 9, 9, frame_channels), [0, 1], [2]
        )


SHOTS = FRAMES[:5], FRAMES[5:9, ::-1, ::-1, ::-1]


@pytest.fixture
def predict_shots(model, tmp_path_factory):
    directory = save_model(model.network, tmp_path_factory.mktemp("warp") / "model")

    def predict_frames(*shots, **options):
        video = save_images(tmp_path_factory.mktemp("shots") / "in", np.concatenate(shots))
        predict_video(video, video.with_name("out"), model=directory, temperature=0, precision="float32", **options)
        return read_images(video.with_name("out")).astype(int)

    return predict_frames


def test_interpolation_does_not_cross_a_scene_cut(predict_shots):
    output = predict_shots(*SHOTS, rate=3)
    assert output.shape == (27, 40, 56, 3) and np.array_equal(output[13:15], [SHOTS[0][-1], SHOTS[1][0]])
    assert np.array_equal(predict_shots(SHOTS[0], 255 - SHOTS[1], rate=3)[:14], output[:14])
    assert np.array_equal(predict_shots(255 - SHOTS[0], SHOTS[1], rate=3)[14:], output[14:])


def test_interpolation_crosses_a_scene_cut_if_detection_is_off(predict_shots):
    assert np.abs(predict_shots(*SHOTS, rate=3, cuts=False)[13] - SHOTS[0][-1]).mean() > 5


def test_future_is_predicted_from_the_last_shot_only(model, predict_shots):
    expected = np.rint(255 * model.predict(SHOTS[1][:2], [0, 1], [2, 3], temperature=0)[0])
    assert np.array_equal(predict_shots(SHOTS[0], SHOTS[1][:2], future=2)[-2:], expected)
