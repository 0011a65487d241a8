"""Cropping, resizing and channel conversion of frames."""

import numpy as np
from framecast.media.images import FrameTransform
from hypothesis import given
from hypothesis import strategies as st


@given(*[st.integers(1, 70)] * 4, st.sampled_from([1, 3]), st.sampled_from([1, 3]), st.sampled_from([0.5, 1, 64 / 45]))
def test_any_image_is_transformed_to_any_size(height, width, rows, columns, input_channels, channels, aspect):
    transformed = FrameTransform((rows, columns), channels)(
        np.full((height, width, input_channels), 77, np.uint8), aspect
    )
    assert transformed.shape == (rows, columns, channels) and (transformed == 77).all()


def test_downscaling_antialiases():
    stripes = np.tile(np.uint8([0, 255]), (200, 100))[..., None]
    assert np.ptp(FrameTransform((9, 9), 1)(stripes)) < 16
