"""`framecast compare`: several runs' scores in one table."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

from upath import UPath

from ..core.errors import UserError, format_suggestion, require
from ..core.settings import find_differences
from ..core.storage import resolve_location
from ..core.sweeps import SWEEP_RECORD
from .conventions import describe_clamping
from .markup import FORMATS, Comparison
from .results import RESULTS, Results, read_results
from .sweep_summary import SweepSummary, summarise_sweep
from .tables import describe_exact_frames, has_distinct_samples

Run = str | PathLike[str] | Results
_MODEL_ROWS = ("model", "start")  # the other methods are baselines


def compare_runs(runs: Sequence[Run] | Mapping[str, Run], format: str = "markdown", anyway: bool = False) -> str:
    """Format the scores of `runs` as one table.

    Each run is a directory with `results.json`, or that file's content. The keys of a mapping name the rows.
    Runs with different protocols raise UserError, unless `anyway` is set. A sweep's directory, which must be the
    only run, gives a row for each configuration, over its seeds.
    """
    require(format in FORMATS, f"The format cannot be {format}. {format_suggestion(str(format), FORMATS)}")
    sweep = _find_sweep(runs)
    named_runs = sweep.results if sweep else _load_runs(runs)
    by_task = {
        task: {name: results for name, results in named_runs.items() if task in results["tasks"]}
        for results in named_runs.values()
        for task in results["tasks"]
    }
    mismatches = list(
        dict.fromkeys(line for task, task_runs in by_task.items() for line in _find_mismatches(task, task_runs))
    )
    if len(named_runs) > 1 and all(len(task_runs) == 1 for task_runs in by_task.values()):
        mismatches.append("They have no task in common.")
    if mismatches and not anyway:
        hint = "Score them alike with `framecast evaluate`, or add --anyway to have this noted under the table."
        raise UserError("\n  ".join(["These runs were not scored alike.", *mismatches]) + f"\n{hint}")

    tasks = {task: _build_rows(task, task_runs) for task, task_runs in by_task.items()}
    notes = [f"Not scored alike. {line}" for line in mismatches]
    notes += [f"{name}: {note}" for name, results in named_runs.items() for note in results.get("notes", [])]
    notes += [line for task, methods in tasks.items() for line in describe_exact_frames(task, methods)]
    if legacy_runs := [name for name, results in named_runs.items() if "videos" not in results]:
        notes.append(
            f"Scored by an earlier framecast, with intervals over clips and not videos: {', '.join(legacy_runs)}."
        )
    metrics = list(
        dict.fromkeys(metric for results in named_runs.values() for metric in results["protocol"]["metrics"])
    )
    sample_counts = {
        task: {
            name: run["protocol"]["samples"]
            for name, run in task_runs.items()
            if has_distinct_samples(run["tasks"][task])
        }
        for task, task_runs in by_task.items()
    }
    comparison = Comparison(tasks, metrics, sample_counts, notes)
    if sweep:
        comparison = comparison._replace(notes=notes + sweep.notes, margin="std", costs=sweep.costs)
    return FORMATS[format](comparison)


def _find_sweep(runs: Sequence[Run] | Mapping[str, Run]) -> SweepSummary | None:
    sources = [*runs.values()] if isinstance(runs, Mapping) else [] if isinstance(runs, str) else runs
    directories = [resolve_location(str(run)) for run in sources if not isinstance(run, dict)]
    if not (sweeps := [directory for directory in directories if (directory / SWEEP_RECORD).exists()]):
        return None
    require(len(sources) == 1, f"{sweeps[0]} is a sweep, and must be the only argument. Its trials can be named.")
    return summarise_sweep(sweeps[0])


def _load_runs(runs: Sequence[Run] | Mapping[str, Run]) -> dict[str, Results]:
    require(not isinstance(runs, str), f"runs must be a list or a dict of runs, got the string {runs!r}.")
    require(runs, f"runs must have one or more runs to compare, got {runs!r}.")
    sources = list(runs.values() if isinstance(runs, Mapping) else runs)
    loaded = [run if isinstance(run, dict) else _read_run_results(resolve_location(str(run))) for run in sources]
    for results in loaded:
        require(
            {"protocol", "tasks"} <= results.keys(),
            f"A run must be a directory or the content of {RESULTS}, got the keys {list(results)}.",
        )
    names = [*map(str, runs)] if isinstance(runs, Mapping) else _derive_run_names(sources)
    baselines = {method for run in loaded for methods in run["tasks"].values() for method in methods} - {*_MODEL_ROWS}
    names = [f"{name} (run)" if name in baselines else name for name in names]
    for name in names:
        require(names.count(name) == 1, f"{name} is given twice. In Python, a dict of runs gives each its own name.")
    return dict(zip(names, loaded, strict=True))


def _read_run_results(directory: UPath) -> Results:
    require(directory.exists(), f"{directory} does not exist.")
    results = read_results(directory.parent if directory.name == RESULTS else directory)
    if results is None:
        raise UserError(
            f"{directory} has no {RESULTS}. Score its model with `framecast evaluate`, "
            "and pass that command's --out directory."
        )
    return results


def _derive_run_names(runs: Sequence[Run]) -> list[str]:
    """The shortest path suffixes that distinguish `runs`."""
    paths = [
        [run.get("model", {}).get("name", "model")]
        if isinstance(run, dict)
        else str(resolve_location(str(run))).removesuffix(f"/{RESULTS}").rstrip("/").split("/")
        for run in runs
    ]
    max_length = max(map(len, paths))
    length = next(
        (length for length in range(1, max_length) if len({(*path[-length:],) for path in paths}) == len(paths)),
        max_length,
    )
    return ["/".join(path[-length:]) for path in paths]


def _extract_protocol(task: str, results: Results) -> dict[str, Any]:
    """The part of the protocol that must be equal for scores of `task` to be comparable."""
    protocol, data = results["protocol"], results["protocol"]["data"]
    # The checksum of `framecast score` covers the predicted frames too.
    frames = {key: data[key] for key in (("true", "frames") if "true" in data else ("split", "sha256"))}
    frames |= {"copies": data["copies"]} if "copies" in data else {}  # context frames, which are not scored
    shared = {key: protocol.get(key) for key in ("convention", "seed", "precision")}
    return shared | {"data": frames, f"the number of clips of {task}": protocol["clips"][task]}


def _find_mismatches(task: str, runs: Mapping[str, Results]) -> list[str]:
    groups = [
        {name: _extract_protocol(task, run) for name, run in runs.items()},
        {
            name: {"samples": run["protocol"]["samples"]}
            for name, run in runs.items()
            if has_distinct_samples(run["tasks"][task])
        },
        {
            name: {"unclamped_errors": run["protocol"].get("unclamped_errors", False)}
            for name, run in runs.items()
            if describe_clamping(run["protocol"]["convention"], run["protocol"]["metrics"])
        },
        *(
            {name: {metric: run["protocol"][metric]} for name, run in runs.items() if metric in run["protocol"]}
            for metric in ("lpips", "fvd", "thresholds", "fss_window")  # the first two are checksums of weights
        ),
    ]
    lines = []
    for (first, reference), *others in filter(None, map(dict.items, groups)):
        for name, fields in others:
            changes = find_differences(reference, fields).items()
            lines += [f"{key} is {old!s:.64} for {first}, and {new!s:.64} for {name}." for key, (old, new) in changes]
    return lines


def _build_rows(task: str, runs: Mapping[str, Results]) -> dict[str, dict[str, Any]]:
    """A row for each run, then the baselines: once if the protocols are equal, and otherwise once for each protocol."""
    rows = {name: results["tasks"][task]["model"] for name, results in runs.items()}
    protocols = [_extract_protocol(task, results) for results in runs.values()]
    is_mixed, names = any(protocol != protocols[0] for protocol in protocols), list(runs)
    # Baselines from a later version (with "videos") take precedence, because `flow` has been improved.
    for results, protocol in sorted(zip(runs.values(), protocols, strict=True), key=lambda pair: "videos" in pair[0]):
        for method, scores in results["tasks"][task].items():
            if method not in _MODEL_ROWS:
                name = method + f" (as {names[protocols.index(protocol)]})" * is_mixed
                rows[name] = rows.get(name, {}) | {metric: score for metric, score in scores.items() if "mean" in score}
    return rows
