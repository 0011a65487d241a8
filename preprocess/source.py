"""The interface of a data source, and the work items that it plans."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, NamedTuple

from pydantic import BeforeValidator, Field, NonNegativeInt
from upath import UPath

from ..core.errors import require
from ..core.frames import MAX_STORED_SIDE, FrameShape
from ..core.settings import Settings
from ..core.shards import SourceIssue
from ..core.storage import resolve_location
from ..core.values import ValueRange
from ..media.files import Listing, list_files
from ..media.frame_sources import FrameChunk
from ..media.images import FrameTransform


class SplitRange(NamedTuple):
    """The frames numbered from `start` up to `stop` go to a split."""

    split: str
    start: int = 0
    stop: int | None = None


SplitRanges = Callable[[str], list[SplitRange]]  # maps a source's name to its split ranges
MAX_JOBS = 256


class WorkItem(NamedTuple):
    """The unit of work: whole sources, or a part of one. It is sent to a worker, so it must be picklable."""

    name: str
    frames: int  # an estimate, for dividing the work and for the progress bar
    read: Callable[[], Iterator[FrameChunk | SourceIssue]]
    get_split_ranges: SplitRanges
    interval: float | None = None  # the median frame interval in seconds; None if the frame rate is constant
    has_scene_cuts: bool = False
    may_be_duplicate: bool = False  # whether to compare it with the other sources
    pixel_format: tuple[str, int] | None = None  # the dtype name and channel count that its frames must have
    stored_numbers: range | None = None  # for a part, the numbers of the frames that it stores


class FixedSplitRanges(NamedTuple):
    split_ranges: list[SplitRange]

    def __call__(self, _source: str) -> list[SplitRange]:
        return self.split_ranges


def assign_whole_source(split: str) -> FixedSplitRanges:
    return FixedSplitRanges([SplitRange(split)])


@dataclass
class Plan:
    work_items: list[WorkItem] = field(default_factory=list)
    skipped: list[SourceIssue] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    range: ValueRange | None = None  # the `data.range` setting, if set
    replan: Callable[[list[list[str]]], Plan] | None = None  # takes the groups of duplicate sources


def _normalise_size(size: object) -> str:
    text = str(size).strip().lower()
    if text == "native" or (re.fullmatch(r"max[1-9][0-9]{0,3}", text) and int(text[3:]) <= MAX_STORED_SIDE):
        return text
    match = re.fullmatch(r"([0-9]{1,9})(?:x([0-9]{1,9}))?", text)
    sides = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
    require(
        all(1 <= side <= MAX_STORED_SIDE for side in sides),
        f"use N, WxH, maxN or native, with sides from 1 to {MAX_STORED_SIDE}",
    )
    return "{}x{}".format(*sides)


Size = Annotated[str, BeforeValidator(_normalise_size)]


class Source(Settings, ABC):
    """The `data` section of a recipe."""

    flips: ClassVar[str] = "none"
    seeded: ClassVar[bool] = True  # False if the source makes no random choice
    source: str
    input: str | None = None
    size: Size = "64x64"
    seed: NonNegativeInt = 0
    shard_megabytes: Annotated[float, Field(ge=0.01, le=4000)] = 128
    jpeg_quality: Annotated[int, Field(ge=1, le=100)] | None = None  # for large frames; None is lossless
    timeout: Annotated[float, Field(gt=0, le=86_400)] = 60  # max seconds between a decoder's frames

    @property
    @abstractmethod
    def channels(self) -> int: ...

    @property
    def frame(self) -> FrameShape | None:
        """The stored frame shape, or None if frames keep their aspect ratio."""
        size = self.frame_transform.size
        return size and FrameShape(*size, self.channels)

    @property
    def locations(self) -> list[UPath]:
        return [resolve_location(self.input)] if self.input else []

    @property
    def frame_transform(self) -> FrameTransform:
        if self.size == "native" or self.size.startswith("max"):
            return FrameTransform(None, self.channels, None if self.size == "native" else int(self.size[3:]))
        width, height = map(int, self.size.split("x"))
        return FrameTransform((height, width), self.channels)

    @abstractmethod
    def find(self) -> Listing:
        """List the relevant input files without decoding them. Raise UserError if the input is unusable."""

    @abstractmethod
    def plan(self, listing: Listing) -> Plan:
        """Divide the input into work items, deterministically. Ray is running when this is called."""

    @property
    def input_location(self) -> UPath:
        require(self.input, f"Say where the {self.source} files are: INPUT, or data.input in a recipe.")
        return resolve_location(self.input or "")

    def list_input_files(self) -> Listing:
        return list_files(self.input_location)
