"""KITTI raw: the left colour camera of each synced drive, zipped, unpacked or as a flat directory of frames."""

import re
from collections import defaultdict
from functools import partial
from typing import Annotated, ClassVar

from ...core.errors import require
from ...core.settings import AsList
from ...media.files import File, Listing
from ...media.frame_sources import ImageSequence
from ...media.numbering import NumberedImage, deduplicate_images, match_image_files
from ..source import Plan, Size, Source, WorkItem, assign_whole_source
from ..splitting import split_sources

FRAME_RATE, TEST_DRIVE_COUNT, VAL_DRIVE_COUNT = 10, 4, 2
_FRAME_PATH = re.compile(r"/(\d{4}_\d\d_\d\d_drive_\d{4})_sync/(?:image_02/data/)?(\d+)\.\w+$")


class Kitti(Source):
    flips: ClassVar = "both"
    size: Size = "128x128"
    # If None, `seed` selects the drives.
    test_drives: Annotated[list[str], AsList] | None = None
    val_drives: Annotated[list[str], AsList] | None = None

    @property
    def channels(self) -> int:
        return 3

    def find(self) -> Listing:
        listing = self.list_input_files()
        frames = match_image_files(_FRAME_PATH, listing.files)
        listing = listing.require_files(
            frames, "frames like 2011_09_26_drive_0001_sync/image_02/data/0000000000.png, zipped or not", self.input
        )
        self._assign_splits(sorted(_group_drives(frames)))
        return listing

    def plan(self, listing: Listing) -> Plan:
        drives = _group_drives(listing.files)
        splits = self._assign_splits(sorted(drives))
        plan = Plan()
        for name, images in sorted(drives.items()):
            sequence = ImageSequence(name, deduplicate_images(images), FRAME_RATE, origin=0)
            plan.work_items.append(
                WorkItem(
                    name,
                    len(sequence.images),
                    partial(sequence.read, self.frame_transform),
                    assign_whole_source(splits[name]),
                )
            )
        for split in ("val", "test"):
            if split_drives := sorted(name for name in drives if splits[name] == split):
                plan.notes.append(f"{split}_drives: {', '.join(split_drives)}")
        return plan

    def _assign_splits(self, drives: list[str]) -> dict[str, str]:
        named_splits = {}
        for split, names in (("test", self.test_drives), ("val", self.val_drives)):
            for name in names or []:
                drive = name.strip().removesuffix(".zip").removesuffix("_sync") + "_sync"
                require(
                    drive in drives, f"data.{split}_drives names {name}, but the input has only: {', '.join(drives)}"
                )
                require(
                    named_splits.setdefault(drive, split) == split,
                    f"{name} is in both data.test_drives and val_drives.",
                )
        test_count = TEST_DRIVE_COUNT * (self.test_drives is None)
        val_count = VAL_DRIVE_COUNT * (self.val_drives is None)
        return split_sources(set(drives) - set(named_splits), self.seed, test_count, val_count) | named_splits


def _group_drives(files: list[File]) -> dict[str, list[NumberedImage]]:
    drives = defaultdict(list)
    for file in files:
        if match := _FRAME_PATH.search(file.full_name):
            drives[f"{match[1]}_sync"].append(NumberedImage(int(match[2]), file))
    return drives
