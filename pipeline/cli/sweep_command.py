"""The implementation and output of `sweep`."""

import sys

from ...core.errors import format_suggestion, require
from ...core.locks import lock_directory
from ...core.storage import resolve_location
from ...evaluate.compare import compare_runs
from ...evaluate.markup import FORMATS
from ..recipes.files import is_override
from ..run import LOG
from ..sweep.grid import list_trials, parse_grid
from ..sweep.sweep import Sweep
from .screen import open_screen


def run_sweep(
    positionals: list[str], grid: list[str], out: str, data: str | None, cpus: int | None, format: str
) -> None:
    """It exits with status 1 if any trial failed."""
    require(format in FORMATS, f"--format cannot be {format}. {format_suggestion(format, FORMATS)}")
    recipes = [argument for argument in positionals if not is_override(argument)]
    trials = list_trials(recipes, parse_grid(grid), [*filter(is_override, positionals)])
    sweep = Sweep(trials, directory := resolve_location(out), resolve_location(data) if data else None, cpus)
    with lock_directory(directory), open_screen(directory / LOG) as screen:
        errors = sweep.execute_trials(screen.show_event)
    if len(errors) < len(trials):
        print(compare_runs([str(directory)], format, anyway=True), end="")
    if errors:
        sys.exit(f"Error: {len(errors):,} of {len(trials):,} trials failed: {', '.join(errors)}.")
