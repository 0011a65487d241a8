"""A sweep's results: for each configuration, the mean and the standard deviation over its seeds."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean, median, stdev
from typing import Any, NamedTuple

from upath import UPath

from ..core.errors import require
from ..core.storage import read_json
from ..core.sweeps import COST, TRIALS, read_sweep_record
from .cost import Cost
from .results import Results, read_results


class SweepSummary(NamedTuple):
    results: dict[str, Results]  # by configuration; each `ci95` holds the standard deviation over the seeds
    costs: dict[str, dict[str, Cost]]  # by task and configuration
    notes: list[str]


def summarise_sweep(directory: UPath) -> SweepSummary:
    results, costs, seed_counts, notes = {}, defaultdict(dict), {}, []
    for name, trial_names in read_sweep_record(directory).configurations.items():
        trials = [directory / TRIALS / trial for trial in trial_names if (directory / TRIALS / trial / COST).exists()]
        if len(trials) < len(trial_names):
            notes.append(f"{name}: {len(trial_names) - len(trials)} of {len(trial_names)} trials are unfinished.")
        if not (runs := [run for trial in trials if (run := read_results(trial))]):
            continue
        tasks = {task: _merge_methods([run["tasks"][task] for run in runs]) for task in runs[0]["tasks"]}
        results[name], seed_counts[name] = runs[0] | {"tasks": tasks}, len(runs)
        trial_costs = [read_json(trial / COST) for trial in trials]
        for task in tasks:
            costs[task][name] = Cost(*(median(cost[task][field] for cost in trial_costs) for field in Cost._fields))
    require(results, f"No trial of {directory} has finished. Repeat the sweep's command.")
    counts = {*seed_counts.values()}
    counts_text = (
        str(*counts) if len(counts) == 1 else ", ".join(f"{count} for {name}" for name, count in seed_counts.items())
    )
    return SweepSummary(
        results, costs, [f"Seeds: {counts_text}. FLOPs and time are of one sample of one clip.", *notes]
    )


def _merge_methods(runs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """A baseline does not depend on the seed, so it gets no deviation."""
    return {
        method: {
            metric: _merge_scores([run[method].get(metric, {}) for run in (runs if method == "model" else runs[:1])])
            for metric in metrics
        }
        for method, metrics in runs[0].items()
    }


def _merge_scores(scores: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    merged = {}
    for key, margin_key in (("mean", "ci95"), ("best", "best_ci95")):
        if all(key in score for score in scores):
            values = [score[key] for score in scores]
            merged |= {key: fmean(values), margin_key: stdev(values) if len(values) > 1 else None}
    return merged
