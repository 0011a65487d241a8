"""16-bit, float and many-channel frames, from their files into shards."""

from functools import partial

import numpy as np
import pytest
from footage import run_preprocess, write_image
from framecast.core.clips import Clips, Position
from framecast.core.errors import UserError
from helpers import generate_noise

pytestmark = pytest.mark.slow
ALL_TRAIN = {"size": "native", "val_fraction": 0, "test_fraction": 0}


@pytest.fixture
def store(cluster, directory, tmp_path):
    return partial(run_preprocess, "videos", directory, tmp_path / "out", **ALL_TRAIN)


def generate_field(*shape, low=-30, high=60, seed=0):
    return np.random.default_rng(seed).uniform(low, high, shape).astype(np.float32)


def test_every_level_of_16_bits_is_kept(directory, store):
    values_12_bit, values_8_bit = (
        generate_field(4, 130, 140, 1, low=0, high=4095).astype(np.uint16),
        generate_noise(4, 130, 140, 1).astype(np.uint16),
    )
    for number in range(4):
        write_image(directory / f"deep/{number}.png", values_12_bit[number])
        write_image(directory / f"dim/{number}.tif", values_8_bit[number])
    stored = store(jpeg_quality=50)
    assert np.array_equal(stored.frames("deep"), values_12_bit) and np.array_equal(stored.frames("dim"), values_8_bit)
    assert stored.manifest.range == ((0, values_12_bit.max()),)


@pytest.mark.parametrize(("dtype", "channels"), [("float32", 1), ("float64", 2), ("int16", 16), ("uint8", 4)])
def test_large_frames_of_any_dtype_round_trip_exactly(directory, store, dtype, channels):
    frames = np.random.default_rng(0).uniform(-99 * (dtype != "uint8"), 99, (3, 130, 140, channels)).astype(dtype)
    np.save(directory / "a.npy", frames)
    stored = store()
    actual = Clips(stored.directory, "train").read(Position(0, 0), 3).frames_THWC
    assert actual.dtype == dtype and np.array_equal(actual, frames) and np.array_equal(stored.frames("a.npy"), frames)


def test_sources_share_the_range_of_the_training_split(directory, store):
    drizzle, storm = generate_field(100, 16, 16, low=0, high=0.9), generate_field(100, 16, 16, low=0, high=60, seed=1)
    storm[0, 0, 0], storm[-1] = 60, 75
    np.save(directory / "drizzle.npy", drizzle)
    np.save(directory / "storm.npy", storm)
    np.save(directory / "film.npy", generate_noise(9, 16, 16, 3))
    stored = store(test_fraction=0.2, split_by="time")
    assert stored.manifest.range[0][1] == 60 and np.array_equal(stored.frames("drizzle.npy")[:50, ..., 0], drizzle[:50])
    assert "8-bit RGB, and most are float grey" in stored.skipped["film.npy"]


def test_dissimilar_channels_get_separate_ranges_unless_range_is_set(directory, store, tmp_path):
    np.save(
        directory / "a.npy",
        np.stack([generate_field(3, 8, 8, low=0, high=1), generate_field(3, 8, 8, low=250, high=300)], 3),
    )
    assert np.allclose(store().manifest.range, [(0, 1), (250, 300)], atol=1)
    assert run_preprocess("videos", directory, tmp_path / "given", range=[0, 400]).manifest.range == ((0, 400),)
    with pytest.raises(UserError, match="one for each of the 2 channels"):
        run_preprocess("videos", directory, tmp_path / "wrong", range=[[0, 1]] * 3)


def test_nodata_pixels_are_kept_and_an_empty_scan_is_a_gap(directory, store):
    frames = generate_field(9, 16, 16)
    frames[:, :4, :4] = frames[4] = np.nan
    np.save(directory / "a.npy", frames)
    stored = store()
    assert np.array_equal(stored.frames("a.npy")[..., 0], np.delete(frames, 4, 0), equal_nan=True)
    assert stored.list_segments("a.npy") == [("train", 0, 4), ("train", 5, 4)] and "no data" in stored.damaged["a.npy"]
    assert stored.manifest.range == ((np.nanmin(frames), np.nanmax(frames)),)
