"""Frame sources for array files: `.npy`, `.npz` and multi-page TIFF."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import IO
from zipfile import ZIP_STORED, BadZipFile, ZipFile

from numpy.typing import NDArray

from ..core.errors import UserError, require
from .files import File
from .frame_sources import DecodedFrame, FrameIndexEntry, FrameSource
from .stacks import MAX_READ_BYTES, Stack, read_npy_header
from .tiffs import TIFF_SUFFIXES, open_tiff
from .truncation import TRUNCATED

ARRAY_SUFFIXES = (".npy", ".npz")
_MAX_CACHED_STORED_BYTES = 2**26  # a member that is read whole also has its checksum verified
_ACTION_NAME = re.compile(r"(^|[/._])actions(\.npy)?$")
_INPUT_LETTER = re.compile(r"(?<![A-Za-z])[Xx](?![a-z])|(?<=[a-z])X(?![a-z])")
_TRUNCATED_TIFF = f"{TRUNCATED}: its list of pages continues past the end of the file"


def _assign_frame_times(
    source: ArrayFile | TiffPages, frames: Iterator[NDArray], first_index: int = 0
) -> Iterator[DecodedFrame]:
    return (source.build_frame(index / source.rate, 0, frame) for index, frame in enumerate(frames, first_index))


@dataclass(frozen=True)
class ArrayFile(FrameSource):
    """One clip of an array."""

    file: File
    rate: float
    axes: str | None = None
    member: str | None = None  # the array's name in an .npz
    clip_index: int = 0
    has_clip_axis: bool = False
    continuation_member: str | None = None  # the array that has each clip's later frames, as Y_train does for X_train

    @contextmanager
    def open(self) -> Iterator[Stack]:
        require(self.file.size, "the file is empty")
        require(self.member or self.file.suffix != ".npz", "it is damaged, or holds no array with three or more axes")
        with _open_npz_member(self.file, self.member) if self.member else self.file.open() as stream:
            yield Stack(stream, self.axes, has_clips=bool(self.continuation_member))

    def _list_parts(self) -> list[ArrayFile]:
        continuation = replace(self, member=self.continuation_member)
        return [self, continuation] if self.continuation_member else [self]

    def read_length_and_rate(self) -> tuple[int, float]:
        with self.open() as stack:
            frame_count = (
                stack.length if self.member else stack.count_frames_within(stack.clip_count - 1, self.file.size)
            )
            require(
                frame_count == stack.length,
                f"{TRUNCATED}: its header promises {stack.length} frames, and it has {frame_count}",
            )
        return self._count_frames(), self.rate

    def _count_frames(self) -> int:
        frame_count = 0
        for part in self._list_parts():
            with part.open() as stack:
                frame_count += (
                    stack.length if self.member else stack.count_frames_within(self.clip_index, self.file.size)
                )
        return frame_count

    def iterate_frame_index(self) -> Iterator[FrameIndexEntry | None]:
        return (
            FrameIndexEntry(index / self.rate, is_entry=self.file.crc is None) for index in range(self._count_frames())
        )

    def decode(self, preserve_format: bool = False) -> Iterator[DecodedFrame | str]:
        return self.decode_from(0)

    def decode_from(self, seconds: float) -> Iterator[DecodedFrame | str]:
        first_index, offset = round(seconds * self.rate), 0
        for part in self._list_parts():
            with part.open() as stack:
                frames = stack.iterate_frames(self.clip_index, max(first_index - offset, 0))
                yield from _assign_frame_times(self, frames, max(first_index, offset))
                offset += stack.length


def is_action_name(name: str) -> bool:
    """Whether a file or an `.npz` member holds the actions of other frames."""
    return bool(_ACTION_NAME.search(name))


@contextmanager
def _open_npz_member(file: File, member: str) -> Iterator[IO[bytes]]:
    """A large uncompressed member is read in place."""
    try:
        with file.open() as stream, ZipFile(stream) as archive:
            info = archive.getinfo(member)
            is_read_in_place = info.compress_type == ZIP_STORED and info.file_size > _MAX_CACHED_STORED_BYTES
            with archive.open(member) if is_read_in_place else io.BytesIO(_read_npz_member(file, member)) as content:
                yield content
    except BadZipFile as error:
        raise UserError(f"it is damaged ({error})") from error


@lru_cache(2)
def _read_npz_member(file: File, member: str) -> bytes:
    """The decompressed `member`.

    It is cached, because each of its clips would otherwise decompress it from the start.
    """
    with file.open() as stream, ZipFile(stream) as archive:
        byte_count = archive.getinfo(member).file_size
        require(byte_count <= MAX_READ_BYTES, f"it has {byte_count:,} bytes, over 2 GiB; save it without compression")
        return archive.read(member)


def _pair_members(shapes: dict[str, tuple[int, ...]]) -> dict[str, str | None]:
    """Each array of frames and its continuation: `X_train` and `Y_train`, if only their second axes differ."""
    pairs: dict[str, str | None] = {}
    for name, shape in shapes.items():
        other_name = _INPUT_LETTER.sub(lambda match: {"X": "Y", "x": "y"}[match[0]], name, count=1)
        other_shape = shapes.get(other_name, ()) if other_name != name else ()
        is_pair = len(shape) > 3 and (shape[0], *shape[2:]) == (*other_shape[:1], *other_shape[2:])
        pairs[name] = other_name if is_pair else None
    return {name: other_name for name, other_name in pairs.items() if name not in pairs.values()}


def list_array_clips(file: File, rate: float, axes: str | None) -> list[FrameSource]:
    """One source per clip. An unreadable `file` gives one source, which raises the error when it is read."""
    file_source, arrays, clips = ArrayFile(file.name, file, rate, axes), [], []
    with suppress(ValueError, OSError, BadZipFile):
        if file.suffix == ".npz":
            with file.open() as stream, ZipFile(stream) as archive:
                shapes = {name: read_npy_header(archive.open(name))[0] for name in archive.namelist()}
            shapes = {name: shape for name, shape in shapes.items() if len(shape) > 2 and not is_action_name(name)}
            arrays = [
                replace(
                    file_source, name=f"{file.name}/{name.removesuffix('.npy')}", member=name, continuation_member=other
                )
                for name, other in _pair_members(shapes).items()
            ]
    for array in arrays or [file_source]:
        clip_count = 1
        with suppress(ValueError, OSError), array.open() as stack:
            clip_count, array = stack.clip_count, replace(array, has_clip_axis="N" in stack.axes)
        clip_sources = (
            replace(array, name=f"{array.name}/{clip_index:0{len(str(clip_count))}}", clip_index=clip_index)
            for clip_index in range(clip_count)
        )
        clips += clip_sources if clip_count > 1 else [array]
    return clips


@dataclass(frozen=True)
class TiffPages(FrameSource):
    file: File
    rate: float
    axes: str | None = None

    def read_length_and_rate(self) -> tuple[int, float]:
        with open_tiff(self.file, self.axes) as tiff:
            require(not tiff.is_truncated(), _TRUNCATED_TIFF)
            return tiff.length, self.rate

    def iterate_frame_index(self) -> Iterator[FrameIndexEntry | None]:
        with open_tiff(self.file, self.axes) as tiff:
            return (FrameIndexEntry(index / self.rate) for index in range(tiff.length))

    def decode(self, preserve_format: bool = False) -> Iterator[DecodedFrame | str]:
        with open_tiff(self.file, self.axes) as tiff:
            yield from _assign_frame_times(self, tiff.iterate_frames())
            if tiff.is_truncated():
                yield _TRUNCATED_TIFF


def has_multiple_pages(file: File, axes: str | None) -> bool:
    if file.suffix in TIFF_SUFFIXES:
        with suppress(ValueError, OSError), open_tiff(file, axes) as tiff:
            return tiff.length > 1
    return False
