"""Detection of repeated frames."""

import numpy as np
import pytest
from framecast.media.repeats import compute_block_means, mark_repeats
from helpers import generate_noise, generate_pan

FRAMES = generate_pan(12, 40, 56, 3)


@pytest.mark.parametrize(
    ("frame_indices", "expected_indices"),
    [
        ([0, 0, 1, 1, 2, 2, 2, 3], [1, 3, 5, 6]),
        ([0, 1, 2, 3], []),
        ([0, 1, 1, 1, 1, 1, 1, 2], []),  # a pause
        ([0, 0, 1, 1], [1, 3]),
        ([0, 1, 2, 2], []),  # motion stops at the end
    ],
)
def test_repeats_are_detected_despite_noise_and_pauses_are_not_repeats(frame_indices, expected_indices):
    frames = FRAMES[::3][frame_indices] // 2 + generate_noise(len(frame_indices), 40, 56, 3) // 100
    assert np.flatnonzero(list(mark_repeats(map(compute_block_means, frames)))).tolist() == expected_indices
