"""A channel that is constant in the context stays exact, from `predict_video` and from `Model.predict`."""

import numpy as np
import pytest
from framecast.models import load
from framecast.models.shipped import DEFAULT
from framecast.predict import predict_video
from helpers import generate_pan

CONSTANT_VALUES = [np.float32(0), np.float32(-31.5), np.uint8(17)]


@pytest.fixture(scope="module")
def model():
    return load(DEFAULT)


def predict_array(directory, frames, **options):
    np.save(directory / "in.npy", frames)
    predict_video(directory / "in.npy", directory / "out.npy", precision="float32", **options)
    return np.load(directory / "out.npy")


@pytest.mark.parametrize("options", [{"future": 2}, {"past": 1}, {"rate": 2}])
@pytest.mark.parametrize("value", CONSTANT_VALUES)
def test_constant_input_stays_constant(tmp_path, value, options):
    output = predict_array(tmp_path, np.full((4, 32, 32), value), **options)
    assert output.dtype == value.dtype and len(output) > 4 and (output == value).all()


def test_a_constant_channel_is_exact_beside_a_moving_one(tmp_path):
    moving = generate_pan(4, 32, 32, 1).astype(np.float32)
    output = predict_array(tmp_path, np.concatenate([moving, 0 * moving, moving[[0] * 4]], 3), future=1)
    assert not output[4, ..., 1].any() and np.array_equal(output[4, ..., 2], moving[0, ..., 0])
    assert not np.array_equal(output[4, ..., 0], output[3, ..., 0])


@pytest.mark.parametrize("value", CONSTANT_VALUES)
def test_model_predict_keeps_constant_input_constant(model, value):
    output = model.predict(np.full((4, 32, 32, 3), value), range(4), [-1, 1.5, 5], samples=2)
    expected = value / np.float32(255) if value.dtype == np.uint8 else value
    assert output.shape == (2, 3, 32, 32, 3) and (output == expected).all()


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_model_predict_equals_predict_video_with_constant_channels(model, tmp_path, dtype):
    moving = generate_pan(4, 32, 32, 1).astype(dtype)
    frames = np.concatenate([moving, 0 * moving, moving[[0] * 4]], 3)
    output = model.predict(frames, range(4), [4])[0]
    expected = predict_array(tmp_path, frames, future=1)[4:]
    assert np.array_equal(np.rint(255 * output) if dtype == np.uint8 else output, expected)
