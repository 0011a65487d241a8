"""`data.train`, `data.val` and `data.test`: glob patterns that assign sources to splits by name."""

from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase

from ..core.errors import require


def matches_pattern(name: str, pattern: str) -> bool:
    """Whether `pattern` matches `name` or any run of its components, as `X_train` does `data.npz/X_train/07`."""
    pattern = pattern.removeprefix("./").strip("/")
    return fnmatchcase(f"/{name}/", f"*/{pattern}/*")


def assign_fixed_splits(names: Collection[str], patterns: Mapping[str, list[str]]) -> dict[str, str]:
    """The split of each name that a pattern matches. Each pattern must match, and no two splits may share a name."""
    splits: dict[str, str] = {}
    for split, pattern in (
        (split, pattern) for split, split_patterns in patterns.items() for pattern in split_patterns
    ):
        matches = [name for name in names if matches_pattern(name, pattern)]
        require(matches or not names, f"data.{split}={pattern} matches no source. The names are like {[*names][:3]}.")
        for name in matches:
            require(
                splits.setdefault(name, split) == split,
                f"{name} matches both data.{splits[name]} and data.{split}. A source can be in only one split.",
            )
    return splits
