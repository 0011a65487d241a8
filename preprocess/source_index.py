"""Indexing a source without decoding all of it: its frame shape, timestamps and independently decodable parts."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.errors import require
from ..core.frames import MAX_CHANNELS, FrameShape
from ..core.shards import SourceIssue
from ..media.frame_sources import FrameNumberer, FrameSource
from ..media.images import FrameTransform
from .decoder import DECODER

PART_MARGIN = 6  # extra frames that a part reads on each side, for deinterlacing and scene cut detection
_SOURCES_PER_TASK = 16
_FRAMES_PER_HEARTBEAT = 64


class SourceIndex(NamedTuple):
    """Describes the frames of a source that will be stored."""

    frame: FrameShape
    dtype: str
    numbers_T: NDArray[np.int64]
    seconds_T: NDArray[np.float64]
    keyframe_indices: list[int]  # indices into `numbers_T` at which decoding can start

    @property
    def length(self) -> int:
        return int(self.numbers_T[-1]) + 1

    @property
    def kind(self) -> str:
        """The dtype class and colour, as text. Sources of one kind can share a value range."""
        values = "8-bit" if self.dtype == "uint8" else "float" if "float" in self.dtype else "integer"
        return f"{values} {self.frame.colour}"

    @property
    def interval(self) -> float:
        intervals = np.diff(self.seconds_T)[np.diff(self.numbers_T) == 1]
        return round(float(np.median(intervals)), 9) if len(intervals) else 1.0

    def split_into_parts(self, min_frame_count: int) -> list[range]:
        """Return ranges of indices into `numbers_T`, each of about `min_frame_count` frames or more."""
        starts = [0]
        for start in (keyframe_index + PART_MARGIN for keyframe_index in self.keyframe_indices):
            if start - starts[-1] >= min_frame_count and len(self.numbers_T) - start >= min_frame_count / 2:
                starts.append(start)
        return list(map(range, starts, [*starts[1:], len(self.numbers_T)], strict=True))


def index_sources(
    frame_sources: list[FrameSource], transform: FrameTransform, fps: float | None, timeout: float
) -> list[SourceIndex | SourceIssue]:
    import ray

    task, starts = ray.remote(_index_batch), range(0, len(frame_sources), _SOURCES_PER_TASK)
    batches = [
        task.remote(frame_sources[start : start + _SOURCES_PER_TASK], transform, fps, timeout) for start in starts
    ]
    return [result for batch in ray.get(batches) for result in batch]


def _index_batch(
    frame_sources: list[FrameSource], transform: FrameTransform, fps: float | None, timeout: float
) -> list[SourceIndex | SourceIssue]:
    results = (
        DECODER.read(frame_source.name, _SourceIndexer(frame_source, transform, fps), timeout)
        for frame_source in frame_sources
    )
    return [next(item for item in list(items) if not isinstance(item, int)) for items in results]


class _SourceIndexer(NamedTuple):
    frame_source: FrameSource
    transform: FrameTransform
    fps: float | None

    def __call__(self) -> Iterator[SourceIndex | int]:
        """Yield heartbeat counts, which reset the decoder timeout, and then the index.

        Raise UserError if fewer than two frames would be stored.
        """
        first_frames, reasons = [], []
        for count, item in enumerate(self.frame_source.read(self.transform, self.fps)):
            if isinstance(item, SourceIssue):
                reasons.append(item.reason)
            elif item.times and len(first_frames := [*first_frames, item.pixels_THWC[0]]) == 2:
                break
            yield count
        require(
            len(first_frames) == 2,
            "; ".join([*reasons[:5], "it has only one frame" if first_frames else "it has no frames"]),
        )
        channel_count = first_frames[0].shape[2]
        require(
            channel_count <= MAX_CHANNELS, f"its frames have {channel_count} channels, over the limit of {MAX_CHANNELS}"
        )
        numberer, numbers, seconds, keyframe_indices = FrameNumberer(self.fps), [], [], []
        for count, entry in enumerate(self.frame_source.iterate_frame_index()):
            if entry and entry.is_entry:
                keyframe_indices.append(len(numbers))
            if entry and (number := numberer.next(entry.seconds, entry.lost_before)) is not None:
                numbers.append(number)
                seconds.append(entry.seconds)
            if count % _FRAMES_PER_HEARTBEAT == 0:
                yield count
        yield SourceIndex(
            FrameShape(*first_frames[0].shape),
            first_frames[0].dtype.name,
            np.array(numbers),
            np.array(seconds),
            keyframe_indices,
        )
