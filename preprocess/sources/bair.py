"""BAIR robot pushing: the tar, its TFRecord files, or directories of extracted frames."""

import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import IO, ClassVar, NamedTuple

import numpy as np
from crc32c import crc32c

from ...core.errors import require
from ...core.shards import SourceIssue
from ...media.files import File, Listing
from ...media.frame_sources import FrameChunk, ImageSequence
from ...media.images import FrameTransform
from ...media.numbering import NumberedImage, deduplicate_images, match_image_files
from ..source import Plan, Source, SplitRange, WorkItem

FRAME_RATE, TRAJECTORY_LENGTH, FRAME_SIDE, ACTION_SIZE = 10, 30, 64, 4
VALIDATION_INTERVAL = 20
_RECORD_PATH = re.compile(
    r"/(?P<directory>(?:train|test)/traj_(?P<first>\d+)_to_(?P<last>\d+))\.tfrecords?$", re.IGNORECASE
)
_FRAME_PATH = re.compile(
    r"/(?P<directory>(?:train|test)/(?:example_|traj_(?P<first>\d+)_to_\d+/))(?P<index>\d+)/(?P<number>\d+)\.\w+$"
)
_MAX_RECORD_BYTES = 2**28


class TrajectorySplit(NamedTuple):
    """Assigns every twentieth training trajectory to val.

    A source's name ends with its index relative to `first_trajectory`.
    """

    first_trajectory: int
    seed: int

    def __call__(self, source: str) -> list[SplitRange]:
        if source.startswith("test"):
            return [SplitRange("test")]
        trajectory = self.first_trajectory + int(re.split("[/_]", source)[-1])
        return [SplitRange("train" if (trajectory + self.seed + 1) % VALIDATION_INTERVAL else "val")]


class Bair(Source):
    flips: ClassVar = "both"

    @property
    def channels(self) -> int:
        return 3

    def find(self) -> Listing:
        listing = self.list_input_files()
        records = [file for file in listing.files if _RECORD_PATH.search(file.full_name)]
        # Extracted frames next to the records would duplicate their trajectories.
        files = records or match_image_files(_FRAME_PATH, listing.files)
        expected = "BAIR's tar, files like train/traj_0_to_255.tfrecords, or frames like train/example_0/0000.png"
        return listing.require_files(files, expected, self.input)

    def plan(self, listing: Listing) -> Plan:
        items: dict[str, WorkItem] = {}
        directories: dict[tuple[str, int], dict[int, list[NumberedImage]]] = defaultdict(lambda: defaultdict(list))
        for file in sorted(listing.files, key=lambda file: (file.size, not file.archived)):  # the largest copy wins
            if match := _RECORD_PATH.search(file.full_name):
                name, first_trajectory = match["directory"].lower(), int(match["first"])
                frame_count = max(int(match["last"]) - first_trajectory + 1, 1) * TRAJECTORY_LENGTH
                read = partial(read_records, file, name, self.frame_transform)
                items[name] = WorkItem(name, frame_count, read, TrajectorySplit(first_trajectory, self.seed))
            elif match := _FRAME_PATH.search(file.full_name):
                directory = directories[match["directory"], int(match["first"] or 0)]
                directory[int(match["index"])].append(NumberedImage(int(match["number"]), file))
        for (directory, first_trajectory), trajectories in directories.items():
            counts_from_one = directory.endswith("/") and 0 not in trajectories  # as SVG's converter does
            for index, images in trajectories.items():
                sequence = ImageSequence(f"{directory}{index}", deduplicate_images(images), FRAME_RATE)
                get_split_ranges = TrajectorySplit(first_trajectory - counts_from_one, self.seed)
                items[sequence.name] = WorkItem(
                    sequence.name, len(sequence.images), partial(sequence.read, self.frame_transform), get_split_ranges
                )
        return Plan([items[name] for name in sorted(items, key=_get_natural_sort_key)])


def _get_natural_sort_key(name: str) -> list[int | str]:
    return [int(part) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def read_records(file: File, name: str, transform: FrameTransform) -> Iterator[FrameChunk | SourceIssue]:
    from tfrecord import example_pb2

    with file.open() as stream:
        for index, record in enumerate(_iterate_records(stream)):
            source, steps = f"{name}/{index}", []
            if record is None:
                yield SourceIssue(source=source, reason="its record fails its checksum")
                continue
            features = example_pb2.Example.FromString(record).features.feature  # pyright: ignore
            while (key := f"{len(steps)}/image_aux1/encoded") in features:
                steps.append(b"".join(features[key].bytes_list.value))
            if not steps or {len(step) for step in steps} != {FRAME_SIDE * FRAME_SIDE * 3}:
                yield SourceIssue(source=source, reason="it has no raw 64x64 RGB frames under N/image_aux1/encoded")
                continue
            frames_THWC = np.frombuffer(b"".join(steps), np.uint8).reshape(-1, FRAME_SIDE, FRAME_SIDE, 3)
            times = [step / FRAME_RATE for step in range(len(steps))]
            actions = [[*features[f"{step}/action"].float_list.value] for step in range(len(steps))]
            actions_TA = np.array(actions, np.float32) if {*map(len, actions)} == {ACTION_SIZE} else None
            yield FrameChunk(source, 0, times, np.stack([*map(transform, frames_THWC)]), actions_TA=actions_TA)
            if len(steps) < TRAJECTORY_LENGTH:
                yield SourceIssue(source=source, reason=f"it ends after {len(steps)} of its {TRAJECTORY_LENGTH} steps")


def _iterate_records(stream: IO[bytes]) -> Iterator[bytes | None]:
    """Yield each record, or None for a corrupt one.

    tfrecord's reader accepts only local paths, and skips the checksums.
    """
    for index in count():
        header = stream.read(12)
        require(header or index, "the file is empty")
        if not header:
            return
        message = f"the file is cut off or damaged after {index} trajectories, which are kept"
        require(header[8:] == _compute_masked_crc(header[:8]), message)
        [length] = struct.unpack("<Q", header[:8])
        require(length <= _MAX_RECORD_BYTES, message)
        record, checksum = stream.read(length), stream.read(4)
        require(len(checksum) == 4, message)
        yield record if checksum == _compute_masked_crc(record) else None


def _compute_masked_crc(content: bytes) -> bytes:
    """TFRecord's masked CRC-32C."""
    crc = crc32c(content)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
