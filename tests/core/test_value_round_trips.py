"""Normalization of measured values, and filling of no-data pixels."""

import numpy as np
from framecast.core.values import denormalize_values, fill_nodata, normalize_values
from hypothesis import given
from hypothesis import strategies as st


@given(st.integers(-2000, 2000), st.integers(1, 30000))
def test_integers_round_trip_through_normalization(low, span):
    values = np.linspace(low, low + span, 99).astype(np.int16)[:, None]
    value_range = ((low, low + span),)
    assert np.array_equal(denormalize_values(normalize_values(values, value_range), value_range, np.int16), values)


def test_nodata_is_filled_from_the_nearest_valid_pixel():
    frame = np.tile(np.arange(8, dtype=np.float32)[:, None, None], (1, 6, 2))
    with_nodata = frame.copy()
    with_nodata[:3, :, 1] = np.nan
    frame[:3, :, 1] = 3
    assert np.array_equal(fill_nodata(with_nodata[None])[0], frame)
