"""The published scores that a benchmark recipe's results are compared with."""

from functools import cache
from pathlib import Path
from typing import Any

import yaml

from ...core.errors import format_suggestion, require
from ...core.settings import find_differences
from ...evaluate.settings import RESOURCES
from ...train.settings import Resources

_IGNORED_KEYS = (
    *(f"train.{name}" for name in Resources.model_fields),
    *(f"evaluate.{name}" for name in (*RESOURCES, "tasks", "metrics")),
    *("data.input", "data.timeout", "data.shard_megabytes"),
)


@cache
def load_experiments() -> dict[str, dict[str, Any]]:
    """Load the papers' experiments, keyed by the name of the shipped recipe that reproduces each."""
    return yaml.safe_load(Path(__file__).with_name("papers.yaml").read_bytes())["experiments"]


def require_known_paper(name: str | None, key: str) -> None:
    if name is not None:
        require(name in load_experiments(), f"{key} cannot be {name}. {format_suggestion(name, load_experiments())}")


def build_paper_comparison(name: str, shipped_values: dict[str, Any], run_values: dict[str, Any]) -> dict[str, Any]:
    """Build the `paper` entry of `results.json`. Each setting changed from `shipped_values` is a listed difference."""
    experiment = load_experiments()[name]
    changed_settings = [
        f"{key} is {new} here, and {old} in the recipe {name}."
        for key, (old, new) in find_differences(shipped_values, run_values).items()
        if key not in _IGNORED_KEYS
    ]
    known_differences = [text for group in experiment["differences"] for text in group]
    return {
        "source": experiment["source"],
        "scores": experiment.get("scores", {}),
        "differences": changed_settings + known_differences,
    }
