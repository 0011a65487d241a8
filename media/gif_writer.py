"""Writing an animated GIF frame by frame, with a palette for each frame and 1-bit alpha."""

import struct
from fractions import Fraction
from typing import IO

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import GifImagePlugin, Image

from .reader import Pixels
from .writer import WriterCheckpoint, sync_stream

_MIN_DELAY = 2  # centiseconds; browsers replace a shorter delay with 10
_MAX_DELAY = 2**16 - 1
MAX_GIF_RATE = 100 // _MIN_DELAY
_TRANSPARENT_INDEX = 255
_KEEP, _RESTORE_BACKGROUND = 1, 2  # disposal methods


class GifWriter:
    """FFmpeg's encoder is not used because it leaves an opaque frame visible under a following transparent one."""

    def __init__(
        self,
        file: IO[bytes],
        rate: Fraction,
        pixel_aspect: Fraction,
        loop_count: int | None,
        checkpoint: WriterCheckpoint,
    ) -> None:
        """`loop_count` is 0 to repeat forever, and None to play once."""
        self.file, self.rate, self.pixel_aspect, self.loop_count = file, rate, pixel_aspect, loop_count
        self.pending_HWC: NDArray | None = None  # its delay is known only with the next frame's time
        self.displayed_HWC: NDArray | None = None
        self.frame_count, (self.elapsed_centiseconds,) = checkpoint.frame_count, checkpoint.state or (0,)
        self.is_restoring = bool(checkpoint.byte_count)  # the next frame is in the file, and restores `displayed_HWC`
        self.notes: list[str] = []

    def write(self, time: float, pixels: Pixels, native: object = None) -> None:
        frame_HWC = pixels()
        frame_HWC = (frame_HWC >> 8).astype(np.uint8) if frame_HWC.dtype == np.uint16 else frame_HWC
        if self.pixel_aspect != 1:  # browsers ignore a GIF's aspect ratio field
            scale_x, scale_y = float(max(self.pixel_aspect, 1)), float(max(1 / self.pixel_aspect, 1))
            frame_HWC = np.atleast_3d(cv2.resize(frame_HWC, None, fx=scale_x, fy=scale_y))
        frame_HWC = frame_HWC.repeat(3, 2) if frame_HWC.shape[2] == 1 else frame_HWC
        self.frame_count += 1
        if self.is_restoring:
            self.displayed_HWC, self.is_restoring = frame_HWC, False
            return
        if self.pending_HWC is not None:
            self._write_pending_frame(time)
        elif self.displayed_HWC is None:
            self._write_header(*frame_HWC.shape[:2])
        self.pending_HWC = frame_HWC

    def save_checkpoint(self) -> WriterCheckpoint:
        """A resumed writer needs the displayed frame and the pending frame again."""
        if self.displayed_HWC is None and not self.is_restoring:
            return WriterCheckpoint()
        buffered_count = (self.displayed_HWC is not None) + (self.pending_HWC is not None)
        return WriterCheckpoint(self.frame_count - buffered_count, sync_stream(self.file), (self.elapsed_centiseconds,))

    def end(self, time: float) -> None:
        self._write_pending_frame(time)
        self.file.write(b";")

    def _write_header(self, height: int, width: int) -> None:
        self.file.write(b"GIF89a" + struct.pack("<2H3B", width, height, 0x70, 0, 0))  # no global palette
        if self.loop_count is not None:
            self.file.write(b"!\xff\x0bNETSCAPE2.0" + struct.pack("<2BHB", 3, 1, self.loop_count, 0))

    def _write_pending_frame(self, end_time: float) -> None:
        assert self.pending_HWC is not None
        frame_HWC, left, top = self.pending_HWC, 0, 0
        delay = min(max(_MIN_DELAY, round(100 * end_time / self.rate) - self.elapsed_centiseconds), _MAX_DELAY)
        if frame_HWC.shape[2] == 4:
            options = {"disposal": _RESTORE_BACKGROUND, "transparency": _TRANSPARENT_INDEX}
        else:
            options = {"disposal": _KEEP}
            if self.displayed_HWC is not None:  # store only the rectangle that changed
                changed_HW = (frame_HWC != self.displayed_HWC).any(2).astype(np.uint8)
                left, top, width, height = cv2.boundingRect(changed_HW)
                frame_HWC = frame_HWC[top : top + max(height, 1), left : left + max(width, 1)]
        image = _quantize_frame(frame_HWC)
        self.file.writelines(
            GifImagePlugin.getdata(image, (left, top), duration=10 * delay, include_color_table=True, **options)
        )
        self.displayed_HWC, self.elapsed_centiseconds = self.pending_HWC, self.elapsed_centiseconds + delay


def _quantize_frame(frame_HWC: NDArray[np.uint8]) -> Image.Image:
    """A palette image. With alpha, `_TRANSPARENT_INDEX` is reserved for pixels under half opacity."""
    has_alpha = frame_HWC.shape[2] == 4
    is_opaque_HW = frame_HWC[..., 3] >= 128 if has_alpha else np.ones(frame_HWC.shape[:2], bool)
    indices_HW, palette = np.full(is_opaque_HW.shape, _TRANSPARENT_INDEX, np.uint8), b""
    if is_opaque_HW.any():
        indices_HW[is_opaque_HW], palette = _index_colours(frame_HWC[is_opaque_HW, :3], 256 - has_alpha)
    image = Image.fromarray(indices_HW)
    image.putpalette(palette.ljust(3 * 256, b"\0"))
    return image


def _index_colours(pixels_N3: NDArray[np.uint8], max_colour_count: int) -> tuple[NDArray, bytes]:
    """Each pixel's index, and the RGB palette. It is exact if the colours fit, which Pillow's median cut is not."""
    image = Image.fromarray(pixels_N3[None])
    if image.getcolors(max_colour_count) is None:
        quantized = image.quantize(max_colour_count)
        return np.asarray(quantized)[0], bytes(quantized.getpalette() or [])
    _, first_indices, indices_N = np.unique(pixels_N3 @ (1 << 16, 1 << 8, 1), return_index=True, return_inverse=True)
    return indices_N, pixels_N3[first_indices].tobytes()
