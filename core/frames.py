"""Frame shapes, size limits and pixel conversions that all packages share.

Axis letters in array names, throughout the project. A digit is an axis of that size.

    B  clips                              H  rows, of pixels or of features
    S  samples                            W  columns
    T  frames in time                     C  colour channels
    U  target frames, beside a context    D  feature channels
    N  frames in no order                 K  the source frames of one target
    M  N times K                          P  pairs of frames
    G  gaps
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .errors import require

MAX_STORED_SIDE = 4096
MAX_TILED_SIDE = 16_384  # of a measured frame in prediction
MAX_SOURCE_PIXELS = 8192 * 8192
MAX_SOURCE_FRAMES = 10_000_000
MAX_CHANNELS = 16  # of a stored frame
MAX_SOURCE_CHANNELS = 256  # prediction takes them one at a time


class FrameShape(NamedTuple):
    height: int
    width: int
    channels: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height} {self.colour}"

    @property
    def colour(self) -> str:
        return {1: "grey", 3: "RGB"}.get(self.channels, f"{self.channels}-channel")


def normalize_pixels(pixels: NDArray) -> NDArray[np.float32]:
    """Scale uint8 or uint16 pixels to [0,1]. Floats are assumed to be in [0,1] already."""
    max_value = np.iinfo(pixels.dtype).max if pixels.dtype.kind == "u" else 1
    return np.divide(pixels, np.float32(max_value), dtype=np.float32)


def is_picture(frame_HWC: NDArray) -> bool:
    """Whether the frame is 8-bit grey or RGB. Other frames are measurements, whose values and channels are kept."""
    return frame_HWC.dtype == np.uint8 and frame_HWC.shape[-1] in (1, 3)


def map_channel_groups(function: Callable[[NDArray], Any], image_HWC: NDArray) -> NDArray:
    """Apply `function` to groups of four channels, the limit of many OpenCV functions, and restore the channel axis."""
    groups = [np.atleast_3d(function(image_HWC[..., first : first + 4])) for first in range(0, image_HWC.shape[2], 4)]
    return groups[0] if len(groups) == 1 else np.concatenate(groups, 2)


def require_source_size(width: int, height: int, channels: int = 1) -> None:
    require(
        channels <= MAX_SOURCE_CHANNELS, f"its frames have {channels} channels, over the limit of {MAX_SOURCE_CHANNELS}"
    )
    require(
        width * height <= MAX_SOURCE_PIXELS,
        f"its frames are {width}x{height}, over the limit of {MAX_SOURCE_PIXELS:,} pixels",
    )
