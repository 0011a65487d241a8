"""Reading clips of any length from shards by byte range, without reading a whole tar."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from itertools import accumulate, islice
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from upath import UPath

from .errors import require
from .frames import FrameShape
from .shard_files import ShardFiles, Span
from .shards import IndexEntry, read_index, read_manifest
from .tiles import TILE_RANGE_BYTES, TILE_SIZE, decode_tiles, get_tile_range
from .timing import seconds_to_frames
from .values import normalize_values


class Clip(NamedTuple):
    frames_THWC: NDArray
    times_T: NDArray[np.float64]  # in frame intervals, from 0


class Position(NamedTuple):
    """The start of a clip: the index of a segment, and a frame index in that segment."""

    segment_index: int
    start: int


class Crop(NamedTuple):
    frame_index: int  # relative to a Position
    top: int
    left: int
    height: int
    width: int


class _IndexedSample(NamedTuple):
    shard_index: int
    entry: IndexEntry

    def get_row_span(self, first_row: int, row_count: int) -> Span:
        """The byte range of rows of raw frames. Row indices continue from one frame to the next."""
        row_bytes = prod(self.entry.frame[1:]) * np.dtype(self.entry.dtype).itemsize
        start = self.entry.offset + first_row * row_bytes
        return Span(self.shard_index, start, start + row_count * row_bytes)

    def get_tile_table_span(self, frame_index: int, crop: Crop) -> Span:
        """The byte range of the tile table's entries for the rows of tiles that `crop` overlaps."""
        row_count, column_count = (len(get_tile_range(0, side)) for side in self.entry.frame[:2])
        tile_rows = get_tile_range(crop.top, crop.height)
        row_bytes = TILE_RANGE_BYTES * column_count
        start = self.entry.tiles + (frame_index * row_count + tile_rows.start) * row_bytes
        stop = start + len(tile_rows) * row_bytes
        return Span(self.shard_index, start, stop)

    def is_continued_by(self, entry: IndexEntry) -> bool:
        """Whether `entry` starts at the next frame. Several jobs write one video, and one may have failed."""
        previous, following = self.entry.sample, entry.sample
        return (previous.source, previous.first_frame + len(previous.times)) == (
            following.source,
            following.first_frame,
        )


class Clips:
    """One split, as segments of consecutive frames. A clip lies within one segment."""

    def __init__(self, directory: UPath, split: str) -> None:
        self.directory, self.split = directory, split
        self.manifest = read_manifest(directory)
        shards = self.manifest.splits[split].shards
        self.files = ShardFiles(directory, shards)
        self.segments: list[list[_IndexedSample]] = []
        with ThreadPoolExecutor(16) as pool:
            for shard_index, entries in enumerate(pool.map(partial(read_index, directory), shards)):
                for entry in entries:
                    if not (entry.sample.continues and self.segments and self.segments[-1][-1].is_continued_by(entry)):
                        self.segments.append([])
                    self.segments[-1].append(_IndexedSample(shard_index, entry))
        self._cumulative_lengths = [
            list(accumulate(len(indexed.entry.sample.times) for indexed in segment)) for segment in self.segments
        ]
        self.lengths = np.array([ends[-1] for ends in self._cumulative_lengths], int)

    @cached_property
    def frame_shapes(self) -> list[FrameShape]:
        """The distinct frame shapes of the split, sorted by their shorter side."""
        return sorted(
            {FrameShape(*segment[0].entry.frame) for segment in self.segments},
            key=lambda shape: (min(shape[:2]), shape),
        )

    @cached_property
    def source_lengths(self) -> NDArray[np.float64]:
        """For each segment, the total frame count of its source."""
        source_N = np.unique([segment[0].entry.sample.source for segment in self.segments], return_inverse=True)[1]
        return np.bincount(source_N, self.lengths).astype(float)[source_N]

    def normalize_frames(self, frames: NDArray) -> NDArray:
        """Scale measured values by the dataset's range. 8-bit frames are returned unchanged, which is cheaper."""
        return frames if self.manifest.range is None else normalize_values(frames, self.manifest.range)

    def require_length(self, length: int, purpose: str) -> None:
        requirement = f"{purpose} needs {length} consecutive frames from the {self.split} split of {self.directory}"
        require(self.segments, f"{requirement}, but that split is empty.")
        require(self.lengths.max() >= length, f"{requirement}, but its longest segment has {self.lengths.max()}.")

    def list_disjoint_clips(self, length: int, limit: int | None = None) -> list[Position]:
        """Non-overlapping clips of `length` frames: all of them, or `limit` clips spread evenly over the split."""
        positions = [
            Position(segment_index, start)
            for segment_index, frame_count in enumerate(self.lengths.tolist())
            for start in range(0, frame_count - length + 1, length)
        ]
        if limit is None or limit >= len(positions):
            return positions
        return [positions[index * len(positions) // limit] for index in range(limit)]

    def draw_random_clips(self, length: int, count: int, random: np.random.Generator) -> list[Position]:
        """Draw `count` clips uniformly from all clips of `length` frames, in all shards."""
        clip_counts = np.maximum(self.lengths - length + 1, 0)
        ends = clip_counts.cumsum()
        clip_indices = random.integers(ends[-1], size=count)
        segment_indices = np.searchsorted(ends, clip_indices, side="right")
        offsets = clip_indices - ends[segment_indices] + clip_counts[segment_indices]
        return list(map(Position, segment_indices.tolist(), offsets.tolist(), strict=True))

    def describe(self, position: Position) -> str:
        sample = self.segments[position.segment_index][0].entry.sample
        return f"{sample.source}, from frame {sample.first_frame + position.start}"

    def get_frame_shape(self, segment_index: int) -> FrameShape:
        return self.segments[segment_index][0].entry.frame

    def get_times(self, position: Position, length: int) -> NDArray[np.float64]:
        sample_ranges = list(self._iterate_sample_ranges(position, length))
        seconds = [
            time for indexed, frames in sample_ranges for time in indexed.entry.sample.times[frames.start : frames.stop]
        ]
        return seconds_to_frames(np.array(seconds), sample_ranges[0][0].entry.sample.interval).round(3)

    def read(self, position: Position, length: int) -> Clip:
        entry, times_T = self.segments[position.segment_index][0].entry, self.get_times(position, length)
        if entry.codec:
            full_frame_crops = [Crop(index, 0, 0, *entry.frame[:2]) for index in range(length)]
            return Clip(np.stack(self.read_crops(position, full_frame_crops)), times_T)
        height = entry.frame.height
        spans = [
            indexed.get_row_span(frames.start * height, len(frames) * height)
            for indexed, frames in self._iterate_sample_ranges(position, length)
        ]
        pixels = bytearray().join(self.files.read(spans))
        return Clip(np.frombuffer(pixels, entry.dtype).reshape(length, *entry.frame), times_T)

    def read_actions(self, position: Position, length: int) -> NDArray[np.float32]:
        """`[length,A]`. The manifest must have an `action_size`."""
        row_bytes = np.dtype(np.float32).itemsize * (self.manifest.action_size or 0)
        spans = [
            Span(shard_index, entry.actions + frames.start * row_bytes, entry.actions + frames.stop * row_bytes)
            for (shard_index, entry), frames in self._iterate_sample_ranges(position, length)
        ]
        return np.frombuffer(bytearray().join(self.files.read(spans)), np.float32).reshape(length, -1)

    def read_crops(self, position: Position, crops: Sequence[Crop]) -> list[NDArray]:
        """Return an `[H,W,C]` array for each crop. Only the tiles, or raw rows, that a crop overlaps are read."""
        segment, ends, frames = (
            self.segments[position.segment_index],
            self._cumulative_lengths[position.segment_index],
            [],
        )
        for crop in crops:
            index = bisect_right(ends, frame_index := position.start + crop.frame_index)
            frames.append((segment[index], frame_index - (ends[index - 1] if index else 0), crop))
        entry = segment[0].entry
        if entry.codec:
            return self._read_tiled(frames)
        spans = [
            indexed.get_row_span(frame * entry.frame.height + crop.top, crop.height) for indexed, frame, crop in frames
        ]
        rows = (np.frombuffer(content, entry.dtype).reshape(-1, *entry.frame[1:]) for content in self.files.read(spans))
        return [rows_HWC[:, crop.left : crop.left + crop.width] for rows_HWC, crop in zip(rows, crops, strict=True)]

    def _read_tiled(self, frames: list[tuple[_IndexedSample, int, Crop]]) -> list[NDArray]:
        tables, blocks, spans = (
            self.files.read([indexed.get_tile_table_span(frame, crop) for indexed, frame, crop in frames]),
            [],
            [],
        )
        for (indexed, _, crop), table in zip(frames, tables, strict=True):
            rows, columns = get_tile_range(crop.top, crop.height), get_tile_range(crop.left, crop.width)
            tile_ranges_RC2 = np.frombuffer(table, "<u4").reshape(len(rows), -1, 2)[:, columns.start : columns.stop]
            blocks.append(tile_ranges_RC2)
            start = indexed.entry.offset
            spans += [
                Span(indexed.shard_index, start + row[0][0], start + row[-1][1]) for row in tile_ranges_RC2.tolist()
            ]
        contents, images = iter(self.files.read(spans)), []
        for ((shard_index, entry), _, crop), tile_ranges_RC2 in zip(frames, blocks, strict=True):
            assert entry.codec
            rows = list(islice(contents, len(tile_ranges_RC2)))
            try:
                block_HWC = decode_tiles(rows, tile_ranges_RC2, entry.codec, entry.dtype, entry.frame.channels)
            except RuntimeError as error:
                raise self.files.build_damage_error(shard_index, "damaged") from error
            images.append(block_HWC[crop.top % TILE_SIZE :, crop.left % TILE_SIZE :][: crop.height, : crop.width])
        return images

    def _iterate_sample_ranges(self, position: Position, length: int) -> Iterator[tuple[_IndexedSample, range]]:
        """Yield each sample that the clip overlaps, with the range of that sample's frames in the clip."""
        segment, ends = self.segments[position.segment_index], self._cumulative_lengths[position.segment_index]
        start, stop = position.start, position.start + length
        for index in range(bisect_right(ends, start), bisect_left(ends, stop) + 1):
            first = ends[index - 1] if index else 0
            yield segment[index], range(max(start, first) - first, min(stop, ends[index]) - first)
