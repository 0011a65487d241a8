"""Images that are named by date and time, such as `radar_20200601-1155.png`."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np

from .files import File

# Labels of a slice, channel or position index, which never counts frames.
NON_TIME_LABELS = "z|c|ch|channel|slice|band|s|w|p|pos|position|xy"
_MAX_JITTER = 0.125  # of an interval. Months differ by up to 0.1


class _DateFormat(NamedTuple):
    regex: re.Pattern[str]  # each group is named after its `strftime` directive
    resembles_counter: bool


def _compile_format(expression: str, resembles_counter: bool = False) -> _DateFormat:
    fields = {"Y": r"(?:19|20)\d\d", "j": r"\d{3}"}
    expression = re.sub(r"%(\w)", lambda match: f"(?P<{match[1]}>{fields.get(match[1], r'\d\d')})", expression)
    return _DateFormat(re.compile(rf"(?<!\d){expression}(?!\d)", re.ASCII), resembles_counter)


_DATE_FORMATS = (
    _compile_format(r"%Y[-_.]?%m[-_.]?%d(?:[-_.T ]?%H(?:[-_.:h]?%M(?:[-_.:m]?%S)?)?)?"),
    _compile_format("%Y%j%H%M%S?"),
    _compile_format("%y%j%H%M%S?"),
    _compile_format("%y%m%d%H%M%S?"),
    _compile_format("%Y%j", resembles_counter=True),
    _compile_format("%y%m%d", resembles_counter=True),
    _compile_format("%H%M%S?", resembles_counter=True),
)


class ImageDate(NamedTuple):
    value: datetime
    template: str  # the file's base name, as a `strftime` format
    time: float  # in median intervals since the first image


class _Match(NamedTuple):
    value: datetime
    regex_match: re.Match[str]
    file: File


def find_dated_sequences(files: Iterable[File]) -> Iterator[tuple[str, str, list[tuple[int, File, ImageDate]]]]:
    """Each sequence's directory, name pattern and images.

    Images are numbered in median intervals, so a missing scan is a gap.
    """
    remaining = {file.name: file for file in files}
    for date_format in _DATE_FORMATS:
        for (directory, pattern), matches in _group_by_pattern(remaining.values(), date_format.regex).items():
            steps = np.diff([(match.value - matches[0].value).total_seconds() for match in matches])
            if not steps.any():
                continue
            interval = np.quantile(steps[steps > 0], 0.5, method="lower")
            if date_format.resembles_counter and not _has_rollover(matches, steps == interval):
                continue
            for match in matches:
                del remaining[match.file.name]
            yield directory, pattern, _number_images(matches, steps / interval)


def _group_by_pattern(files: Iterable[File], regex: re.Pattern[str]) -> dict[tuple[str, str], list[_Match]]:
    """Matches by directory and pattern, sorted by time.

    A group with an invalid date is omitted, since its digits are a counter.
    """
    groups: dict[tuple[str, str], list[_Match]] = defaultdict(list)
    invalid_keys = set()
    for file in files:
        directory, name = posixpath.split(file.name)
        if regex_match := regex.search(stem := posixpath.splitext(name)[0]):
            key = directory, f"{stem[: regex_match.start()]}#{stem[regex_match.end() :]}"
            try:
                groups[key].append(_Match(_parse_date(regex_match), regex_match, file))
            except ValueError:
                invalid_keys.add(key)
    # A number that varies after the date is the frame number, as in `20200601_017.png`.
    variant_counts = Counter((directory, _remove_later_counters(pattern)) for directory, pattern in groups)
    return {
        (directory, pattern): sorted(matches, key=lambda match: match.value)
        for (directory, pattern), matches in groups.items()
        if (directory, pattern) not in invalid_keys and variant_counts[directory, _remove_later_counters(pattern)] == 1
    }


def _remove_later_counters(pattern: str) -> str:
    labelled = rf"((?<![a-z])(?:{NON_TIME_LABELS})[-_]?[0-9]+)"
    return re.sub(rf"{labelled}|[0-9]+(?=[^#]*$)", r"\1", pattern, flags=re.IGNORECASE)


def _parse_date(regex_match: re.Match[str]) -> datetime:
    fields = {directive: int(digits) for directive, digits in regex_match.groupdict().items() if digits}
    short_year = fields.get("y", 0)
    year = fields.get("Y", short_year + (1900 if short_year >= 69 else 2000))  # POSIX's pivot
    hour, minute, second = (fields.get(directive, 0) for directive in "HMS")
    value = datetime(year, fields.get("m", 1), fields.get("d", 1), hour, minute, second)
    value += timedelta(days=fields.get("j", 1) - 1)
    if value.year != year:
        raise ValueError(f"{year} has no day {fields['j']}")
    return value


def _has_rollover(matches: list[_Match], is_regular_step: np.ndarray) -> bool:
    """Whether steps of equal duration differ when the digits are read as a counter, as in 1558, 1559, 1600."""
    return len(np.unique(np.diff([int(match.regex_match[0]) for match in matches])[is_regular_step])) > 1


def number_steps(steps: np.ndarray) -> tuple[list[int], list[float]]:
    """Each frame's number and time, from the `steps` between them in median intervals.

    A step within `_MAX_JITTER` of an integer is rounded, and any other is kept.
    """
    rounded_steps = np.maximum(np.rint(steps), steps > 0)
    time_steps = np.where(np.abs(steps - rounded_steps) <= _MAX_JITTER * rounded_steps, rounded_steps, steps)
    return np.cumsum([0, *rounded_steps]).astype(int).tolist(), np.cumsum([0, *time_steps]).astype(float).tolist()


def _number_images(matches: list[_Match], steps: np.ndarray) -> list[tuple[int, File, ImageDate]]:
    numbers, times = number_steps(steps)
    return [
        (number, match.file, ImageDate(match.value, _build_template(match), time))
        for match, number, time in zip(matches, numbers, times, strict=True)
    ]


def _build_template(match: _Match) -> str:
    name, template, position = posixpath.basename(match.file.name), "", 0
    for directive, digits in match.regex_match.groupdict().items():
        if digits:
            template += name[position : match.regex_match.start(directive)].replace("%", "%%") + f"%{directive}"
            position = match.regex_match.end(directive)
    return template + name[position:].replace("%", "%%")
