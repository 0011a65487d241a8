"""The interface of the writers for each kind of output."""

import os
from typing import IO, NamedTuple, Protocol

import av

from .reader import Pixels


class WriterCheckpoint(NamedTuple):
    """What a new writer needs to continue a partial output. The default is an empty output."""

    frame_count: int = 0  # the `write` calls that need not be repeated
    byte_count: int = 0  # of the partial file
    state: tuple[int, ...] = ()


class Writer(Protocol):
    """`time` is in output frame intervals from the first frame."""

    notes: list[str]

    def write(self, time: float, pixels: Pixels, native: av.VideoFrame | None = None) -> None: ...

    def save_checkpoint(self) -> WriterCheckpoint:
        """Sync the partial output to disk. This has no effect on the finished output."""
        ...

    def end(self, time: float) -> None:
        """Finish the output. `time` is the end of the last frame's display interval."""


def sync_stream(file: IO[bytes]) -> int:
    """Return the file's position, once everything before it is on disk."""
    file.flush()
    os.fsync(file.fileno())
    return file.tell()
