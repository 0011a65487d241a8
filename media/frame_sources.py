"""The `FrameSource` interface, and its implementations for video files and image sequences.

A source raises an error when it cannot be read any further. The frames that it has already yielded remain valid.
"""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import pairwise
from math import floor
from typing import NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from ..core.errors import UserError, require
from ..core.frames import MAX_SOURCE_FRAMES
from ..core.shards import SourceIssue
from ..core.streams import map_ahead
from ..core.timing import CLOCK_TICK
from ..core.values import mask_nodata, require_no_sentinel
from .colour import has_measured_values
from .files import File
from .image_files import decode_image, read_format_key
from .images import FrameTransform, is_opaque
from .numbering import NumberedImage, format_image_name
from .palettes import decode_indices
from .telecine import Cadence, Picture, space_film_times
from .truncation import TRUNCATED, find_truncation
from .video import Video, open_video

_HEADER_THREADS = 8


class FrameChunk(NamedTuple):
    """Consecutive frames numbered from `first`, at their stored size. A gap in the numbers is a discontinuity."""

    source: str
    first: int
    times: list[float]  # seconds
    pixels_THWC: NDArray
    after_loss: bool = False  # a discontinuity that the frame numbers do not show
    actions_TA: NDArray[np.float32] | None = None


class FrameIndexEntry(NamedTuple):
    """A frame's properties that are available without decoding it."""

    seconds: float
    lost_before: int = 0
    is_entry: bool = False  # decoding can start here


class FrameNumberer:
    """Assigns frame numbers. With `fps`, only the first frame of each 1/fps seconds is kept and counted."""

    def __init__(self, fps: float | None) -> None:
        self.fps, self.kept_count, self.lost_count, self.last_slot = fps, 0, 0, -1

    def next(self, seconds: float, lost_before: int) -> int | None:
        """The frame's number, or None if `fps` drops it."""
        self.lost_count += lost_before
        slot = floor((seconds + CLOCK_TICK) * self.fps) if self.fps else self.last_slot + 1
        if slot == self.last_slot:
            return None
        require(self.kept_count < MAX_SOURCE_FRAMES, f"it is over the limit of {MAX_SOURCE_FRAMES:,} frames")
        self.kept_count, self.last_slot = self.kept_count + 1, slot
        return self.kept_count - 1 + self.lost_count


class DecodedFrame(NamedTuple):
    """A frame whose pixel conversion is deferred, so that a frame dropped by `fps` is never converted."""

    seconds: float
    lost_before: int
    pixels: Callable[[], tuple[NDArray, float]]  # returns [H,W,C] and the pixel aspect ratio
    native: av.VideoFrame | None = None  # only for a video file's pictures
    nodata_encoding: tuple[float, np.dtype] | None = None  # the marker that became NaN, and the dtype that it had


@dataclass(frozen=True)
class FrameSource(ABC):
    name: str
    nodata: float | None = field(default=None, kw_only=True)  # a marker of missing pixels that the user has named

    @abstractmethod
    def decode(self, preserve_format: bool = False) -> Iterator[DecodedFrame | str]:
        """Frames, and a message for each loss.

        Pictures have no alpha, and those of a video have 8 bits, unless `preserve_format` is set. Measured values
        always keep their type.
        """

    @abstractmethod
    def read_length_and_rate(self) -> tuple[int, float]:
        """The approximate frame count, and the frame rate."""

    def iterate_frame_index(self) -> Iterator[FrameIndexEntry | None]:
        """An index entry for each frame. None is a heartbeat, which resets the caller's timeout."""
        with suppress(ValueError):  # `read` reports the error
            yield from (FrameIndexEntry(*item[:2]) for item in self.decode() if isinstance(item, DecodedFrame))

    def decode_from(self, seconds: float) -> Iterator[DecodedFrame | str]:
        """Decode from `seconds`, or from an earlier time if the source cannot seek there."""
        return self.decode()

    def decode_format_samples(self) -> Iterator[NDArray]:
        """Frames `[H,W,C]` that, with the first frame, cover every dtype and channel count in the source."""
        return iter(())

    def build_frame(self, seconds: float, lost_before: int, frame_HWC: NDArray) -> DecodedFrame:
        """`nodata` becomes NaN. A marker that the user has not named raises UserError."""
        encoding = None if self.nodata is None else (self.nodata, frame_HWC.dtype)
        require_no_sentinel(masked_HWC := mask_nodata(frame_HWC, self.nodata))
        return DecodedFrame(seconds, lost_before, lambda: (masked_HWC, 1.0), nodata_encoding=encoding)

    def read(self, transform: FrameTransform, fps: float | None = None) -> Iterator[FrameChunk | SourceIssue]:
        numberer = FrameNumberer(fps)
        for item in self.decode():
            if isinstance(item, str):
                yield SourceIssue(source=self.name, reason=item)
            else:
                yield self._build_chunk(item, transform, numberer.next(item.seconds, item.lost_before))

    def read_part(self, transform: FrameTransform, numbers: dict[float, int]) -> Iterator[FrameChunk | SourceIssue]:
        """Read the frames whose times in seconds are the keys of `numbers`, and give them those frame numbers."""
        last_seconds, lost_count = max(numbers), 0
        for item in self.decode_from(min(numbers)):
            if isinstance(item, str):
                yield SourceIssue(source=self.name, reason=item)
            elif item.seconds > last_seconds:
                return
            else:
                number, lost_count = numbers.get(item.seconds), lost_count + item.lost_before
                yield self._build_chunk(item, transform, number)._replace(after_loss=lost_count > 0)
                lost_count = lost_count if number is None else 0

    def _build_chunk(self, item: DecodedFrame, transform: FrameTransform, number: int | None) -> FrameChunk:
        if number is None:  # an empty chunk is a heartbeat
            return FrameChunk(self.name, 0, [], np.empty((0, 0, 0, 0), np.uint8))
        return FrameChunk(self.name, number, [item.seconds], transform(*item.pixels())[None])


@dataclass(frozen=True)
class UnreadableSource(FrameSource):
    """It raises its error when it is read, so that the other sources of a dataset are not affected."""

    error: UserError

    def decode(self, preserve_format: bool = False) -> Iterator[DecodedFrame | str]:
        raise self.error

    def read_length_and_rate(self) -> tuple[int, float]:
        raise self.error


@dataclass(frozen=True)
class VideoFile(FrameSource):
    file: File
    uses_nvdec: bool = False  # in `decode`

    @cached_property
    def cadence(self) -> Cadence | None:
        """The cadence of the video's hard pulldown, or None if it has none."""
        with self.open() as video:
            return video.find_cadence()

    def read_length_and_rate(self) -> tuple[int, float]:
        with self.open() as video:
            # A raw stream, or a browser's recording, has no length in its header.
            packets = (1 for packet in video.container.demux(video.stream) if packet.size)
            return video.expected_frames if video.expected_frames > 1 else sum(packets), video.rate

    def iterate_frame_index(self) -> Iterator[FrameIndexEntry | None]:
        packet_times = []
        with self.open() as video:
            for packet_time in video.iterate_packet_times():
                packet_times.append(packet_time)
                yield None
            # Seeking in a zip member decompresses everything before the target.
            can_seek = video.can_seek and self.file.crc is None
        packet_times.sort()
        times = [time for time, _ in packet_times]
        if len(set(times)) < max(len(times), 2) or space_film_times(times) != times or self.cadence:
            yield from super().iterate_frame_index()
            return
        yield from (
            FrameIndexEntry(round(time - packet_times[0][0], 9), 0, is_key and can_seek)
            for time, is_key in packet_times
        )

    def decode(self, preserve_format: bool = False) -> Iterator[DecodedFrame | str]:
        preserve_format = preserve_format and not self._has_unused_alpha()
        with self.open(self.uses_nvdec) as video:
            yield from (
                self._build_decoded_frame(video, picture, preserve_format)
                for picture in video.decode_pictures(self.cadence)
            )
            yield from video.damage
            if not any(reason.startswith(TRUNCATED) for reason in video.damage):
                yield from filter(None, [find_truncation(self.file)])

    def decode_from(self, seconds: float) -> Iterator[DecodedFrame | str]:
        with self.open() as video:
            video.seek(seconds)
            for picture in video.decode_pictures():
                # Frames that reference data before the first key frame fail to decode, which is not damage.
                yield from video.damage if picture.seconds > seconds or not seconds else []
                video.damage.clear()
                yield self._build_decoded_frame(video, picture, False)
            yield from video.damage

    def _has_unused_alpha(self) -> bool:
        """Whether FFmpeg adds an alpha channel that is opaque in every frame."""
        with self.open() as video:
            frames = (
                video.to_upright_rgb(picture.frame, preserve_format=True)[0] for picture in video.decode_pictures()
            )
            return video.has_implicit_alpha and all(map(is_opaque, frames))

    @contextmanager
    def open(self, uses_nvdec: bool = False) -> Iterator[Video]:
        require(self.file.size, "the file is empty")
        with self.file.open() as file, open_video(file, uses_nvdec) as video:
            yield video

    def _build_decoded_frame(self, video: Video, picture: Picture, preserve_format: bool) -> DecodedFrame:
        if has_measured_values(picture.frame):
            values_HW1, pixel_aspect = video.to_upright_values(picture.frame)
            frame = self.build_frame(picture.seconds, picture.lost_before, values_HW1)
            return frame._replace(pixels=lambda: (frame.pixels()[0], pixel_aspect))
        require(self.nodata is None, "it is a video of pictures, which have no no-data value")
        convert_to_pixels = partial(video.to_upright_rgb, picture.frame, preserve_format)
        return DecodedFrame(picture.seconds, picture.lost_before, convert_to_pixels, picture.frame)


@dataclass(frozen=True)
class ImageSequence(FrameSource):
    """Stored frame numbers count from `origin`, or from the first image if it is None."""

    images: list[NumberedImage]
    rate: float
    origin: int | None = None
    reads_indices: bool = False  # whether a palette's indices are the data, and not its colours
    notes: tuple[str, ...] = ()

    def read_length_and_rate(self) -> tuple[int, float]:
        return len(self.images), self.rate

    @property
    def first_number(self) -> int:
        """The number in the first file's name. It is 0 for dated and unnumbered names."""
        return self.images[0].number

    @property
    def is_linear(self) -> bool:
        """Whether its values are linear light, with no transfer curve."""
        return self.images[0].file.suffix == ".exr"

    def read_first_image(self) -> bytes:
        """The file whose metadata the output keeps."""
        return self.images[0].file.read()

    def get_image_name(self, index: int) -> str:
        """The base name of the frame at `index`, counted from the first image, whether or not that file exists."""
        return format_image_name(self.images, self.first_number + index)

    @property
    def has_consecutive_images(self) -> bool:
        return len(self.images) < 2 or any(
            next_image.number <= image.number + 1 for image, next_image in pairwise(self.images)
        )

    def read(self, transform: FrameTransform, fps: float | None = None) -> Iterator[FrameChunk | SourceIssue]:
        require(
            self.has_consecutive_images,
            "no two of its images have consecutive numbers; number them 0, 1, 2 and so on",
        )
        yield from super().read(transform, fps)

    @property
    def _origin(self) -> int:
        return self.images[0].number if self.origin is None else self.origin

    def iterate_frame_index(self) -> Iterator[FrameIndexEntry | None]:
        previous_number = self._origin - 1
        for image in self.images:
            yield FrameIndexEntry(self._get_seconds(image), image.number - previous_number - 1, is_entry=True)
            previous_number = image.number

    def _get_seconds(self, image: NumberedImage) -> float:
        return (image.date.time if image.date else image.number - self._origin) / self.rate

    def decode(self, preserve_format: bool = False) -> Iterator[DecodedFrame | str]:
        for image, next_image in pairwise(self.images):
            require(
                image.number != next_image.number, f"{image.file.name} and {next_image.file.name} have the same number"
            )
        yield from self.notes
        yield from self._decode_images(self._origin, preserve_format)

    def decode_from(self, seconds: float) -> Iterator[DecodedFrame | str]:
        first_image = next(image for image in self.images if self._get_seconds(image) >= seconds)
        return self._decode_images(first_image.number, preserve_format=False)

    def decode_format_samples(self) -> Iterator[NDArray]:
        files, seen_keys = [image.file for image in self.images if not self.reads_indices], set()
        for file, key in zip(files, map_ahead(read_format_key, files, _HEADER_THREADS), strict=True):
            if key is not None and key not in seen_keys:
                with suppress(UserError):  # `decode` reports the damage
                    yield decode_image(file, keep_alpha=True)
                    seen_keys.add(key)

    def _decode_images(self, first_number: int, preserve_format: bool) -> Iterator[DecodedFrame | str]:
        expected_number, lost_count = first_number, 0
        images = [image for image in self.images if image.number >= first_number]
        for image, result in zip(images, self._read_images(images, preserve_format), strict=True):
            number, file = image.number, image.file
            if number > expected_number:
                yield (
                    f"image {expected_number} is missing"
                    if number == expected_number + 1
                    else f"images {expected_number} to {number - 1} are missing"
                )
            lost_count, expected_number = lost_count + number - expected_number, number + 1
            if isinstance(result, UserError):
                yield f"{posixpath.basename(file.name)} {result}"
                lost_count += 1
            else:
                yield self.build_frame(self._get_seconds(image), lost_count, result)
                lost_count = 0

    def _read_images(self, images: list[NumberedImage], preserve_format: bool) -> Iterator[NDArray | UserError]:
        for image in images:
            try:
                yield decode_indices(image.file) if self.reads_indices else decode_image(image.file, preserve_format)
            except UserError as error:
                yield error
