"""One recording in several sources: numbered stacks that follow each other, or a sequence for each slice."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ..core.errors import require
from .arrays import TiffPages
from .frame_sources import DecodedFrame, FrameSource, ImageSequence

_SLICE_INDEX = re.compile(r"(?<![a-z])(?:z|c|ch|channel|slice|band)[-_]?(\d+)", re.IGNORECASE)


@dataclass(frozen=True)
class JoinedStacks(FrameSource):
    parts: list[TiffPages]

    def read_length_and_rate(self) -> tuple[int, float]:
        return sum(part.read_length_and_rate()[0] for part in self.parts), self.parts[0].rate

    def decode(self, preserve_format: bool = False) -> Iterator[DecodedFrame | str]:
        yield f"{len(self.parts)} numbered stacks are read as one recording, from {self.parts[0].name} on"
        frame_count, shapes = 0, set()
        for part in self.parts:
            for item in part.decode(preserve_format):
                if isinstance(item, DecodedFrame):
                    shapes.add(item.pixels()[0].shape)
                    require(len(shapes) == 1, f"the frames of {part.name} differ in shape from the earlier stacks'")
                    item, frame_count = item._replace(seconds=frame_count / part.rate), frame_count + 1
                yield item


@dataclass(frozen=True)
class StackedSlices(FrameSource):
    parts: list[ImageSequence]

    def read_length_and_rate(self) -> tuple[int, float]:
        return self.parts[0].read_length_and_rate()

    def decode(self, preserve_format: bool = False) -> Iterator[DecodedFrame | str]:
        yield f"the {len(self.parts)} slices of each time are read as channels"
        for items in zip(*(part.decode(preserve_format) for part in self.parts), strict=True):
            frames = [item for item in items if isinstance(item, DecodedFrame)]
            require(len(frames) == len(items), "; ".join(item for item in items if isinstance(item, str)))
            frame_HWC = np.concatenate([frame.pixels()[0] for frame in frames], 2)
            yield frames[0]._replace(pixels=lambda frame_HWC=frame_HWC: (frame_HWC, 1.0))


def join_sources(sources: list[FrameSource]) -> FrameSource | None:
    """The recording that `sources` make up, or None if their names do not say that they are one."""
    stacks = [source for source in sources if isinstance(source, TiffPages)]
    if len(stacks) == len(sources) > 1 and len({re.sub(r"\d+(?=\D*$)", "", stack.name) for stack in stacks}) == 1:
        numbered = sorted((int(re.findall(r"\d+", f"0 {stack.name}")[-1]), index) for index, stack in enumerate(stacks))
        is_counter = all(first + 1 == second for (first, _), (second, _) in pairwise(numbered))
        if is_counter and len({*map(_get_slice_indices, stacks)}) == 1:
            return JoinedStacks(stacks[0].name, [stacks[index] for _, index in numbered], nodata=stacks[0].nodata)
    slices = sorted((source for source in sources if isinstance(source, ImageSequence)), key=_get_slice_indices)
    keys = {(_SLICE_INDEX.sub("", source.name), *(image.number for image in source.images)) for source in slices}
    if len(slices) == len(sources) > 1 and len(keys) == 1:
        return StackedSlices(slices[0].name, slices, nodata=slices[0].nodata)
    return None


def _get_slice_indices(source: FrameSource) -> tuple[int, ...]:
    return tuple(map(int, _SLICE_INDEX.findall(source.name)))
