"""Converting one source's frame stream to samples. Only one sample's frames are buffered."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, tee, zip_longest
from math import inf
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.shards import Sample
from ..media.cuts import filter_cut_bursts, mark_cuts
from .source import SplitRange


class SourceFrame(NamedTuple):
    number: int
    seconds: float
    pixels_HWC: NDArray
    is_continuation: bool  # whether a clip may continue from the previous frame to this one
    action_A: NDArray | None = None


def split_at_scene_cuts(frames: Iterable[SourceFrame]) -> Iterator[SourceFrame]:
    frames, detector_frames = tee(frames)
    cut_flags = filter_cut_bursts(mark_cuts((frame.number, frame.pixels_HWC) for frame in detector_frames))
    return (
        frame._replace(is_continuation=False) if is_cut else frame
        for is_cut, frame in zip(cut_flags, frames, strict=True)
    )


def _assign_splits(
    frames: Iterator[SourceFrame], split_ranges: Sequence[SplitRange]
) -> Iterator[tuple[str, SourceFrame]]:
    """Yield `(split, frame)` for each range in turn. `split_ranges` is sorted by start, and its ranges may overlap."""
    buffered_frames: list[SourceFrame] = []
    for split_range, next_start in zip_longest(
        split_ranges, [split_range.start for split_range in split_ranges[1:]], fillvalue=inf
    ):
        assert isinstance(split_range, SplitRange)
        replayed_frames, buffered_frames = iter(buffered_frames), []
        for frame in chain(replayed_frames, frames):
            if frame.number >= next_start:
                buffered_frames.append(frame)
            if split_range.stop is not None and frame.number >= split_range.stop:
                break
            if frame.number >= split_range.start:
                yield (
                    split_range.split,
                    frame._replace(is_continuation=False) if frame.number == split_range.start else frame,
                )
        buffered_frames += [frame for frame in replayed_frames if frame.number >= next_start]
    for _ in frames:  # decode the remaining frames, so that damage in them is reported
        pass


def build_samples(
    source: str, frames: Iterator[SourceFrame], split_ranges: Sequence[SplitRange], interval: float, max_bytes: int
) -> Iterator[tuple[str, Sample, NDArray, NDArray | None]]:
    """Yield `(split, sample header, [T,H,W,C] frames, [T,A] actions)` for each sample of at most `max_bytes`."""
    sample_frames: list[SourceFrame] = []
    split = ""

    def build_sample() -> tuple[str, Sample, NDArray, NDArray | None]:
        header = Sample(
            source,
            sample_frames[0].number,
            [frame.seconds for frame in sample_frames],
            interval,
            sample_frames[0].is_continuation,
        )
        actions = [frame.action_A for frame in sample_frames if frame.action_A is not None]
        return (
            split,
            header,
            np.stack([frame.pixels_HWC for frame in sample_frames]),
            np.stack(actions) if actions else None,
        )

    for next_split, frame in _assign_splits(frames, split_ranges):
        # The 32 bytes allow for each frame's stored timestamp.
        if sample_frames and (
            not frame.is_continuation or (len(sample_frames) + 1) * (frame.pixels_HWC.nbytes + 32) > max_bytes
        ):
            yield build_sample()
            sample_frames = []
        split = next_split
        sample_frames.append(frame)
    if sample_frames:
        yield build_sample()
