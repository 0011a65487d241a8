"""Images that are named by date and time."""

from datetime import datetime, timedelta

import pytest
from footage import write_image
from framecast.media.discovery import find_footage
from helpers import generate_noise


@pytest.mark.parametrize(
    ("date_format", "minutes"),
    [("%Y%m%d%H%M", 1), ("radar2_%Y-%m-%dT%H-%M-%SZ", 5), ("%Y%m%d_%H", 180), ("ndvi.%Y.%m.%d", 1440)],
)
def test_dates_in_names_are_times_and_a_missing_scan_is_a_gap(directory, date_format, minutes):
    steps = [*range(8), 9, 10, 11]
    for step in steps:
        scan_time = datetime(2020, 12, 31, 23, 55) + timedelta(minutes=minutes * step)
        write_image(directory / f"{scan_time.strftime(date_format)}.png", generate_noise(8, 8, 3))
    [sequence] = find_footage(str(directory))
    assert [image.number for image in sequence.images] == steps


def test_a_counter_after_a_date_is_still_a_counter(directory):
    for name in [
        *(f"a/20200601_{n:04}" for n in range(55, 65)),
        *(f"b/2020060{d}_{n:03}" for d in (1, 2) for n in (7, 8)),
    ]:
        write_image(directory / f"{name}.png", generate_noise(8, 8, 3))
    numbers = [[image.number for image in sequence.images] for sequence in find_footage(str(directory))]
    assert numbers == [[*range(55, 65)], [7, 8], [7, 8]]
