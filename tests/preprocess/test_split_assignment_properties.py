"""Properties of splitting by time and by source."""

from collections import Counter
from itertools import pairwise

from framecast.preprocess.splitting import MIN_SPLIT_FRAMES, TemporalSplit, split_sources
from hypothesis import given
from hypothesis import strategies as st


@given(st.integers(2, 5000), st.floats(0, 0.45), st.floats(0, 0.45), st.integers(0, 50))
def test_a_temporal_split_omits_only_its_gaps(length, val, test, gap):
    split_ranges = TemporalSplit(val, test, gap)(length)
    assert split_ranges[0][:2] == ("train", 0) and split_ranges[-1].stop in (None, length)
    assert all(later.start - earlier.stop == gap for earlier, later in pairwise(split_ranges))
    assert len(split_ranges) == 1 or all(
        (split_range.stop or length) - split_range.start >= MIN_SPLIT_FRAMES for split_range in split_ranges
    )


@given(st.lists(st.text("abc"), min_size=1, unique=True), st.integers(0, 9), st.integers(0, 5), st.integers(0, 5))
def test_source_splits_do_not_depend_on_listing_order(names, seed, test, val):
    splits = split_sources(names, seed, test, val)
    counts = Counter(splits.values())
    assert splits == split_sources(reversed(names), seed, test, val) and set(splits) == set(names) and counts["train"]
    assert len(names) <= test + val or (counts["test"], counts["val"]) == (test, val)
