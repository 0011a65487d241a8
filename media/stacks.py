"""Frames in a NumPy array, read one at a time where its layout allows."""

from collections.abc import Iterator
from math import prod
from typing import IO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from ..core.errors import require
from ..core.frames import MAX_CHANNELS, require_source_size

MAX_READ_BYTES = 2**31
_MAX_SHORT_AXIS = 4  # an axis this short is not a height, width, time or clip axis


def parse_axes(text: str) -> str:
    axes = text.strip().upper()
    require(
        {*"THW"} <= {*axes} <= {*"NTCHW"} and len({*axes}) == len(axes),
        "axes are T, H and W, and perhaps N for clips and C for channels, in the array's order, as in TNHW; "
        f"got {text!r}",
    )
    return axes


def _infer_axes(shape: tuple[int, ...], has_clips: bool) -> str | None:
    """The axis order that `shape` implies, or None if it is ambiguous. With `has_clips`, it starts with N and T."""
    if has_clips and len(shape) == 4:
        return "NTHW"
    if len(shape) == 3:
        return "THW" if min(shape[1:]) > _MAX_SHORT_AXIS else None
    leading_axes = "NT"[5 - len(shape) :]
    if len(shape) not in (4, 5) or (
        leading_axes == "NT" and shape[1] <= _MAX_SHORT_AXIS and not has_clips
    ):  # it could be NCTHW
        return None
    first, middle, last = shape[-3:]
    if last <= _MAX_SHORT_AXIS < middle or last <= MAX_CHANNELS < min(first, middle):
        return f"{leading_axes}HWC"
    # With four axes, a longer second axis could be N or T.
    max_channels = MAX_CHANNELS if leading_axes == "NT" else _MAX_SHORT_AXIS
    return f"{leading_axes}CHW" if first <= max_channels and min(middle, last) > max(first, _MAX_SHORT_AXIS) else None


def to_native_frame(values: NDArray) -> NDArray:
    """Convert to native byte order, and booleans to 0 and 255."""
    return values * np.uint8(255) if values.dtype == bool else values.astype(values.dtype.newbyteorder("="), copy=False)


def read_npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    return (npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0)(file)


class Stack:
    def __init__(self, file: IO[bytes], axes: str | None, has_clips: bool = False) -> None:
        """`axes` is ignored unless it has one letter for each of the array's axes."""
        shape, is_fortran, self.dtype = read_npy_header(file)
        self.file, self.data_offset = file, file.tell()
        require(self.dtype.kind in "buif", f"it holds {self.dtype} values, not numbers")
        require(3 <= len(shape) <= 5, f"its shape is {[*shape]}; an array needs 3 to 5 axes, such as [T,H,W]")
        require(min(shape[1:]), f"its shape is {[*shape]}; every axis after the first needs a length >= 1")
        self.axes = axes if axes and len(axes) == len(shape) else _infer_axes(shape, has_clips) or ""
        examples = {3: "THW or HWT", 4: "TCHW, NTHW or TNHW", 5: "NTCHW or NCTHW"}[len(shape)]
        require(
            self.axes,
            f"its shape is {[*shape]}, which can be read in several ways; name its axes, such as {examples} "
            "(N counts clips), with data.axes or --axes",
        )
        element_strides = [prod(shape[:axis] if is_fortran else shape[axis + 1 :]) for axis in range(len(shape))]
        self.sizes = dict.fromkeys("NC", 1) | dict(zip(self.axes, shape, strict=True))
        self.strides = dict.fromkeys("NC", 0) | {
            axis: stride * self.dtype.itemsize for axis, stride in zip(self.axes, element_strides, strict=True)
        }
        require_source_size(self.sizes["W"], self.sizes["H"], self.sizes["C"])
        self.clip_count, self.length = self.sizes["N"], self.sizes["T"]

    def count_frames_within(self, clip_index: int, file_bytes: int) -> int:
        remaining_bytes = file_bytes - self._get_offset(clip_index, 0) - self._count_spanned_bytes("HWC")
        return max(0, min(self.length, remaining_bytes // max(self.strides["T"], 1) + 1))

    def iterate_frames(self, clip_index: int, first_index: int = 0) -> Iterator[NDArray]:
        """The `[H,W,C]` frames of clip `clip_index`, from `first_index`."""
        if self._count_spanned_bytes("HWC") > self.dtype.itemsize * prod(self.sizes[axis] for axis in "HWC"):
            require(
                self._count_spanned_bytes("THWC") <= MAX_READ_BYTES,
                f"its frames are not contiguous, and a clip spans {self._count_spanned_bytes('THWC'):,} bytes, "
                "over 2 GiB; save it in C order, with time first",
            )
            yield from self._read_values("THWC", clip_index, 0)[first_index:]
        else:
            yield from (
                self._read_values("HWC", clip_index, frame_index) for frame_index in range(first_index, self.length)
            )

    def _get_offset(self, clip_index: int, frame_index: int) -> int:
        return self.data_offset + clip_index * self.strides["N"] + frame_index * self.strides["T"]

    def _count_spanned_bytes(self, axes: str) -> int:
        """The byte count from the first value along `axes` to the end of the last."""
        return self.dtype.itemsize + sum((self.sizes[axis] - 1) * self.strides[axis] for axis in axes)

    def _read_values(self, axes: str, clip_index: int, frame_index: int) -> NDArray:
        self.file.seek(self._get_offset(clip_index, frame_index))
        content = self.file.read(self._count_spanned_bytes(axes))
        require(
            len(content) == self._count_spanned_bytes(axes),
            f"it is cut off: its header promises {self.length} frames, and {frame_index} are there",
        )
        shape, strides = ([table[axis] for axis in axes] for table in (self.sizes, self.strides))
        return to_native_frame(np.ndarray(shape, self.dtype, content, 0, strides))
