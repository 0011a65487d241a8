from fractions import Fraction

import pytest
from framecast.media.timecode import convert_timecode
from hypothesis import given
from hypothesis import strategies as st

NTSC = Fraction(30000, 1001)


@pytest.mark.parametrize(
    ("timecode", "input_rate", "output_rate", "prepended_count", "expected"),
    [
        ("01:00:00:12", 24, 60, 0, "01:00:00:30"),
        ("00:00:00:00", 25, 25, 1, "23:59:59:24"),
        ("00:01:00;02", NTSC, NTSC, 1, "00:00:59;29"),
        ("00:10:00;00", NTSC, NTSC, 1, "00:09:59;29"),
        ("00:01:00;02", NTSC, 2 * NTSC, 0, "00:01:00;04"),
        ("01:00:00;15", NTSC, 50, 0, "01:00:00:25"),
        ("noon", 25, 50, 0, None),
    ],
)
def test_known_timecodes(timecode, input_rate, output_rate, prepended_count, expected):
    assert convert_timecode(timecode, Fraction(input_rate), Fraction(output_rate), prepended_count) == expected


@given(st.integers(0, 3_000_000), st.integers(0, 20_000), st.sampled_from([NTSC, 2 * NTSC]))
def test_drop_frame_offsets_add_up(first_count, second_count, rate):
    intermediate = convert_timecode("10:00:00;00", rate, rate, first_count)
    expected = convert_timecode("10:00:00;00", rate, rate, first_count + second_count)
    assert convert_timecode(intermediate, rate, rate, second_count) == expected
