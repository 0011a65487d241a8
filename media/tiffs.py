"""Scientific TIFFs: any numeric dtype, multiple bands, and one page per time step."""

import html
import re
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from struct import error as StructError
from struct import unpack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.errors import UserError, require
from ..core.frames import require_source_size
from ..core.values import get_float_dtype, mask_nodata
from .files import File
from .stacks import MAX_READ_BYTES, to_native_frame

TIFF_SUFFIXES = (".tif", ".tiff")
_IMAGE_AXES = "YXSCZ"  # rows, columns, samples, channels and depth
_METADATA_TAG, _NO_DATA_TAG = 42112, 42113  # GDAL's
_MIN_IS_WHITE, _MIN_IS_BLACK, _PALETTE = 0, 1, 3  # photometric interpretations


class Tiff:
    """Time is the axis labelled T, or else an unlabelled first axis. Any other, such as depth, becomes channels."""

    def __init__(self, file: Any, user_axes: str | None) -> None:
        """`user_axes`, such as THW, replace the labels of a file that has as many axes and no T."""
        self.file, self.series = file, file.series[0]
        axes, shape = self.series.axes, self.series.shape
        if user_axes and len(user_axes) == len(axes) and "T" not in axes and "N" not in user_axes:
            axes = user_axes.replace("H", "Y").replace("W", "X")
        # Pages that were written one at a time may each be a series.
        is_image = {*axes} <= {*_IMAGE_AXES}
        self.frame_series = [series for series in file.series if series.shape == shape] if is_image else []
        self.time_axis = time_axis = max(axes.find("T"), 0)
        require(
            self.frame_series or axes[time_axis] not in _IMAGE_AXES, f"its axes are {axes}; save it with time first"
        )
        self.axes = axes if self.frame_series else axes[:time_axis] + axes[time_axis + 1 :]
        self.shape = shape if self.frame_series else shape[:time_axis] + shape[time_axis + 1 :]
        self.length = len(self.frame_series) or shape[time_axis]
        self.height, self.width = (self.shape[self.axes.index(axis)] for axis in "YX")
        self.channels = prod(self.shape) // (self.height * self.width)
        self.is_picture = self.series.dtype in (np.uint8, bool) and self.series.keyframe.photometric != _MIN_IS_BLACK

    def is_truncated(self) -> bool:
        """Whether the last readable page links to a page past the end of the file."""
        handle, layout = self.file.filehandle, self.file.tiff
        handle.seek(self.file.pages.next_page_offset)
        content = handle.read(layout.offsetsize)
        return len(content) < layout.offsetsize or unpack(layout.offsetformat, content)[0] >= handle.size

    def iterate_frames(self) -> Iterator[NDArray]:
        """The `[H,W,C]` frames in order."""
        require_source_size(self.width, self.height, self.channels)
        require(self.series.dtype.kind in "buif", f"it holds {self.series.dtype} values, not real numbers")
        no_data, gain, offset = _read_gdal_packing(self.series.keyframe.tags)
        for values in self._read_time_steps():
            spatial_first = np.moveaxis(values.reshape(self.shape), [self.axes.index(axis) for axis in "YX"], [0, 1])
            frame_HWC = to_native_frame(spatial_first.reshape(self.height, self.width, self.channels))
            if self.is_picture:
                frame_HWC = self._apply_photometric(frame_HWC)
            else:
                frame_HWC = mask_nodata(frame_HWC, no_data)
                if (gain, offset) != (1, 0):
                    frame_HWC = frame_HWC.astype(get_float_dtype(frame_HWC.dtype), copy=False) * gain + offset
            yield frame_HWC

    def _apply_photometric(self, frame_HWC: NDArray) -> NDArray:
        """From palette indices or white-is-zero samples to intensities."""
        page = self.series.keyframe
        if page.photometric == _PALETTE and frame_HWC.shape[2] == 1:
            colormap_3N = page.colormap >> (8 if page.colormap.max() > 255 else 0)  # some writers store 8 bits
            return colormap_3N.T.astype(np.uint8).take(frame_HWC[..., 0], 0, mode="clip")
        return ~frame_HWC if page.photometric == _MIN_IS_WHITE else frame_HWC

    def _read_time_steps(self) -> Iterator[NDArray]:
        outer_count = prod(self.series.shape[: self.time_axis])
        if self.frame_series:
            yield from (series.asarray() for series in self.frame_series)
        elif len(self.series) % (outer_count * self.length):  # the file lists fewer pages than it has times
            require(
                self.series.nbytes <= MAX_READ_BYTES,
                f"it has {self.series.nbytes:,} bytes in one page, over 2 GiB; save it as BigTIFF",
            )
            yield from np.moveaxis(self.series.asarray(), self.time_axis, 0)
        else:
            page_indices = np.arange(len(self.series)).reshape(outer_count, self.length, -1)
            for frame_index in range(self.length):
                yield self.file.asarray(key=page_indices[:, frame_index].ravel().tolist(), series=0)


def _read_gdal_packing(tags: Any) -> tuple[float | None, float, float]:
    """The no-data value, the gain and the offset. FMI nests its own items, escaped, inside GDAL's."""
    metadata = html.unescape(html.unescape(tags.valueof(_METADATA_TAG, "")))
    items = {
        name: float(value) for name, value in re.findall(r'<Item name="(Nodata|Gain|Offset)">([-\d.]+)<', metadata)
    }
    no_data = tags.valueof(_NO_DATA_TAG, items.get("Nodata"))
    return None if no_data is None else float(no_data), items.get("Gain", 1), items.get("Offset", 0)


@contextmanager
def open_tiff(file: File, axes: str | None = None) -> Iterator[Tiff]:
    import tifffile

    try:
        with file.open() as stream, tifffile.TiffFile(stream) as tiff:  # pyright: ignore[reportArgumentType]
            yield Tiff(tiff, axes)
    except (tifffile.TiffFileError, RuntimeError, IndexError, StructError) as error:
        raise UserError(f"it is damaged, or is no TIFF ({error})") from error
