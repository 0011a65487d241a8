"""One Ray task: reads work items and writes their shards."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import chain, groupby, islice

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict
from upath import UPath

from ..core.frames import FrameShape
from ..core.shard_writer import ShardWriter
from ..core.shards import SPLITS, Shard, SourceIssue
from ..core.values import ValueRange, compute_channel_ranges, merge_ranges
from ..media.frame_sources import FrameChunk
from .decoder import DECODER
from .duplicates import Signature, record_signature
from .samples import SourceFrame, build_samples, split_at_scene_cuts
from .source import Source, WorkItem

_SAMPLE_BYTES = 2**22


class JobResult(BaseModel):
    """What a finished job adds to the manifest."""

    model_config = ConfigDict(ser_json_inf_nan="constants")
    shards: dict[str, list[Shard]] = {}
    sources: dict[str, list[str]] = {}  # source names by split
    shapes: set[FrameShape] = set()
    action_sizes: dict[int, str] = {}  # a source for each size of action, where 0 is none
    extremes: dict[str, list[ValueRange]] = {}  # channel ranges of measured values, by split
    kept: list[str] = []  # names of the work items and sources that produced frames
    problems: list[SourceIssue] = []
    signatures: list[Signature] = []


def write_shards(
    name: str, items: list[WorkItem], out: UPath, settings: Source, report_progress: Callable[[int], None]
) -> JobResult:
    shard_bytes = int(settings.shard_megabytes * 10**6)
    result, sources = JobResult(), {split: {} for split in SPLITS}
    with ExitStack() as stack:
        writers = {
            split: stack.enter_context(ShardWriter(out, f"{split}-{name}", shard_bytes, settings.jpeg_quality))
            for split in SPLITS
        }
        for item in items:
            decoded = _track_progress(
                DECODER.read(item.name, item.read, settings.timeout), item.frames, report_progress
            )
            for source, events in groupby(decoded, lambda event: event.source):
                frames = _iterate_valid_frames(source, events, item, result.problems)
                if len(first_frames := list(islice(frames, 2))) < 2:
                    continue
                result.kept += {item.name: None, source: None}
                first_interval = (first_frames[1].seconds - first_frames[0].seconds) / (
                    first_frames[1].number - first_frames[0].number
                )
                frames = chain(first_frames, frames)
                frames = split_at_scene_cuts(frames) if item.has_scene_cuts else frames
                frames = _select_frames(frames, item.stored_numbers) if item.stored_numbers else frames
                frames = record_signature(source, frames, result.signatures) if item.may_be_duplicate else frames
                interval, max_bytes = item.interval or round(first_interval, 9), min(_SAMPLE_BYTES, shard_bytes // 2)
                samples = build_samples(source, frames, item.get_split_ranges(source), interval, max_bytes)
                for split, sample, pixels_THWC, actions_TA in samples:
                    writers[split].write(sample, pixels_THWC, actions_TA)
                    result.action_sizes.setdefault(0 if actions_TA is None else actions_TA.shape[1], source)
                    sources[split][source] = None
                    result.shapes.add(FrameShape(*pixels_THWC.shape[1:]))
                    if pixels_THWC.dtype != np.uint8:
                        ranges = [*result.extremes.get(split, []), compute_channel_ranges(pixels_THWC)]
                        result.extremes[split] = [merge_ranges(ranges)]
    result.shards = {split: writer.shards for split, writer in writers.items()}
    result.sources = {split: list(names) for split, names in sources.items()}
    return result


def _select_frames(frames: Iterable[SourceFrame], numbers: range) -> Iterator[SourceFrame]:
    return (frame for frame in frames if frame.number in numbers)


def _iterate_valid_frames(
    source: str, events: Iterable[FrameChunk | SourceIssue], item: WorkItem, issues: list[SourceIssue]
) -> Iterator[SourceFrame]:
    """Yield the valid frames of `events` one by one, and append every loss to `issues`."""
    frame_count, next_number, shape, initial_issue_count = 0, 0, None, len(issues)
    for event in events:
        if isinstance(event, SourceIssue):
            issues.append(event)
        elif event.times and (defect := _describe_defect(event.pixels_THWC, item)):
            issues.append(SourceIssue(source=source, reason=f"frame {event.first} {defect}"))
        elif event.times:
            is_continuation = (event.first, event.pixels_THWC.shape[1:]) == (
                next_number,
                shape,
            ) and not event.after_loss
            for index, (seconds, pixels_HWC) in enumerate(zip(event.times, event.pixels_THWC, strict=True)):
                action_A = None if event.actions_TA is None else event.actions_TA[index]
                yield SourceFrame(event.first + index, seconds, pixels_HWC, is_continuation or index > 0, action_A)
            frame_count += len(event.times)
            next_number = event.first + len(event.times)
            shape = event.pixels_THWC.shape[1:]
    if frame_count == 1 or (not frame_count and len(issues) == initial_issue_count):
        issues.append(SourceIssue(source=source, reason="it has only one frame" if frame_count else "it has no frames"))
    elif (
        frame_count
        and not item.stored_numbers
        and (expected_length := max(split_range.stop or 0 for split_range in item.get_split_ranges(source)))
        > next_number
    ):
        issues.append(
            SourceIssue(
                source=source, reason=f"it should have {expected_length} frames or more, but ends after {next_number}"
            )
        )


def _describe_defect(pixels_THWC: NDArray, item: WorkItem) -> str | None:
    if item.pixel_format not in (None, (pixels_THWC.dtype.name, pixels_THWC.shape[3])):
        return "has another depth or other channels than the first"
    return "has no data" if pixels_THWC.dtype.kind == "f" and not np.isfinite(pixels_THWC).any() else None


def _track_progress(
    events: Iterable[FrameChunk | SourceIssue], expected_count: int, report_progress: Callable[[int], None]
) -> Iterator[FrameChunk | SourceIssue]:
    """Yield `events`, reporting progress about once a second in increments that sum to `expected_count`."""
    decoded_count, reported_count, report_time = 0, 0, time.monotonic()
    for event in events:
        yield event
        decoded_count = min(expected_count, decoded_count + (len(event.times) if isinstance(event, FrameChunk) else 0))
        if time.monotonic() - report_time > 1:
            report_progress(decoded_count - reported_count)
            reported_count, report_time = decoded_count, time.monotonic()
    report_progress(expected_count - reported_count)
