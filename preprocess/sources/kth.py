"""KTH actions: the zips, their AVI files, or directories of extracted frames."""

import re
from collections import defaultdict
from functools import partial
from typing import Annotated, ClassVar

from pydantic import Field

from ...core.errors import require
from ...core.settings import AsList
from ...media.decord_video import DecordVideo
from ...media.files import File, Listing
from ...media.frame_sources import ImageSequence
from ...media.numbering import IMAGE_SUFFIXES, deduplicate_images, find_image_sequences
from ..source import FixedSplitRanges, Plan, Source, SplitRange, WorkItem, assign_whole_source

FRAME_RATE, TYPICAL_FRAME_COUNT = 25, 480
RANGES_FILE = "00sequences.txt"
_VIDEO = r"(?P<video>person(?P<person>\d\d)_(?:boxing|handclapping|handwaving|jogging|running|walking)_d\d)"
_AVI_PATH = re.compile(rf"/{_VIDEO}[^/]*\.avi$", re.IGNORECASE)
_FRAME_PATH = re.compile(rf"/{_VIDEO}(?:_uncomp)?(?:\.avi)?(?P<segment>_no_empty_\d+)?/[^/]+$", re.IGNORECASE)
Person = Annotated[int, Field(ge=1, le=25)]


class Kth(Source):
    seeded: ClassVar = False
    flips: ClassVar = "both"
    last_train_person: Person = 16  # later persons go to test; SVG and MCVD use 20
    val_persons: Annotated[list[Person], AsList] = [5]

    @property
    def channels(self) -> int:
        return 1

    def find(self) -> Listing:
        require(
            max(self.val_persons, default=0) <= self.last_train_person,
            f"data.val_persons must be <= data.last_train_person ({self.last_train_person}), got {self.val_persons}.",
        )
        listing = self.list_input_files()
        video_files = [file for file in listing.files if _match_video_file(file)]
        video_listing = listing.require_files(
            video_files,
            "KTH's zips, files like person01_boxing_d1_uncomp.avi, or directories of their frames",
            self.input,
        )
        range_files = [file for file in listing.files if file.full_name.lower().endswith(f"/{RANGES_FILE}")][:1]
        for file in range_files:
            require(
                parse_ranges(file.read()), f"{file.name} has no lines like `person01_boxing_d1 frames 1-95, 96-185`."
            )
        return Listing(video_files + range_files, video_listing.skipped)

    def plan(self, listing: Listing) -> Plan:
        ranges, videos = {}, defaultdict(list)
        for file in listing.files:
            if match := _match_video_file(file):
                videos[match["video"].lower()].append(file)
            else:
                ranges = parse_ranges(file.read())
        items = [
            item for name, files in sorted(videos.items()) for item in self._plan_video(name, files, ranges.get(name))
        ]
        if ranges:
            note = f"Of whole videos, only the segments that {RANGES_FILE} lists are kept."
        else:
            note = f"There is no {RANGES_FILE} in the input, so whole videos keep their frames with nobody in view."
        return Plan(items, notes=[note])

    def _plan_video(self, video: str, files: list[File], ranges: list[tuple[int, int]] | None) -> list[WorkItem]:
        """Plan `video` from its first available form: the AVI, frames trimmed to the person, or all its frames."""
        person = int(video[6:8])
        split = "test" if person > self.last_train_person else "val" if person in self.val_persons else "train"
        split_ranges = (
            FixedSplitRanges([SplitRange(split, first - 1, last) for first, last in ranges])
            if ranges
            else assign_whole_source(split)
        )
        if avis := [file for file in files if file.suffix == ".avi"]:
            largest_file = max(avis, key=lambda file: (file.size, not file.archived))
            return [
                WorkItem(
                    video,
                    TYPICAL_FRAME_COUNT,
                    partial(DecordVideo(video, largest_file).read, self.frame_transform),
                    split_ranges,
                )
            ]

        segments = defaultdict(list)
        for images in find_image_sequences(files).values():
            match = _FRAME_PATH.search(images[0].file.full_name)
            segments[(match and match["segment"]) or ""] += images
        items = []
        for segment in sorted(segments.keys() - {""}) or list(segments):
            images = deduplicate_images(segments[segment])
            origin = None if segment else min(images[0].number, 1)
            sequence = ImageSequence(video + segment, images, FRAME_RATE, origin)
            items.append(
                WorkItem(
                    sequence.name,
                    len(images),
                    partial(sequence.read, self.frame_transform),
                    assign_whole_source(split) if segment else split_ranges,
                )
            )
        return items


def _match_video_file(file: File) -> re.Match[str] | None:
    return (_FRAME_PATH if file.suffix in IMAGE_SUFFIXES else _AVI_PATH).search(file.full_name)


def parse_ranges(content: bytes) -> dict[str, list[tuple[int, int]]]:
    """Return each video's sorted frame ranges with a person in view. The ranges are 1-based and inclusive."""
    ranges = {}
    for line in content.decode("utf-8-sig", "replace").splitlines():
        if match := re.match(rf"\s*{_VIDEO}\s+frames\s+(?P<ranges>.*)", line, re.IGNORECASE):
            pairs = [
                re.fullmatch(r"\s*(\d{1,9})\s*-\s*(\d{1,9})\s*", part)
                for part in match["ranges"].split(",")
                if part.strip()
            ]
            segments = [(int(pair[1]), int(pair[2])) for pair in pairs if pair]
            require(
                pairs and all(pairs) and all(1 <= first <= last for first, last in segments),
                f"{RANGES_FILE} has a line that is not a list of ranges such as 1-95, 96-185: {line.strip()!r}",
            )
            ranges[match["video"].lower()] = sorted(segments)
    return ranges
