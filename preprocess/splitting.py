"""Choosing each source's split."""

import hashlib
import posixpath
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from .source import SplitRange

MIN_SPLIT_FRAMES = 20  # min frames in each split of a video that is divided in time
_SPLIT_WORD = re.compile(r"[xy]?(?:(train)(?:ing)?|(val)(?:id|idation)?|(test)(?:ing)?)(?:[xy]|sets?|data)?")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def find_named_splits(names: Collection[str], video_files: Collection[str] = ()) -> dict[str, str]:
    """The split that each source's path states, as in `test/a.mp4` or `clips.npz/X_train/07`.

    The outermost component that states one counts. A video file's own name is more often prose, as in
    `crash_test.mp4`, so those names count only if they state both train and another split.
    """
    paths = {name: name.split("/") for name in names}
    shared_count = len(posixpath.commonprefix([path[:-1] for path in paths.values()]))
    splits = {name: [*map(_parse_split, path[shared_count:])] for name, path in paths.items()}
    in_file_names = {component_splits[-1] for name, component_splits in splits.items() if name in video_files} - {None}
    if not in_file_names > {"train"}:
        splits = {
            name: component_splits[:-1] if name in video_files else component_splits
            for name, component_splits in splits.items()
        }
    named_splits = {
        name: split
        for name, component_splits in splits.items()
        if (split := next(filter(None, component_splits), None))
    }
    # A word that every source has, as in `test_01` to `test_20`, does not divide them.
    return {} if len(named_splits) == len(names) and len(set(named_splits.values())) == 1 else named_splits


def _parse_split(component: str) -> str | None:
    """Return the split that `component` names, or None if it names none or several (`train_test_split`)."""
    matches = (_SPLIT_WORD.fullmatch(word.lower()) for word in _WORD.findall(component))
    splits = {split for match in matches if match for split in match.groups() if split}
    return splits.pop() if len(splits) == 1 else None


def shuffle_names(names: Iterable[str], seed: int) -> list[str]:
    """Return `names` in an order that depends on `seed` and the names, but not on the input order."""
    return sorted(names, key=lambda name: hashlib.sha256(f"{seed}/{name}".encode()).digest())


def split_sources(names: Iterable[str], seed: int, test_count: int, val_count: int) -> dict[str, str]:
    """Assign `test_count` sources to test, `val_count` to val, and the rest to train.

    With too few sources, the priority is one for train, one for test, one for val, then the rest of test and val.
    """
    shuffled_names = shuffle_names(names, seed)
    requested_splits = (
        ["test"] * min(test_count, 1)
        + ["val"] * min(val_count, 1)
        + ["test"] * (test_count - 1)
        + ["val"] * (val_count - 1)
    )
    held_out = sorted(requested_splits[: max(len(shuffled_names) - 1, 0)])
    return dict(zip(shuffled_names, held_out + ["train"] * (len(shuffled_names) - len(held_out)), strict=True))


class TemporalSplit(NamedTuple):
    """Divides a video into train, val and test, in that order. A video that is too short goes entirely to train."""

    val_fraction: float
    test_fraction: float
    gap: int

    def __call__(self, length: int) -> list[SplitRange]:
        split_ranges, stop = [], length
        for split, fraction in (("test", self.test_fraction), ("val", self.val_fraction)):
            if fraction:
                start = stop - max(round(length * fraction), MIN_SPLIT_FRAMES)
                split_ranges.insert(0, SplitRange(split, start, stop if split_ranges else None))
                stop = start - self.gap
        return [SplitRange("train", 0, stop), *split_ranges] if stop >= MIN_SPLIT_FRAMES else [SplitRange("train")]
