"""Keeping channels that are constant in the context exact in the predictions."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from .windows import Segment


def copy_constant_channels(
    predictions: Iterable[tuple[float, NDArray]],
    segment: Segment,
    frames: Mapping[float, NDArray],
    convert_frame: Callable[[NDArray], NDArray] = np.asarray,
) -> Iterator[tuple[float, NDArray]]:
    """Yield each `(time, [S,H,W,C])` prediction, with the constant channels of `segment`'s context copied into it.

    The network's residual would add noise to such a channel: rain to a dry scan, or transparency to opaque alpha.
    `frames` maps times to `[H,W,C]` input frames, and `convert_frame` converts one to the predictions' units.
    """
    context_times = {time for window in segment.windows for time in window.context}
    context = [frame_HWC for time, frame_HWC in frames.items() if time in context_times]
    if not (channels := _find_constant_channels(context)):
        yield from predictions
        return
    constant_HWC = convert_frame(context[0][..., channels])
    for time, frames_SHWC in predictions:
        frames_SHWC = frames_SHWC.copy()  # the samples may be a broadcast view of one frame
        frames_SHWC[..., channels] = constant_HWC
        yield time, frames_SHWC


def _find_constant_channels(context: list[NDArray]) -> list[int]:
    """Indices of the channels that are identical in all `[H,W,C]` frames, or uniform if there is only one frame."""
    first_HWC, *other_frames = context
    other_frames = other_frames or [np.broadcast_to(first_HWC[:1, :1], first_HWC.shape)]
    return [
        channel
        for channel in range(first_HWC.shape[2])
        if all(
            np.array_equal(first_HWC[::stride, ::stride, channel], other[::stride, ::stride, channel], equal_nan=True)
            for stride in (16, 1)  # the subsampled comparison rejects most channels cheaply
            for other in other_frames
        )
    ]
