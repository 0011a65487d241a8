"""Detecting frames that repeat the previous frame, as in animation on twos or a screen capture."""

from collections.abc import Iterable, Iterator

import cv2
import numpy as np
from numpy.typing import NDArray

from ..core.streams import iterate_with_lookahead
from .colour import PREVIEW_FACTOR

MAX_REPEATS = 3  # a longer run is a pause
_MAX_NOISE = 0.03  # the change that compression causes in a block of a repeated frame
_MIN_CHANGE_RATIO = 6  # of the change that ends a run of repeats to the changes within the run


def compute_block_means(frame_HWC: NDArray) -> NDArray:
    """The equivalent of `convert_to_preview`, for a frame that is already RGB."""
    size = [max(1, side // PREVIEW_FACTOR) for side in frame_HWC.shape[1::-1]]
    return cv2.resize(frame_HWC, size, interpolation=cv2.INTER_AREA)


def _compute_block_changes(frames: Iterable[NDArray]) -> Iterator[float]:
    """For each frame, the maximum change of any block since the previous frame, as a fraction of full scale."""
    previous_blocks = None
    for blocks in frames:
        yield (
            1.0
            if previous_blocks is None
            else cv2.norm(blocks, previous_blocks, cv2.NORM_INF) / np.iinfo(blocks.dtype).max
        )
        previous_blocks = blocks


def mark_repeats(frames: Iterable[NDArray]) -> Iterator[bool]:
    """For each frame's block means, whether it is in a run of up to `MAX_REPEATS` repeats that a large change ends."""
    repeat_count, is_repeat, follows_repeats = 0, False, False
    for changes in iterate_with_lookahead(_compute_block_changes(frames), MAX_REPEATS):
        run_length = next((offset for offset, change in enumerate(changes) if change > _MAX_NOISE), len(changes))
        repeat_count, follows_repeats = (repeat_count + 1, follows_repeats) if run_length else (0, is_repeat)
        # No change ends the video's last run, so it is a repeat only if the previous run was.
        is_terminated = (
            changes[run_length] > _MIN_CHANGE_RATIO * max(changes[:run_length], default=0)
            if run_length < len(changes)
            else follows_repeats
        )
        yield (is_repeat := bool(run_length and repeat_count - 1 + run_length <= MAX_REPEATS and is_terminated))
