"""Predicting measured values."""

from dataclasses import replace

import numpy as np
import pytest
from footage import write_image
from framecast.core.errors import UserError
from framecast.models import load
from framecast.predict import predict_video
from helpers import generate_noise, generate_pan, save_model
from measured_frames import generate_rain


@pytest.mark.parametrize(
    "frames", [generate_rain()[..., 0], generate_rain(channels=4).transpose(0, 3, 1, 2), generate_noise(12, 4, 32, 48)]
)
def test_the_shipped_model_keeps_an_arrays_dtype_and_axes(tmp_path, frames):
    np.save(tmp_path / "in.npy", frames[::2])
    predict_video(tmp_path / "in.npy", tmp_path / "out.npy", rate=2)
    output = np.load(tmp_path / "out.npy")
    assert (output.dtype, output.shape) == (frames.dtype, frames.shape)
    assert np.array_equal(output[::2], frames[::2], equal_nan=True) and np.array_equal(
        np.isnan(output), np.isnan(frames)
    )
    if frames.dtype != np.uint8:
        errors = [np.nanmean(np.abs(first - frames[1:-1:2])) for first in (output[1:-1:2], frames[:-2:2])]
        assert errors[0] < errors[1] / 2


def test_dim_16_bit_images_keep_their_levels(tmp_path):
    frames = generate_pan(7, 32, 48, 1).astype(np.uint16)
    for number, frame in enumerate(frames[::2]):
        write_image(tmp_path / f"in/{number}.png", frame)
    predict_video(tmp_path / "in", tmp_path / "out.npy", rate=2)
    output = np.load(tmp_path / "out.npy")
    assert output.dtype == np.uint16 and np.abs(output[:7] - frames[..., 0].astype(int)).mean() < 3


def test_an_array_of_clips_keeps_its_axes(tmp_path):
    frames = generate_pan(7, 32, 48, 1).astype(np.uint16)
    np.save(tmp_path / "clips.npy", clips := np.stack([frames[..., 0] + 100 * n for n in range(5)], 1))
    with pytest.raises(UserError, match=r"5 clips, so --out must be an \.npy"):
        predict_video(tmp_path / "clips.npy", tmp_path / "out.mp4", future=1, axes="TNHW")
    predict_video(tmp_path / "clips.npy", tmp_path / "later.npy", future=1, axes="TNHW")
    extended = np.load(tmp_path / "later.npy")
    assert np.array_equal(extended[:7], clips) and np.allclose(np.diff(extended[7].mean((1, 2))), 100, atol=1)


def test_values_outside_a_models_range_are_not_clamped(tmp_path):
    network = load("shipped:general").network
    network.clip = replace(network.clip, range=((-30, 10),))
    frames = generate_rain(4)
    output = load(save_model(network, tmp_path / "model")).predict(frames, range(4), [1, 1.5])[0]
    assert np.array_equal(output[0], frames[1], equal_nan=True) and np.nanmax(output[1]) > np.nanmax(frames) - 5 > 20
