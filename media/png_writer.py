"""Writing frames to a directory of PNG files."""

import struct
import zlib
from collections.abc import Callable
from pathlib import Path

import cv2

from ..core.storage import sync_file
from .images import is_grey
from .reader import Pixels
from .writer import WriterCheckpoint

_HEADER_BYTES = 33  # the PNG signature and the IHDR chunk
_ICC_COLOUR_SPACE = slice(16, 20)


class PngWriter:
    def __init__(
        self,
        directory: Path,
        store_grey: bool,
        has_uniform_timing: bool,
        get_input_name: Callable[[int], str] | None,
        icc_profile: bytes | None,
        checkpoint: WriterCheckpoint,
    ) -> None:
        """With `get_input_name`, each file has the stem of the input file at its index. Otherwise it has the index."""
        directory.mkdir(exist_ok=True)
        self.directory, self.store_grey, self.has_uniform_timing = directory, store_grey, has_uniform_timing
        self.get_input_name, self.icc_profile = get_input_name, icc_profile
        self.frame_count, self.unsynced_paths = checkpoint.frame_count, list[Path]()
        self.notes: list[str] = []

    def write(self, time: float, pixels: Pixels, native: object = None) -> None:
        index = round(time) if self.has_uniform_timing else self.frame_count  # a missing frame leaves a gap
        pixels_HWC = pixels()
        if self.store_grey and is_grey(pixels_HWC):
            image = pixels_HWC[..., 0]
        else:
            image = cv2.cvtColor(pixels_HWC, cv2.COLOR_RGBA2BGRA if pixels_HWC.shape[2] == 4 else cv2.COLOR_RGB2BGR)
        content = cv2.imencode(".png", image)[1].tobytes()
        if self.icc_profile and self.icc_profile[_ICC_COLOUR_SPACE] == (b"GRAY" if image.ndim == 2 else b"RGB "):
            content = content[:_HEADER_BYTES] + _pack_icc_chunk(self.icc_profile) + content[_HEADER_BYTES:]
        stem = Path(self.get_input_name(index)).stem if self.get_input_name else f"{index:06d}"
        (path := self.directory / f"{stem}.png").write_bytes(content)
        self.unsynced_paths.append(path)
        self.frame_count += 1

    def save_checkpoint(self) -> WriterCheckpoint:
        while self.unsynced_paths:
            sync_file(self.unsynced_paths.pop())
        return WriterCheckpoint(self.frame_count)

    def end(self, time: float) -> None:
        pass


def _pack_icc_chunk(icc_profile: bytes) -> bytes:
    chunk = b"iCCP" + b"ICC profile\0\0" + zlib.compress(icc_profile)
    return struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
