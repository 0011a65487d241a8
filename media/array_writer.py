"""Writing frames to a `.npy` file, with the input's dtype and axes and without a temporary copy."""

import errno
import os
from math import prod
from typing import IO, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from ..core.errors import require
from ..core.values import cast_values
from .reader import Pixels
from .writer import WriterCheckpoint, sync_stream

_ALLOCATION_CHUNK_BYTES = 2**24


class ArrayLayout(NamedTuple):
    axes: str  # an ordering of THW, optionally with N and C
    clip_count: int
    frame_count: int  # per clip. Exact for an array input, and an estimate for a video, whose first axis is T
    nodata_encoding: tuple[float, np.dtype] | None = None  # the input's marker and dtype, which NaN goes back to


class ArrayWriter:
    """Each `end` call closes one clip.

    If the first axis is T and there is no N, frames are appended. Otherwise they are stored through a memory map.
    """

    def __init__(
        self,
        file: IO[bytes],
        layout: ArrayLayout,
        is_grey: bool,
        has_uniform_timing: bool,
        checkpoint: WriterCheckpoint,
    ) -> None:
        self.file, self.layout, self.is_grey, self.has_uniform_timing = file, layout, is_grey, has_uniform_timing
        self.write_count = checkpoint.frame_count  # excludes the missing frames
        self.clip_index, self.frame_index, self.has_missing_frames = checkpoint.state or (0, 0, False)
        self.sizes: dict[str, int] = {}
        self.mapped_NTHWC: np.memmap | None = None
        self.notes: list[str] = []

    def write(self, time: float, pixels: Pixels, native: object = None) -> None:
        pixels_HWC = pixels()[..., :1] if self.is_grey else pixels()
        fill_value = np.nan if pixels_HWC.dtype.kind == "f" else 0
        if self.layout.nodata_encoding:
            fill_value, dtype = self.layout.nodata_encoding
            pixels_HWC = cast_values(np.where(np.isnan(pixels_HWC), fill_value, pixels_HWC), dtype)
        if not self.sizes:
            self._open_array(pixels_HWC)
        for _ in range(round(time) - self.frame_index if self.has_uniform_timing else 0):
            self._store_frame(np.full_like(pixels_HWC, fill_value))
            self.has_missing_frames = True
        if self.has_missing_frames:
            self.notes[:] = [f"Frames that are still missing are {fill_value:g} in the array. --fill holes makes them."]
        self._store_frame(pixels_HWC)
        self.write_count += 1

    def save_checkpoint(self) -> WriterCheckpoint:
        if self.mapped_NTHWC is not None:
            self.mapped_NTHWC.flush()
        return WriterCheckpoint(
            self.write_count, sync_stream(self.file), (self.clip_index, self.frame_index, self.has_missing_frames)
        )

    def end(self, time: float) -> None:
        if self.mapped_NTHWC is None:
            self._write_header(self.frame_index)  # NumPy pads the header so that the first axis can change in place
        else:
            self._require_frame_count(self.frame_index == self.layout.frame_count, self.frame_index)
        self.clip_index, self.frame_index = self.clip_index + 1, 0

    def _open_array(self, first_HWC: NDArray) -> None:
        axes, self.dtype = self.layout.axes, first_HWC.dtype
        self.sizes = dict(
            zip("NTHWC", (self.layout.clip_count, self.layout.frame_count, *first_HWC.shape), strict=True)
        )
        byte_count, is_appended = prod(self.sizes.values()) * self.dtype.itemsize, axes[0] == "T" and "N" not in axes
        if not self.write_count:
            self._allocate_array(byte_count, is_appended)
        if is_appended:
            return
        data_offset = self.file.tell() - byte_count
        stored_axes = axes + "".join(axis for axis in "NC" if axis not in axes)
        mapped = np.memmap(self.file, self.dtype, "r+", data_offset, tuple(self.sizes[axis] for axis in stored_axes))
        self.mapped_NTHWC = cast(np.memmap, mapped.transpose([stored_axes.index(axis) for axis in "NTHWC"]))

    def _allocate_array(self, byte_count: int, is_appended: bool) -> None:
        disk_status = os.fstatvfs(self.file.fileno())
        free_bytes = disk_status.f_bavail * disk_status.f_frsize
        if disk_status.f_blocks and byte_count > free_bytes:  # some FUSE file systems report a size of 0
            raise OSError(errno.ENOSPC, f"the array needs {byte_count:,} bytes, and {free_bytes:,} are free")
        self._write_header(self.layout.frame_count)
        # Allocate every block first: on a full disk, a store to a sparse mapping raises SIGBUS instead of OSError.
        for offset in range(0, 0 if is_appended else byte_count, _ALLOCATION_CHUNK_BYTES):
            self.file.write(bytes(min(_ALLOCATION_CHUNK_BYTES, byte_count - offset)))
        self.file.flush()

    def _write_header(self, frame_count: int) -> None:
        shape = tuple(frame_count if axis == "T" else self.sizes[axis] for axis in self.layout.axes)
        self.file.seek(0)
        np.lib.format.write_array_header_1_0(
            self.file, {"descr": np.lib.format.dtype_to_descr(self.dtype), "fortran_order": False, "shape": shape}
        )

    def _store_frame(self, frame_HWC: NDArray) -> None:
        if self.mapped_NTHWC is None:
            frame_axes = self.layout.axes[1:] + "C" * ("C" not in self.layout.axes)
            frame = frame_HWC.transpose(["HWC".index(axis) for axis in frame_axes])
            self.file.write(frame.astype(self.dtype, copy=False).tobytes())
        else:
            self._require_frame_count(self.frame_index < self.layout.frame_count, self.frame_index + 1)
            self.mapped_NTHWC[self.clip_index, self.frame_index] = frame_HWC
        self.frame_index += 1

    def _require_frame_count(self, is_valid: bool, actual_count: int) -> None:
        require(
            is_valid,
            f"Clip {self.clip_index} of the input array gives {actual_count} output frames, "
            f"but its header implies {self.layout.frame_count}.",
        )
