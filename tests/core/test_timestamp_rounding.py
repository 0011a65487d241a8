"""Conversion of rounded timestamps to frame times."""

import numpy as np
from framecast.core.timing import seconds_to_frames
from hypothesis import given
from hypothesis import strategies as st


@given(st.floats(1, 240), st.lists(st.sampled_from([1, 1, 1, 2]), min_size=1, max_size=50))
def test_rounded_timestamps_become_integers_and_irregular_ones_are_kept(rate, steps):
    numbers = np.cumsum([0, *steps])
    assert (
        seconds_to_frames((numbers / rate).round(3), round(1 / rate, 3) if rate < 100 else 1 / rate).tolist()
        == numbers.tolist()
    )
    assert np.allclose(seconds_to_frames(np.array([0, 1, 2.4]) / rate, 1 / rate), [0, 1, 2.4])
