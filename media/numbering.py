"""Finding sequences of numbered images."""

import posixpath
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from ..core.errors import require
from .dates import NON_TIME_LABELS, ImageDate, find_dated_sequences
from .files import File

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".exr", ".dpx", ".gif")
_MAX_MISSING_IMAGES = 1000  # consecutive; the limit is the image count if that is larger
_NUMBER = re.compile(r"(?<![0-9])(?<![0-9]x)([0-9]+)(?![0-9]|x[0-9])")  # excludes a size, as in `_64x64`
_TIME_LABEL = re.compile(r"(?<![a-z])(t|tp|time|timepoint|frame)[-_]?$", re.IGNORECASE)
_NON_TIME_LABEL = re.compile(rf"(?<![a-z])({NON_TIME_LABELS})[-_]?$", re.IGNORECASE)
# These sort after their counterparts: after, end, next, current, new, post.
_EARLIER_WORD = re.compile(r"(?<![a-z])(before|start|previous|prev|old|pre)(?![a-z])", re.IGNORECASE)


class NumberedImage(NamedTuple):
    number: int
    file: File
    date: ImageDate | None = None  # if the name has a date instead of a frame number
    index_in_file: int = 0


def match_image_files(pattern: re.Pattern[str], files: Iterable[File]) -> list[File]:
    return [file for file in files if file.suffix in IMAGE_SUFFIXES and pattern.search(file.full_name)]


def find_image_sequences(files: Iterable[File]) -> dict[str, list[NumberedImage]]:
    """Sequences by name, each sorted by frame number. Images with no number are omitted.

    The frame number is the last number that varies in a directory's names. An earlier number, as in `cam2_017.png`,
    distinguishes sequences, as does a slice or channel index after a time index, as in `img_t017_z002.tif`. Dates and
    times are not frame numbers.
    """
    files = [file for file in files if file.suffix in IMAGE_SUFFIXES]
    directories: dict[str, dict[str, list[NumberedImage]]] = defaultdict(lambda: defaultdict(list))
    for directory, pattern, dated_images in find_dated_sequences(files):
        directories[directory][pattern] = [NumberedImage(*image) for image in dated_images]
    dated_names = {
        image.file.name
        for patterns in directories.values()
        for dated_images in patterns.values()
        for image in dated_images
    }
    images_by_template: dict[tuple[str, tuple[str, ...]], list[tuple[list[int], File]]] = defaultdict(list)
    for file in files:
        directory, name = posixpath.split(file.name)
        parts = _NUMBER.split(posixpath.splitext(name)[0])
        if len(parts) > 1 and file.name not in dated_names:
            images_by_template[directory, tuple(parts[::2])].append(([int(part) for part in parts[1::2]], file))

    for (directory, text_parts), images in images_by_template.items():
        varying_indices = [
            index for index in range(len(text_parts) - 1) if len({numbers[index] for numbers, _ in images}) > 1
        ]
        counter_index = _select_counter(text_parts, varying_indices)
        for numbers, file in images:
            fields = [*map(str, numbers[:counter_index]), "#", *map(str, numbers[counter_index + 1 :]), ""]
            pattern = "".join(text + field for text, field in zip(text_parts, fields, strict=True))
            directories[directory][pattern].append(NumberedImage(numbers[counter_index], file))
    return {
        directory if directory and len(patterns) == 1 else posixpath.join(directory, pattern): sorted(
            images, key=lambda image: image.number
        )
        for directory, patterns in sorted(directories.items())
        for pattern, images in sorted(patterns.items())
    }


def _select_counter(text_parts: Sequence[str], varying_indices: list[int]) -> int:
    """The index of the frame number among a name's numbers. `texts[index]` precedes the number at `index`."""
    if not varying_indices:
        return len(text_parts) - 2
    time_indices = [index for index in varying_indices if _TIME_LABEL.search(text_parts[index])]
    return (
        time_indices[-1]
        if time_indices and _NON_TIME_LABEL.search(text_parts[varying_indices[-1]])
        else varying_indices[-1]
    )


def number_image_pair(files: Iterable[File]) -> list[NumberedImage]:
    """Two images with no frame numbers, in order of name, except that `before` precedes `after` and so on."""
    ordered = sorted(files, key=lambda file: (not _EARLIER_WORD.search(posixpath.basename(file.name)), file.name))
    return [NumberedImage(number, file) for number, file in enumerate(ordered)]


def describe_pair_order(images: Sequence[NumberedImage]) -> list[str]:
    """A note that states the order, if `images` are a pair whose names do not."""
    files = [image.file for image in images]
    if len(files) != 2 or images[0].date or [*find_image_sequences(files).values()] == [[*images]]:
        return []
    return [f"{files[0].name} is read as the first frame, and {files[1].name} as the second"]


def require_short_gaps(images: Sequence[NumberedImage]) -> None:
    """Every missing frame is predicted, so one outlying number would start an unbounded job."""
    limit = max(_MAX_MISSING_IMAGES, len(images))
    for before, after in pairwise(images):
        missing_count = after.number - before.number - 1
        require(
            missing_count <= limit,
            f"its numbering has a gap of {missing_count:,} images between {before.file.name} and {after.file.name}, "
            f"over the limit of {limit:,}; renumber the images, or move each part into its own directory",
        )


def format_image_name(images: Sequence[NumberedImage], number: int) -> str:
    """The base name that the image with this `number` has, or would have, in the sorted sequence `images`."""
    index = bisect_left(images, number, key=lambda image: image.number)
    if index < len(images) and images[index].number == number:
        return posixpath.basename(images[index].file.name)
    index = max(1, min(index, len(images) - 1))
    before, after = images[index - 1], images[min(index, len(images) - 1)]
    if before.date and after.date:
        interval = (after.date.value - before.date.value) / max(after.number - before.number, 1)
        return (before.date.value + interval * (number - before.number)).strftime(before.date.template)
    (stem, suffix), (last_stem, _) = (
        posixpath.splitext(posixpath.basename(image.file.name)) for image in (images[0], images[-1])
    )
    for match, last_match in reversed([*zip(_NUMBER.finditer(stem), _NUMBER.finditer(last_stem), strict=False)]):
        if (int(match[0]), int(last_match[0])) == (images[0].number, images[-1].number):
            return f"{stem[: match.start()]}{number:0{len(match[0])}}{stem[match.end() :]}{suffix}"
    return f"{number}{suffix}"


def deduplicate_images(images: Iterable[NumberedImage]) -> list[NumberedImage]:
    """One image per number, sorted. A dataset may be present both as an archive and unpacked."""
    preferred_last = sorted(images, key=lambda image: (image.number, image.file.size, not image.file.archived))
    return list({image.number: image for image in preferred_last}.values())
