"""Inverse telecine: recovering film's evenly spaced frames from 3:2 pulldown.

Pulldown shows film frames alternately for three fields and for two. Soft pulldown only states that in the timestamps.
Hard pulldown stores the fields, so that film frames A, B, C and D become five video frames: AA, BB, BC, CD and DD.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import batched, chain, islice
from math import inf
from typing import NamedTuple

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from ..core.streams import iterate_with_lookahead
from ..core.timing import CLOCK_TICK
from .colour import BT601

FILM_RATE = Fraction(24000, 1001)
_FIELD_SECONDS = 1001 / 60000
_MIN_SOFT_STEPS = 6  # that alternate between two and three fields, to count as pulldown
_CYCLE_LENGTH = 5
_MAX_HEIGHT = 1088  # no interlaced format is taller
_PROBE_FRAMES, _DECISIVE_VOTES, _MIN_VOTES = 300, 6, 2
# Field differences are mean squared errors, in 8-bit levels.
_NOISE_FLOOR = 0.5
_MIN_MOTION = 3.0
_NOISE_MARGIN = 3  # a difference under this many times that of the latest repeated fields is compression noise
_REPEAT_RATIO = 0.7  # a field's difference over the other field's, under which it is taken for a repeat
_RESTART_RATIO = 0.5  # the same, where the cadence does not expect a repeat


class Picture(NamedTuple):
    seconds: float  # from the first frame
    lost_before: int  # the approximate number of preceding frames that did not decode
    frame: av.VideoFrame


class Cadence(NamedTuple):
    phase: int  # the index, modulo 5, of the BC frames
    first_field: int  # 0 if the top field comes first, and 1 if the bottom one does


def remove_soft_pulldown[T](items: Iterable[tuple[float, T]]) -> Iterator[tuple[float, T]]:
    """Space evenly any run of items whose times, in seconds, are alternately two and three fields apart."""
    pending: list[tuple[float, float, T]] = []  # the stated time, the time if the run is pulldown, and the item
    previous_seconds, previous_fields, step_count = -inf, 0, 0
    for (seconds, item), *later in iterate_with_lookahead(items, 1):
        fields = _count_fields(seconds - previous_seconds)
        if fields and not later and step_count >= _MIN_SOFT_STEPS:  # a demuxer guesses the last frame's time
            seconds, fields = seconds + (5 - previous_fields - fields) * _FIELD_SECONDS, 5 - previous_fields
        if {fields, previous_fields} != {2, 3}:
            yield from ((stated_seconds, pending_item) for stated_seconds, _, pending_item in pending)
            pending, step_count = [], 0
        step_count += fields > 0
        even_seconds = round(previous_seconds + 2.5 * _FIELD_SECONDS, 9) if step_count % 2 else seconds
        pending.append((seconds, even_seconds, item))
        if step_count >= _MIN_SOFT_STEPS or not fields:
            yield from ((spaced_seconds, pending_item) for _, spaced_seconds, pending_item in pending)
            pending = []
        previous_seconds, previous_fields = seconds, fields
    yield from ((stated_seconds, pending_item) for stated_seconds, _, pending_item in pending)


def space_film_times(seconds: list[float]) -> list[float]:
    """`remove_soft_pulldown` for sorted times alone."""
    return [time for time, _ in remove_soft_pulldown((time, None) for time in seconds)]


def _count_fields(step_seconds: float) -> int:
    """2 or 3, or 0 for a step of any other length."""
    return next((count for count in (2, 3) if abs(step_seconds - count * _FIELD_SECONDS) <= CLOCK_TICK), 0)


@dataclass
class _MeasuredPicture:
    picture: Picture
    differences: tuple[float, float]  # of the top and the bottom field from the previous frame's
    is_film: bool = False
    is_dropped: bool = False

    def get_ratio(self, field: int) -> float:
        """Near 0 if only this field repeats, and near 1 if both fields change alike."""
        return (self.differences[field] + _NOISE_FLOOR) / (self.differences[1 - field] + _NOISE_FLOOR)

    def may_repeat(self, field: int, noise: float) -> bool:
        is_still = self.differences[field] < max(_MIN_MOTION, _NOISE_MARGIN * noise)
        return is_still or self.get_ratio(field) < _REPEAT_RATIO


def _measure_fields(pictures: Iterable[Picture]) -> Iterator[_MeasuredPicture]:
    reformatter, previous_HW = VideoReformatter(), None
    for picture in pictures:
        luma_HW = reformatter.reformat(picture.frame, format="gray", src_colorspace=BT601, threads=1).to_ndarray()
        previous_HW = luma_HW if previous_HW is None else previous_HW
        if picture.lost_before or previous_HW.shape != luma_HW.shape:
            yield _MeasuredPicture(picture, (inf, inf))
        else:
            top, bottom = (cv2.norm(luma_HW[field::2], previous_HW[field::2], cv2.NORM_L2SQR) for field in (0, 1))
            yield _MeasuredPicture(picture, (2 * top / luma_HW.size, 2 * bottom / luma_HW.size))
        previous_HW = luma_HW


def _is_cycle(bc: _MeasuredPicture, dd: _MeasuredPicture, first_field: int, max_ratio: float = _REPEAT_RATIO) -> bool:
    return bc.get_ratio(first_field) < max_ratio and dd.get_ratio(1 - first_field) < max_ratio


def may_have_hard_pulldown(rate: float, height: int) -> bool:
    return abs(rate - 30) < 0.1 and 8 <= height <= _MAX_HEIGHT


def find_cadence(pictures: Iterable[Picture]) -> Cadence | None:
    """The first cadence, if the opening frames have hard pulldown. Each five frames with motion cast one vote."""

    def list_cadences() -> Iterator[tuple[list[Cadence], float]]:
        for index, window in enumerate(iterate_with_lookahead(_measure_fields(islice(pictures, _PROBE_FRAMES)), 2)):
            fields = [field for field in (0, 1) if len(window) == 3 and _is_cycle(window[0], window[2], field)]
            yield [Cadence(index % _CYCLE_LENGTH, field) for field in fields], max(window[0].differences)

    detected_cadences: list[Cadence] = []
    votes = 0
    for block in batched(list_cadences(), _CYCLE_LENGTH, strict=False):
        if cadences := [cadence for candidates, _ in block for cadence in candidates]:
            detected_cadences.append(cadences[0])
            votes += 1
        elif len(block) == _CYCLE_LENGTH and np.median([motion for _, motion in block]) > _MIN_MOTION:
            votes -= 1
        if abs(votes) == _DECISIVE_VOTES:
            break
    confirmed = (cadence for cadence in detected_cadences if detected_cadences.count(cadence) >= _MIN_VOTES)
    return next(confirmed, None) if votes > 0 else None


def remove_hard_pulldown(pictures: Iterable[Picture], cadence: Cadence) -> Iterator[tuple[Picture, bool]]:
    """Each picture, and whether it is a recovered film frame. Sections without pulldown pass through unchanged.

    The cadence is followed across edits, and is assumed to continue through a still scene.
    """
    field, origin, noise = cadence.first_field, None, 0.0
    last_index = (cadence.phase + 2) % _CYCLE_LENGTH - 2 - _CYCLE_LENGTH  # of the latest BC frame
    padding = [None] * (_CYCLE_LENGTH - 1)
    for index, window in enumerate(
        iterate_with_lookahead(chain(padding, _measure_fields(pictures), padding), len(padding)), -2
    ):
        if len(window) < _CYCLE_LENGTH:
            return
        aa, _, bc, cd, dd = window
        # One cycle may fail, as when a key frame changes the noise in both fields.
        is_expected = index - last_index in (_CYCLE_LENGTH, 2 * _CYCLE_LENGTH)
        repeats = [(entry, parity) for entry, parity in ((bc, field), (dd, 1 - field)) if entry]
        continues = is_expected and all(entry.may_repeat(parity, noise) for entry, parity in repeats)
        restarts = bc and dd and index >= last_index + 4 and _is_cycle(bc, dd, field, _RESTART_RATIO)
        if restarts:
            noise = min(entry.differences[parity] for entry, parity in repeats)
        if (continues or restarts) and not (cd and inf in cd.differences):
            _recover_cycle(window if is_expected else [None, *window[1:]], field)
            last_index = index
        if aa and not aa.is_dropped:
            origin = aa.picture.seconds if origin is None else origin
            yield aa.picture._replace(seconds=round(aa.picture.seconds - origin, 9)), aa.is_film


def _recover_cycle(cycle: list[_MeasuredPicture | None], first_field: int) -> None:
    """Rewrite AA, BB, BC, CD and DD in place as A, B, C and D. Entries beyond the video's ends are None."""
    _, _, bc, cd, _ = cycle
    for entry, field_offset in zip(cycle, (0, 0.5, 0, -1, -0.5), strict=True):
        if entry:
            entry.picture = entry.picture._replace(seconds=entry.picture.seconds + field_offset * _FIELD_SECONDS)
            entry.is_film = entry is not cd or bool(bc)  # without BC, frame C has only one field
    if bc:
        bc.is_dropped = True
    if bc and cd:
        cd.picture.frame.make_writable()
        for target, source in zip(cd.picture.frame.planes, bc.picture.frame.planes, strict=True):
            target_rows, source_rows = (
                np.asarray(plane, np.uint8).reshape(plane.height, -1) for plane in (target, source)
            )
            width = min(target_rows.shape[1], source_rows.shape[1])
            target_rows[1 - first_field :: 2, :width] = source_rows[1 - first_field :: 2, :width]
