"""Expanding recipes and a grid into named trials."""

import hashlib
import re
from collections.abc import Sequence
from itertools import product
from math import prod
from pathlib import Path
from typing import NamedTuple

from ...core.errors import require
from ..recipes.files import split_values

MAX_TRIALS = 1000
_MAX_NAME_LENGTH = 120


class Trial(NamedTuple):
    name: str  # of its directory
    configuration: str  # its row in the table: all but the seed
    recipe: str
    overrides: list[str]


def parse_grid(arguments: Sequence[str]) -> dict[str, list[str]]:
    grid = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        values = split_values(text)
        require(equals and key and all(values), f"--grid must be KEY=A,B, such as seed=0,1,2, got {argument}.")
        require(key not in grid, f"--grid names {key} twice. List all its values in one.")
        require(len({*values}) == len(values), f"--grid {key} must have distinct values, got {text}.")
        require(key.split(".")[0] != "data", f"--grid cannot vary {key}: the trials share their shards.")
        grid[key] = values
    return grid


def list_trials(recipes: Sequence[str], grid: dict[str, list[str]], overrides: Sequence[str]) -> list[Trial]:
    """A trial's name depends only on its recipe and its values, so a later command may add to the grid's values."""
    stems, trial_count = [Path(recipe).stem for recipe in recipes], len(recipes) * prod(map(len, grid.values()))
    require(recipes, "sweep needs a RECIPE before any key=value.")
    require(len({*stems}) == len(stems), f"The recipes must have distinct names, got {', '.join(stems)}.")
    require(trial_count <= MAX_TRIALS, f"The sweep has {trial_count:,} trials, and the limit is {MAX_TRIALS:,}.")
    last_parts = [key.rpartition(".")[2] for key in grid]
    labels = {key: key if last_parts.count(part) > 1 else part for key, part in zip(grid, last_parts, strict=True)}
    trials = []
    # The seed varies slowest, so that an unfinished sweep has some result for every configuration.
    keys = sorted(grid, key=lambda key: (key != "seed", key))
    for *values, (recipe, stem) in product(*map(grid.get, keys), zip(recipes, stems, strict=True)):  # pyright: ignore
        point = dict(zip(keys, values, strict=True))
        configuration = " ".join([stem, *(f"{labels[key]}={point[key]}" for key in keys if key != "seed")])
        name = _format_name(configuration + (f" seed={point['seed']}" if "seed" in point else ""))
        trials.append(Trial(name, configuration, recipe, [*overrides, *(f"{key}={point[key]}" for key in keys)]))
    return trials


def _format_name(text: str) -> str:
    """A portable directory name. If characters are lost, a digest keeps it unique."""
    name = re.sub(r"[^a-z0-9_.=-]+", "-", text.lower())[:_MAX_NAME_LENGTH]
    return name if name == text.replace(" ", "-") else f"{name}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"
