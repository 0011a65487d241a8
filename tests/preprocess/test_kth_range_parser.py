"""Properties of the parser for KTH's frame ranges."""

from framecast.core.errors import UserError
from framecast.preprocess.sources.kth import parse_ranges
from hypothesis import given
from hypothesis import strategies as st

RANGES = st.lists(st.tuples(st.integers(1, 999), st.integers(0, 99)).map(lambda pair: (pair[0], sum(pair))), min_size=1)
SPACE = st.text(" \t", min_size=1, max_size=3)


@given(RANGES, SPACE, st.sampled_from(["\n", "\r\n", "\r", ""]), st.sampled_from(["", "\ufeff", "A header\n"]))
def test_kth_ranges_parse_with_any_whitespace(ranges, space, ending, start):
    line = f"{start}person07_walking_d2{space}frames{space}" + f",{space}".join(f"{a}-{b}" for a, b in ranges) + ending
    assert parse_ranges(line.encode()) == {"person07_walking_d2": sorted(ranges)}


@given(st.binary() | st.text("0123456789-, ").map(str.encode))
def test_kth_ranges_are_valid_or_refused(tail):
    try:
        ranges = parse_ranges(b"person07_walking_d2 frames " + tail)
    except UserError as error:
        assert "00sequences.txt" in str(error)
    else:
        assert all(1 <= first <= last for first, last in ranges["person07_walking_d2"])
