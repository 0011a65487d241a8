"""Actions: one vector for each frame, which is taken at that frame and leads to the next."""

from math import ceil

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .errors import UserError, require

MAX_ACTION_SIZE = 1024


def parse_actions(values: ArrayLike, frame_count: int, name: str) -> NDArray[np.float32]:
    """`[frame_count, A]` from `[T,A]` or `[T]`. The last frame's action has no effect, so it may be missing."""
    try:
        actions_TA = np.asarray(values, np.float32)
    except (TypeError, ValueError) as error:
        raise UserError(f"{name} must be an array of numbers [T,A].") from error
    actions_TA = actions_TA[:, None] if actions_TA.ndim == 1 else actions_TA
    require(
        actions_TA.ndim == 2 and len(actions_TA) and 1 <= actions_TA.shape[1] <= MAX_ACTION_SIZE,
        f"{name} must have the shape [T,A], with A from 1 to {MAX_ACTION_SIZE}, got {[*actions_TA.shape]}.",
    )
    require(
        len(actions_TA) in (frame_count, frame_count - 1),
        f"{name} must have a row for each of {frame_count} frames, or for all but the last, got {len(actions_TA)}.",
    )
    require(np.isfinite(actions_TA).all(), f"{name} must be finite, got NaN or infinity.")
    return select_actions(actions_TA, 0, frame_count - 1, 1)


def select_actions(actions_TA: NDArray, start: float, span: float, stride: float) -> NDArray:
    """The actions at the times 0 to `span`, where time t is row `start + t * stride`. The last row repeats."""
    rows_L = np.floor(start + stride * np.arange(ceil(round(span, 3)) + 1) + 1e-3).astype(int)
    return actions_TA[rows_L.clip(max=len(actions_TA) - 1)]
