"""Images whose palette indices are data, such as radar scans that are coded as GIFs."""

import io
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..core.errors import UserError
from .files import File

_MIN_RAMP_LENGTH, _MAX_RAMP_STEP = 64, 8  # colours, and the median difference between neighbouring ones
_MIN_MARKER_STEP = 128


def read_palette(file: File) -> NDArray | None:
    """`[N,3]`, or None unless `file` is a GIF or PNG with a palette."""
    if file.suffix in (".gif", ".png"):
        with suppress(OSError, Image.DecompressionBombError), Image.open(io.BytesIO(file.read())) as image:
            return np.reshape(image.getpalette() or [], (-1, 3)) if image.mode == "P" else None
    return None


def has_coded_indices(first: File, last: File, has_nodata: bool) -> bool:
    """Whether the files share a colour scale: a smooth ramp, or with a no-data value any palette that is not grey."""
    palette_N3, last_palette_N3 = read_palette(first), read_palette(last)
    if palette_N3 is None or last_palette_N3 is None or not np.array_equal(palette_N3, last_palette_N3):
        return False
    colours_N3 = palette_N3[np.diff(palette_N3, axis=0, prepend=-1).any(1)]  # without the padding
    is_ramp = (
        len(colours_N3) >= _MIN_RAMP_LENGTH and np.median(np.abs(np.diff(colours_N3, axis=0)).max(1)) <= _MAX_RAMP_STEP
    )
    return bool(np.ptp(palette_N3, 1).any() and (is_ramp or has_nodata))


def find_nodata_index(file: File) -> int | None:
    """The last index of a colour ramp, if its colour is far from the ramp's end. MeteoSwiss's is black."""
    palette_N3 = read_palette(file)
    if palette_N3 is None or np.abs(palette_N3[-1] - palette_N3[-2]).max() < _MIN_MARKER_STEP:
        return None
    return len(palette_N3) - 1


def decode_indices(file: File) -> NDArray[np.uint8]:
    try:
        with Image.open(io.BytesIO(file.read())) as image:
            if image.mode == "P":
                return np.asarray(image)[..., None]
    except OSError, Image.DecompressionBombError:
        raise UserError("is damaged, too large, or not an image") from None
    raise UserError("has no palette, unlike the first image")
