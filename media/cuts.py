"""Finding scene cuts in a stream of frames."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, islice, pairwise

import cv2
import numpy as np
from numpy.typing import NDArray

from ..core.streams import iterate_with_lookahead
from .flow import backward_warp, compute_dis_flow
from .images import FrameTransform, composite_over_black

_THUMBNAIL_SIZE = (48, 64)
_MIN_CHANGED_FRACTION = 0.33  # of pixels whose change motion does not explain
_MIN_PIXEL_CHANGE = 0.05  # of a normalized pixel
_MIN_BRIGHTNESS_JUMP = 0.4  # a change in mean brightness that no fade produces in one frame
_MAX_FLASH_LENGTH = 2  # frames
_LONG_GAP = 4  # frames; over a longer gap, motion may exceed the range of optical flow
_MIN_CORRELATION = 0.6  # between two 8x6 views of one scene; unrelated views rarely reach it
_BLUR_SIGMA = 2.2  # thumbnail pixels; it removes fine periodic patterns, such as a fence, which alias
_RAMP_STEPS = 3  # a fade or dissolve changes the pixels in one direction for at least this many steps
_RAMP_SIZE = (8, 6)  # at this size, motion changes the pixels little
_MIN_RAMP_COSINE, _MAX_RAMP_RATIO = 0.5, 4  # between consecutive steps: of their directions, and of their sizes


def _normalize_contrast(frame_HWC: NDArray) -> NDArray:
    """Normalize brightness and contrast, so that a fade or a lighting change is not detected as a cut."""
    return np.clip(0.5 + 0.15 * (frame_HWC - frame_HWC.mean()) / max(frame_HWC.std(), 0.08), 0, 1)


def _is_cut(before_HWC: NDArray, after_HWC: NDArray, gap: float) -> bool:
    """Whether two thumbnails, `gap` frames apart, differ by more than motion explains."""
    if abs(before_HWC.mean() - after_HWC.mean()) > _MIN_BRIGHTNESS_JUMP:
        return True
    if gap > _LONG_GAP and _compute_correlation(before_HWC, after_HWC) > _MIN_CORRELATION:
        return False
    pair = _normalize_contrast(before_HWC), _normalize_contrast(after_HWC)
    if not (
        _has_large_difference(*pair)
        and _has_large_difference(*_align_by_flow(*pair))
        and _has_large_difference(*_align_by_flow(*_crop_to_overlap(*pair)))
    ):
        return False
    blurred = (
        _normalize_contrast(cv2.GaussianBlur(frame_HWC, (0, 0), _BLUR_SIGMA)) for frame_HWC in (before_HWC, after_HWC)
    )
    return _has_large_difference(*_crop_to_overlap(*blurred))


def _is_ramp(frames: Sequence[NDArray]) -> bool:
    """Whether consecutive frame differences have a similar direction and norm. Cuts and motion do not."""
    for step, next_step in pairwise(np.diff(frames, axis=0)):
        smaller, larger = sorted(float(np.linalg.norm(difference)) for difference in (step, next_step))
        if larger >= _MAX_RAMP_RATIO * smaller or np.vdot(step, next_step) < _MIN_RAMP_COSINE * smaller * larger:
            return False
    return True


def _is_gradual(earlier: Sequence[NDArray], later: Sequence[NDArray]) -> bool:
    """Whether the step from the last `earlier` frame to the first `later` frame is part of a fade or a dissolve."""
    frames = [cv2.resize(frame, _RAMP_SIZE, interpolation=cv2.INTER_AREA) for frame in (*earlier, *later)]
    return any(_is_ramp(frames[start : start + _RAMP_STEPS + 1]) for start in range(len(frames) - _RAMP_STEPS))


def _compute_correlation(first_HWC: NDArray, second_HWC: NDArray) -> float:
    first, second = (
        cv2.resize(image - image.mean(), (8, 6), interpolation=cv2.INTER_AREA) for image in (first_HWC, second_HWC)
    )
    return float(np.vdot(first, second) / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-9))


def _has_large_difference(first_HWC: NDArray, second_HWC: NDArray) -> bool:
    return bool((np.abs(first_HWC - second_HWC).max(2) > _MIN_PIXEL_CHANGE).mean() > _MIN_CHANGED_FRACTION)


def _align_by_flow(first_HWC: NDArray, second_HWC: NDArray) -> tuple[NDArray, NDArray]:
    return first_HWC, backward_warp(second_HWC, compute_dis_flow(first_HWC, second_HWC))


def _crop_to_overlap(first_HWC: NDArray, second_HWC: NDArray) -> tuple[NDArray, NDArray]:
    """Crop both frames to their common region, found by template matching, for pans too large for optical flow."""
    top, left = (side // 3 for side in _THUMBNAIL_SIZE)
    match_position = cv2.minMaxLoc(cv2.matchTemplate(second_HWC, first_HWC[top:-top, left:-left], cv2.TM_SQDIFF))[2]
    x, y = match_position[0] - left, match_position[1] - top

    def crop_at_offset(frame_HWC: NDArray, x: int, y: int) -> NDArray:
        return np.ascontiguousarray(frame_HWC[max(y, 0) : min(y, 0) or None, max(x, 0) : min(x, 0) or None])

    return crop_at_offset(first_HWC, -x, -y), crop_at_offset(second_HWC, x, y)


def _build_thumbnail(frame_HWC: NDArray) -> NDArray:
    small_HWC = FrameTransform(_THUMBNAIL_SIZE, frame_HWC.shape[2])(frame_HWC)
    return (composite_over_black(small_HWC) if small_HWC.shape[2] == 4 else small_HWC) / np.float32(
        np.iinfo(frame_HWC.dtype).max
    )


def mark_cuts(frames: Iterable[tuple[float, NDArray]]) -> Iterator[bool]:
    """For each time and `[H,W,C]` frame, whether a new shot starts there.

    A shot that resumes after a flash is not cut.
    """
    thumbnails = ((time, _build_thumbnail(frame_HWC)) for time, frame_HWC in frames)
    previous, flash_frames_left = None, 0
    earlier: deque[NDArray] = deque(maxlen=_RAMP_STEPS)
    for (time, current_HWC), *later in iterate_with_lookahead(thumbnails, max(_MAX_FLASH_LENGTH, _RAMP_STEPS - 1)):
        is_cut = bool(previous and not flash_frames_left and _is_cut(previous[1], current_HWC, time - previous[0]))
        is_cut = is_cut and not _is_gradual(earlier, [current_HWC, *(after_HWC for _, after_HWC in later)])
        flash_frames_left = max(flash_frames_left - 1, 0)
        if previous and is_cut and current_HWC.mean() > previous[1].mean():
            resume_offsets = (
                offset
                for offset, (later_time, after_HWC) in enumerate(later, 1)
                if not _is_cut(previous[1], after_HWC, later_time - previous[0])
            )
            flash_frames_left = next(resume_offsets, 0)
        yield is_cut and not flash_frames_left
        previous = time, current_HWC
        earlier.append(current_HWC)


def filter_cut_bursts(cuts: Iterable[bool]) -> Iterator[bool]:
    """Clear every run of three or more consecutive cuts, which spray or noise causes."""
    for is_cut, run in groupby(cuts):
        run_start = list(islice(run, 3 if is_cut else 1))
        yield from (is_cut and len(run_start) < 3 for _ in chain(run_start, run))


def split_into_shots(cuts: Sequence[bool]) -> list[range]:
    """The index range of each shot, from the cut flags of a few consecutive frames."""
    starts = [index for index in range(1, len(cuts)) if cuts[index]]
    if len(starts) == len(cuts) - 1 > 2:  # every frame differs that much, as in spray or noise
        starts = []
    return [range(*bounds) for bounds in pairwise([0, *starts, len(cuts)])]
