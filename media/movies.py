"""Reading one frame source from start to end. Frame numbers start at 0, and count lost frames."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from ..core.errors import UserError, require
from ..core.frames import MAX_SOURCE_FRAMES
from ..core.values import ValueRange, compute_channel_ranges, merge_ranges
from .frame_sources import DecodedFrame, FrameSource
from .images import FrameTransform


def number_frames(
    footage: FrameSource, name: str, damage: list[str], preserve_format: bool = False
) -> Generator[tuple[int, DecodedFrame]]:
    """Each frame with its number. A message for each loss is appended to `damage`."""
    number = -1
    with translate_read_errors(name):
        for item in footage.decode(preserve_format):
            if isinstance(item, str):
                damage.append(item)
                continue
            number += 1 + item.lost_before
            require(number < MAX_SOURCE_FRAMES, f"it is over the limit of {MAX_SOURCE_FRAMES:,} frames")
            yield number, item
        require(number >= 0, "; ".join([*damage[:3], "it has no frames"]))


@contextmanager
def translate_read_errors(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:  # from a frame source, or from NumPy for a corrupt array
        raise UserError(f"Cannot use {name}: {error}.") from error


class Movie:
    """The constructor decodes the source once, for its length and, unless it is uint8, each channel's range."""

    def __init__(self, footage: FrameSource, name: str, preserve_format: bool = False) -> None:
        self.footage, self.name, self.length, self.preserve_format = footage, name, 0, preserve_format
        self.damage: list[str] = []
        self.extremes: ValueRange = ((np.inf, -np.inf),)
        for number, decoded in number_frames(footage, name, self.damage, preserve_format):
            if not self.length:
                self.first_HWC, self.pixel_aspect = decoded.pixels()
            if self.first_HWC.dtype != np.uint8:
                frame_HWC = decoded.pixels()[0]
                require(
                    (frame_HWC.dtype, frame_HWC.shape[2]) == (self.first_HWC.dtype, self.first_HWC.shape[2]),
                    f"Frame {number} of {name} is {frame_HWC.dtype} with {frame_HWC.shape[2]} channels, but the first "
                    f"is {self.first_HWC.dtype} with {self.first_HWC.shape[2]}. Save them alike.",
                )
                self.extremes = merge_ranges([self.extremes, compute_channel_ranges(frame_HWC)])
            self.length = number + 1

    def iterate_frames(self, transform: FrameTransform) -> Iterator[tuple[int, NDArray]]:
        frames = number_frames(self.footage, self.name, [], self.preserve_format)
        return ((number, transform(*decoded.pixels())) for number, decoded in frames)
