"""The batches that the loader reads from shards."""

from functools import partial
from unittest import mock

import cv2
import numpy as np
import pytest
from framecast.core.clips import Clips
from framecast.evaluate.tasks import parse_task
from framecast.train.augmentation import SpatialAugmentation
from framecast.train.loader import Loader
from framecast.train.masks import parse_mask
from helpers import extract_crops, generate_noise, write_segments
from hypothesis import given
from hypothesis import strategies as st


@pytest.mark.parametrize("varied", [False, True])
def test_crops_of_large_frames_read_little_more_than_they_use(tmp_path, monkeypatch, varied):
    clips, sizes = Clips(write_segments(tmp_path, [generate_noise(5, 540, 960, 3)]), "train"), []
    read = clips.files.read
    monkeypatch.setattr(clips.files, "read", lambda spans: sizes.extend(s.stop - s.start for s in spans) or read(spans))
    augmentation = SpatialAugmentation(crop=(128, 128), pan=8)
    batch = Loader(clips, [[parse_task("predict-4-1")]], 16, None, 1, augmentation, [0], slice(None), varied).read(0)
    assert 1 < sum(sizes) / (batch.context_BTHWC.numel() + batch.target_BTHWC.numel()) < 4


@given(st.integers(16, 90), st.integers(16, 90), st.integers(0, 40), st.integers(0, 999))
def test_a_panning_crop_equals_the_crop_from_the_full_frame(height, width, pan, seed):
    frames, augmentation = (
        cv2.blur(generate_noise(height, width, 3), (3, 3))[None].repeat(7, 0),
        SpatialAugmentation(crop=(16, 16), pan=pan),
    )
    actual = augmentation.crop_frames(
        partial(extract_crops, frames), range(7), (height, width), np.random.default_rng(seed)
    )
    with mock.patch("framecast.train.augmentation._compute_source_range", lambda start, stop, side: range(side)):
        expected = augmentation.crop_frames(
            partial(extract_crops, frames), range(7), (height, width), np.random.default_rng(seed)
        )
    assert np.abs(actual.astype(int) - expected).max() <= 4  # OpenCV rounds coordinates to 1/32 of a pixel


@pytest.fixture
def numbered_clips(tmp_path):
    """Each frame is zero except its top left pixel, which holds its 1-based index."""
    frames = np.zeros((40, 2, 2, 1), np.uint8)
    frames[:, 0, 0, 0] = range(1, 41)
    return Clips(write_segments(tmp_path, [frames]), "train")


@pytest.mark.parametrize("mask", ["predict-3-4", "interpolate-2-3-2", "rewind-2-6", "random-2-8", "halves-5"])
def test_batches_carry_each_frames_time_counted_from_the_earliest(numbered_clips, mask):
    for step in range(5):
        batch = Loader(numbered_clips, [parse_mask(mask, 10)], 6, 2, 1, SpatialAugmentation(), [0], slice(None)).read(
            step
        )
        numbers = np.concatenate([batch.context_BTHWC, batch.target_BTHWC], 1).max((2, 3, 4))
        times = np.concatenate([batch.context_times_BT, batch.target_times_BT], 1)
        assert np.array_equal(times * (2 if mask == "halves-5" else 1), numbers - numbers.min(1, keepdims=True))
        assert batch.target_times_BT.shape == (6, 2) and all(len(set(row)) == len(row) for row in numbers)


def test_workers_read_disjoint_slices_of_one_batch(numbered_clips):
    def read_targets(share):
        masks = [parse_mask("random-2-8", 10)]
        return Loader(numbered_clips, masks, 8, None, 1, SpatialAugmentation("both"), [0], share).read(3).target_BTHWC

    for rank in (0, 1):
        assert np.array_equal(read_targets(slice(rank, None, 2)), read_targets(slice(None))[rank::2])


@pytest.mark.parametrize(
    ("flips", "corners"), [("none", {0}), ("horizontal", {0, 1}), ("vertical", {0, 2}), ("both", {0, 1, 2, 3})]
)
def test_a_clip_is_flipped_as_a_whole(numbered_clips, flips, corners):
    batch = Loader(
        numbered_clips, [[parse_task("predict-3-3")]], 64, None, 1, SpatialAugmentation(flips), [0], slice(None)
    ).read(0)
    corner_indices = np.concatenate([batch.context_BTHWC, batch.target_BTHWC], 1).reshape(64, 6, 4).argmax(2)
    assert (corner_indices == corner_indices[:, :1]).all() and set(corner_indices.flat) == corners
