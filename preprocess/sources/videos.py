"""User footage: video files, directories of numbered images, and arrays."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from ...core.errors import require
from ...core.frames import FrameShape
from ...core.settings import AsList
from ...core.shards import SPLITS, SourceIssue
from ...core.values import ValueRange, parse_range
from ...media.arrays import ArrayFile
from ...media.discovery import IMAGE_RATE, ReadOptions, group_footage, list_footage_files
from ...media.files import Listing
from ...media.frame_sources import FrameSource, ImageSequence, VideoFile
from ...media.images import FrameTransform
from ...media.numbering import NumberedImage
from ...media.stacks import parse_axes
from ..action_files import ActionArray, find_action_array, read_with_actions
from ..fixed_splits import assign_fixed_splits
from ..source import MAX_JOBS, FixedSplitRanges, Plan, Source, SplitRange, WorkItem, assign_whole_source
from ..source_index import PART_MARGIN, SourceIndex, index_sources
from ..splitting import MIN_SPLIT_FRAMES, TemporalSplit, find_named_splits, split_sources

_MIN_PART_FRAMES = 240
Fraction = Annotated[float, Field(ge=0, le=1)]
Patterns = Annotated[list[str], AsList, Field(min_length=1)] | None


class Videos(Source):
    color: Annotated[
        Literal["rgb", "grey", "native"], BeforeValidator(lambda name: str(name).lower().replace("gray", "grey"))
    ] = "rgb"
    axes: Annotated[str, AfterValidator(parse_axes)] | None = None  # axis order of arrays, such as TNHW
    variable: str | None = None  # of NetCDF, HDF5 and Zarr
    nodata: float | None = None  # the marker of missing pixels, if the files do not declare it
    range: Annotated[ValueRange, BeforeValidator(parse_range)] | None = None  # of measured values; computed if None
    fps: PositiveFloat | None = None  # max frames per second to keep
    image_fps: PositiveFloat = IMAGE_RATE  # the frame rate of images and stacks, which have no timestamps
    photos: bool = False  # keep single images, as textures for train.synthetic
    min_side: PositiveInt = 128  # a source with a shorter side is skipped, unless most of the footage is as small
    scene_cuts: bool = True  # split the footage at scene cuts
    val_fraction: Fraction = 0.1
    test_fraction: Fraction = 0.1
    split_by: Literal["auto", "source", "time"] = "auto"
    gap_frames: NonNegativeInt = 10
    train: Patterns = None  # glob patterns over the sources' names
    val: Patterns = None
    test: Patterns = None

    @property
    def channels(self) -> int:
        return 1 if self.color == "grey" else 3

    @property
    def frame(self) -> FrameShape | None:
        return None if self.color == "native" else super().frame

    @property
    def frame_transform(self) -> FrameTransform:
        return super().frame_transform._replace(channels=None) if self.color == "native" else super().frame_transform

    def find(self) -> Listing:
        require(
            self.val_fraction + self.test_fraction < 1,
            f"data.val_fraction + data.test_fraction must be < 1, got {self.val_fraction} + {self.test_fraction}, "
            "which would leave nothing to train on.",
        )
        require(
            self.split_by == "auto" or not self.split_patterns,
            f"data.split_by must be auto with data.train, data.val or data.test, got {self.split_by}.",
        )
        return list_footage_files(self.input_location)

    @property
    def split_patterns(self) -> dict[str, list[str]]:
        return {split: patterns for split in SPLITS if (patterns := getattr(self, split))}

    def plan(self, listing: Listing) -> Plan:
        frame_sources, single_images = group_footage(
            listing.files, self.image_fps, ReadOptions(self.axes, self.variable, self.nodata, self.color == "native")
        )
        photos = {issue.source for issue in single_images if self.photos}
        for file in listing.files:
            if file.name in photos:  # stored twice: the minimum source length, and too short for a gap task
                frame_sources.append(
                    ImageSequence(file.name, [NumberedImage(0, file), NumberedImage(1, file)], self.image_fps)
                )
        fixed_splits = assign_fixed_splits([frame_source.name for frame_source in frame_sources], self.split_patterns)
        unmatched_names = [source.name for source in frame_sources if self.train and source.name not in fixed_splits]
        frame_sources = [source for source in frame_sources if not self.train or source.name in fixed_splits]
        # Splits are assigned among the usable sources only, so that a broken file cannot leave one empty.
        results = index_sources(frame_sources, self.frame_transform, self.fps, self.timeout)
        indexes = {
            frame_source.name: item
            for frame_source, item in zip(frame_sources, results, strict=True)
            if isinstance(item, SourceIndex)
        }
        skipped = ([] if self.photos else single_images) + [item for item in results if isinstance(item, SourceIssue)]
        reason = "it matches none of data.train, data.val and data.test"
        skipped += [SourceIssue(source=name, reason=reason) for name in unmatched_names]
        for find_unusable in (_find_minority_kinds, self._find_small_sources):
            for issue in find_unusable(indexes) if indexes else []:
                skipped.append(issue)
                del indexes[issue.source]
        for index in indexes.values() if self.range else []:
            require(index.dtype != "uint8", "data.range is not for 8-bit frames, which run from 0 to 255.")
            require(
                len(self.range or ()) in (1, index.frame.channels),
                f"data.range needs one pair, or one for each of the {index.frame.channels} channels, got {self.range}.",
            )
        lengths = {name: index.length for name, index in indexes.items() if name not in photos}
        part_frames = max(_MIN_PART_FRAMES, sum(lengths.values()) // MAX_JOBS)
        video_files = {frame_source.name for frame_source in frame_sources if isinstance(frame_source, VideoFile)}
        named_splits = find_named_splits(lengths, video_files) if self.split_by == "auto" else {}
        if fixed_splits:  # the patterns decide which sources are in the splits that they name
            named_splits = {name: split for name, split in named_splits.items() if split not in self.split_patterns}
            named_splits |= {name: split for name, split in fixed_splits.items() if name in lengths}
        paired_names = [
            source.name for source in frame_sources if isinstance(source, ArrayFile) and source.continuation_member
        ]
        self._hold_out_last_windows([name for name in paired_names if name in lengths], lengths, named_splits, skipped)
        action_arrays = self._find_action_arrays(frame_sources, listing, lengths)
        holds_out = self.val_fraction + self.test_fraction > 0 or bool({*named_splits.values()} - {"train"})

        def build_plan(groups: Sequence[list[str]] = ()) -> Plan:
            plan = Plan(skipped=[*skipped], range=self.range, replan=build_plan)
            split_ranges = self._split_groups(lengths, named_splits, groups, plan) | dict.fromkeys(
                photos & {*indexes}, assign_whole_source("train").split_ranges
            )
            for frame_source in frame_sources:
                if frame_source.name in split_ranges:
                    may_be_duplicate = frame_source.name in lengths and len(lengths) > 1 and holds_out
                    may_be_duplicate &= len(paired_names) < len(frame_sources)  # windows overlap by design
                    index, actions = indexes[frame_source.name], action_arrays.get(frame_source.name)
                    plan.work_items += (
                        item._replace(read=partial(read_with_actions, item.read, actions)) if actions else item
                        for item in self._plan_work_items(
                            frame_source, index, split_ranges[frame_source.name], part_frames, may_be_duplicate
                        )
                    )
            return plan

        return build_plan()

    def _hold_out_last_windows(
        self, names: list[str], lengths: dict[str, int], named_splits: dict[str, str], skipped: list[SourceIssue]
    ) -> None:
        """Fill the unnamed splits from the end of `names`, in place, and leave a gap before each.

        Pairs of X and Y arrays are usually overlapping windows of one series, so a random choice would leak.
        """
        names = [name for name in names if named_splits.get(name, "train") == "train"]
        total_count, taken_splits = len(names), {*named_splits.values()}
        for split, fraction in (("test", self.test_fraction), ("val", self.val_fraction)):
            count, gap = round(total_count * fraction), max((lengths[name] - 1 for name in names), default=0)
            if split in taken_splits or not 0 < count < len(names) - gap:
                continue
            named_splits |= dict.fromkeys(names[-count:], split)
            for name in names[-count - gap : -count]:
                skipped.append(SourceIssue(source=name, reason=f"it may overlap the first clip of {split}"))
                del lengths[name]
                named_splits.pop(name, None)
            names = names[: -count - gap]

    def _find_action_arrays(
        self, frame_sources: list[FrameSource], listing: Listing, lengths: dict[str, int]
    ) -> dict[str, ActionArray]:
        files, arrays = {file.name: file for file in listing.files}, {}
        for source in frame_sources:
            if source.name in lengths and (array := find_action_array(source, files, lengths[source.name])):
                require(
                    not self.fps,
                    f"data.fps must be unset, got {self.fps}: {array.file.name} has actions for every frame.",
                )
                array.read()  # raises for an invalid array
                arrays[source.name] = array
        return arrays

    def _find_small_sources(self, indexes: dict[str, SourceIndex]) -> list[SourceIssue]:
        """Training crops are no larger than the smallest frame, so one thumbnail would shrink every crop."""
        shapes = {name: index.frame for name, index in indexes.items()}
        sides = [min(frame[:2]) for frame in shapes.values()]
        pixel_counts = [len(index.numbers_T) * index.frame.height * index.frame.width for index in indexes.values()]
        min_side = min(self.min_side, int(np.quantile(sides, 0.5, weights=pixel_counts, method="inverted_cdf")))
        reason = "it is too small: {0.width}x{0.height} as stored, with a side under {1} (see data.min_side)"
        return [
            SourceIssue(source=name, reason=reason.format(frame, min_side))
            for name, frame in shapes.items()
            if min(frame[:2]) < min_side
        ]

    def _plan_work_items(
        self,
        frame_source: FrameSource,
        index: SourceIndex,
        split_ranges: list[SplitRange],
        part_frames: int,
        may_be_duplicate: bool,
    ) -> Iterator[WorkItem]:
        read, parts = partial(frame_source.read, self.frame_transform, self.fps), index.split_into_parts(part_frames)
        scene_cuts = self.scene_cuts and index.dtype == "uint8" and index.frame.channels in (1, 3)
        work_item = WorkItem(
            frame_source.name,
            len(parts[0]),
            read,
            FixedSplitRanges(split_ranges),
            index.interval,
            scene_cuts,
            may_be_duplicate,
        )
        work_item = work_item._replace(pixel_format=(index.dtype, index.frame.channels))
        if len(parts) == 1:
            yield work_item
            return
        for part in parts:
            padded_part = slice(max(part.start - PART_MARGIN, 0), part.stop + PART_MARGIN)
            numbers = dict(
                zip(index.seconds_T[padded_part].tolist(), index.numbers_T[padded_part].tolist(), strict=True)
            )
            stored_numbers = range(index.numbers_T[part[0]], index.numbers_T[part[-1]] + 1)
            yield work_item._replace(
                frames=len(part),
                read=partial(frame_source.read_part, self.frame_transform, numbers),
                stored_numbers=stored_numbers,
            )

    def _split_groups(
        self, lengths: dict[str, int], named_splits: dict[str, str], groups: Sequence[list[str]], plan: Plan
    ) -> dict[str, list[SplitRange]]:
        """Assign sources named for val or test to that split, and fill the unnamed splits from the other sources."""
        held_out = {name: split for name, split in named_splits.items() if split != "train"}
        if held_out:
            counts = ", ".join(f"{count} {split}" for split, count in Counter(named_splits.values()).items())
            names_note = f"Source names state their splits ({counts}). data.split_by=source ignores the names."
            plan.notes.append(f"The splits are fixed ({counts})." if self.split_patterns else names_note)
        for group in groups:
            if representative := next((name for name in group if name in held_out), None):
                split = held_out[representative]
                for name in (name for name in group if name in lengths and named_splits.get(name) != split):
                    held_out |= {} if name in named_splits else {name: split}
                    outcome = f"but its name states {named_splits[name]}" if name in named_splits else "so both are"
                    plan.notes.append(f"{name} shares footage with {representative}, which is in {split}, {outcome}.")
        remaining = {name: length for name, length in lengths.items() if name not in held_out}
        settings = self.model_copy(update={f"{split}_fraction": 0 for split in held_out.values()})
        if self.train:  # no source that the user has put in train is held out, except for a missing val
            settings = settings.model_copy(update={"test_fraction": 0})
        split_ranges = settings._split_remaining(remaining, groups, plan) if remaining else {}
        return split_ranges | {name: [SplitRange(split)] for name, split in held_out.items()}

    def _split_remaining(
        self, lengths: dict[str, int], groups: Sequence[list[str]], plan: Plan
    ) -> dict[str, list[SplitRange]]:
        """Assign each group of duplicate sources to the split of its longest member."""
        representatives = {}
        for group in groups:
            members = [name for name in group if name in lengths]
            representative = max(members, key=lengths.__getitem__, default=None)
            representatives |= {name: representative for name in members if name != representative}
        split_ranges = self._split_unique_sources(
            {name: length for name, length in lengths.items() if name not in representatives}, plan.notes
        )
        for name, representative in representatives.items():
            if len(split_ranges[representative]) == 1:
                split_ranges[name] = split_ranges[representative]
                plan.notes.append(
                    f"{name} shares footage with {representative}, "
                    f"so both are in {split_ranges[representative][0].split}."
                )
            else:
                reason = f"it shares footage with {representative}, which is divided among the splits"
                plan.skipped.append(SourceIssue(source=name, reason=reason))
        return split_ranges

    def _split_unique_sources(self, lengths: dict[str, int], notes: list[str]) -> dict[str, list[SplitRange]]:
        fractions = {"val": self.val_fraction, "test": self.test_fraction}
        counts = {split: int(len(lengths) * fraction + 0.5) for split, fraction in fractions.items() if fraction}
        split_in_time = TemporalSplit(self.val_fraction, self.test_fraction, self.gap_frames)
        temporal_splits = {name: split_in_time(length) for name, length in lengths.items()}
        divisible_count = sum(len(split_ranges) > 1 for split_ranges in temporal_splits.values())
        has_too_few_sources = 0 in counts.values() or sum(counts.values()) >= len(lengths)
        if self.split_by == "time" or (self.split_by == "auto" and has_too_few_sources and divisible_count):
            reason = "" if self.split_by == "time" else f"Too few sources ({len(lengths)}) to fill the splits. "
            notes.append(
                f"{reason}{divisible_count} long enough to be divided in time: train, then val, then test, "
                f"with {self.gap_frames} frames left out between them. Any shorter ones only train."
            )
            return temporal_splits
        test_count, val_count = (max(counts[split], 1) if split in counts else 0 for split in ("test", "val"))
        # Very short sources cannot be scored, so they are held out only if there are too few longer ones.
        long_enough = [name for name, length in lengths.items() if length >= MIN_SPLIT_FRAMES]
        splits = split_sources(
            long_enough if len(long_enough) > test_count + val_count else lengths, self.seed, test_count, val_count
        )
        return {name: [SplitRange(splits.get(name, "train"))] for name in lengths}


def _find_minority_kinds(indexes: dict[str, SourceIndex]) -> list[SourceIssue]:
    """Report the sources that are not of the most common kind: a dataset has one range and one channel count."""
    frame_counts = Counter()
    for index in indexes.values():
        frame_counts[index.kind] += index.length
    [(majority_kind, _)] = frame_counts.most_common(1)
    return [
        SourceIssue(
            source=name, reason=f"its frames are {index.kind}, and most are {majority_kind}; preprocess them apart"
        )
        for name, index in indexes.items()
        if index.kind != majority_kind
    ]
