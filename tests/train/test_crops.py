"""Training on crops of frames."""

from functools import partial

import numpy as np
import pytest
from framecast.core.errors import UserError
from framecast.pipeline.recipes.recipe import load_recipe
from framecast.train.augmentation import SpatialAugmentation
from helpers import extract_crops, generate_noise
from hypothesis import given
from hypothesis import strategies as st


@given(st.integers(16, 30), st.integers(16, 30), st.integers(0, 3), st.integers(0, 99))
def test_crop_moves_no_faster_than_pan(height, width, pan, seed):
    coordinates = np.broadcast_to(8 * np.indices((height, width), np.uint8).transpose(1, 2, 0), (3, height, width, 2))
    read_crops, rng = partial(extract_crops, coordinates), np.random.default_rng(seed)
    crops = SpatialAugmentation("none", (16, 16), pan).crop_frames(read_crops, range(3), (height, width), rng)
    assert crops.shape == (3, 16, 16, 2) and np.abs(np.diff(crops[:, 8, 8] / 8, axis=0)).max() <= 1.2 * pan
    assert (np.diff(crops[1, :, 0, 0]) == 8).all() and (np.diff(crops[1, 0, :, 1]) == 8).all()


def test_large_frames_are_downscaled_with_their_aspect_ratio():
    transform = load_recipe("my-videos").data.frame_transform
    shapes = [transform(generate_noise(*size, 3)).shape[:2] for size in [(720, 1280), (640, 480), (120, 160), (1, 999)]]
    assert shapes == [(180, 320), (320, 240), (120, 160), (1, 320)]


def test_family_with_a_fixed_frame_size_rejects_crops():
    with pytest.raises(UserError, match="npvp learns from whole frames"):
        load_recipe("demo", ["train.crop=32"])
