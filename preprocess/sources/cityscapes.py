"""Cityscapes: the 30-frame snippets of `leftImg8bit_sequence`, zipped or unpacked."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import ClassVar

from ...core.errors import require
from ...core.shards import SourceIssue
from ...media.files import File, Listing
from ...media.frame_sources import FrameChunk, ImageSequence
from ...media.images import FrameTransform
from ...media.numbering import NumberedImage, deduplicate_images, match_image_files
from ..source import Plan, Size, Source, WorkItem, assign_whole_source

FRAME_RATE, SNIPPET_LENGTH = 17, 30
_FRAME_PATH = re.compile(r"/(train|val|test)/(?:[^/]+/)?([^/]+_\d{6})_(\d{6})_leftImg8bit\.\w+$")


class Cityscapes(Source):
    seeded: ClassVar = False
    size: Size = "128x128"

    @property
    def channels(self) -> int:
        return 3

    def find(self) -> Listing:
        listing = self.list_input_files()
        frames = match_image_files(_FRAME_PATH, listing.files)
        listing = listing.require_files(
            frames, "frames like train/aachen/aachen_000000_000019_leftImg8bit.png, zipped or not", self.input
        )
        lengths = [len(images) for images in _group_snippets(frames).values()]
        require(
            lengths.count(1) < 0.9 * len(lengths),
            f"{self.input} has one frame a snippet, so it is the plain leftImg8bit package. "
            "Video needs leftImg8bit_sequence_trainvaltest.zip.",
        )
        return listing

    def plan(self, listing: Listing) -> Plan:
        plan = Plan()
        for name, images in _group_snippets(listing.files).items():
            read = partial(_read_snippet, ImageSequence(name, images, FRAME_RATE), self.frame_transform)
            plan.work_items.append(WorkItem(name, len(images), read, assign_whole_source(name.split("/")[0])))
        return plan


def _group_snippets(files: list[File]) -> dict[str, list[NumberedImage]]:
    """Group `files` into snippets named `SPLIT/CITY_SEQUENCE_FIRSTFRAME`.

    A sequence has many snippets. A numbering gap within a snippet's 30 frames is a missing frame, and does not start a
    new snippet.
    """
    sequences = defaultdict(list)
    for file in files:
        if match := _FRAME_PATH.search(file.full_name):
            sequences[f"{match[1]}/{match[2]}"].append(NumberedImage(int(match[3]), file))
    snippets = {}
    for sequence, images in sorted(sequences.items()):
        groups: list[list[NumberedImage]] = []
        for image in deduplicate_images(images):
            if not groups or image.number > groups[-1][0].number + _compute_span(groups[-1]) + max(
                -_compute_span(groups[-1]) % SNIPPET_LENGTH - 1, 0
            ):
                groups.append([])
            groups[-1].append(image)
        snippets |= {f"{sequence}_{group[0].number:06d}": group for group in groups}
    return snippets


def _compute_span(images: list[NumberedImage]) -> int:
    return images[-1].number - images[0].number + 1


def _read_snippet(snippet: ImageSequence, transform: FrameTransform) -> Iterator[FrameChunk | SourceIssue]:
    yield from snippet.read(transform)
    if missing_count := -_compute_span(snippet.images) % SNIPPET_LENGTH:
        first, last = snippet.images[0].number, snippet.images[-1].number
        reason = (
            f"it lacks {missing_count} of a snippet's {SNIPPET_LENGTH} frames, "
            f"before frame {first} or after frame {last}"
        )
        yield SourceIssue(source=snippet.name, reason=reason)
