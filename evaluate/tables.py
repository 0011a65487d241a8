"""Score tables with the best scores marked, and the notes that accompany them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .results import Results
from .summary import LOWER_IS_BETTER
from .thresholds import THRESHOLD_METRICS, group_by_threshold

Methods = Mapping[str, Mapping[str, Any]]  # one task's scores, by method and then by metric
_DIGITS = {"psnr": 2, "fvd": 1}
_ERROR_LABELS = {"mae_of_mean": "MAE of the samples' mean"}


class Cell(NamedTuple):
    text: str
    margin: str = ""  # half of the 95% interval
    is_best: bool = False

    def __str__(self) -> str:
        return self.text + f" ±{self.margin}" * bool(self.margin)


def format_cell(metric: str, score: Mapping[str, Any], kind: str = "mean") -> Cell:
    """`kind` is `mean` or `best`."""
    if kind not in score:
        return Cell("n/a")
    value, margin = score[kind], score.get("ci95" if kind == "mean" else "best_ci95")
    # These are sums over a frame under the openstl convention, and otherwise small means.
    digits = (2 if value >= 1 else 5) if metric in ("mse", "mae", "crps") else _DIGITS.get(metric, 3)
    return Cell(f"{value:.{digits}f}", "" if margin is None else f"{margin:.{digits}f}")


def rank_methods(methods: Methods, metric: str) -> list[str]:
    """The methods that have a mean for `metric`, best first."""
    scored = [name for name, scores in methods.items() if "mean" in scores.get(metric, {})]
    return sorted(scored, key=lambda name: methods[name][metric]["mean"], reverse=metric not in LOWER_IS_BETTER)


def build_mean_cells(methods: Methods, metrics: Sequence[str]) -> dict[str, list[Cell]]:
    """A row for each method. Every cell whose text equals that of the best is marked."""
    rows: dict[str, list[Cell]] = {name: [] for name in methods}
    for metric in metrics:
        cells = {name: format_cell(metric, scores.get(metric, {})) for name, scores in methods.items()}
        order = rank_methods(methods, metric)
        for name, cell in cells.items():
            rows[name].append(cell._replace(is_best=len(order) > 1 and cell.text == cells[order[0]].text))
    return rows


def has_distinct_samples(methods: Methods) -> bool:
    """Whether the model's samples differ. Otherwise best-of-N scores equal the means."""
    return methods["model"].get("diversity", {}).get("mean", 0) > 0


def describe_winners(methods: Methods, metrics: Sequence[str]) -> str:
    """A sentence for each metric that has scores: which method won, and how the model ranks."""
    return " ".join(_describe_winner(methods, metric) for metric in metrics if len(rank_methods(methods, metric)) > 1)


def _describe_winner(methods: Methods, metric: str) -> str:
    first, second, *_ = order = rank_methods(methods, metric)
    other = "model" if "model" in order[1:] else second
    winner_score, loser_score = methods[first][metric], methods[other][metric]
    winner, loser = ("the model" if name == "model" else name for name in (first, other))
    if format_cell(metric, winner_score).text == format_cell(metric, loser_score).text:
        return f"On {metric.upper()}, {winner} ties with {loser}."
    difference = abs(winner_score["mean"] - loser_score["mean"])
    digits = len(format_cell(metric, winner_score).text.partition(".")[2])
    overlap = (
        None not in (winner_score.get("ci95"), loser_score.get("ci95"))
        and difference < winner_score["ci95"] + loser_score["ci95"]
    )
    margin = f"{difference:.{digits}f}{' dB' * (metric == 'psnr')} ahead of {loser}"
    return f"On {metric.upper()}, {winner} wins, {margin}{', though their intervals overlap' * overlap}."


def build_score_table(results: Results) -> tuple[list[str], list[list[str]]]:
    """Column headings, and a row for each task and method."""
    protocol, has_samples = results["protocol"], any(map(has_distinct_samples, results["tasks"].values()))
    columns = [
        (metric, kind)
        for metric in protocol["metrics"]
        for kind in (
            ["mean", "best"] if has_samples and metric not in ("fvd", "crps", *THRESHOLD_METRICS) else ["mean"]
        )
    ]

    def format_score(method: str, metric: str, kind: str, score: Mapping[str, Any]) -> str:
        if kind == "best":
            return format_cell(metric, score, kind).text if method == "model" and kind in score else ""
        return str(format_cell(metric, score))

    headings = [metric.upper() if kind == "mean" else f"best of {protocol['samples']}" for metric, kind in columns]
    return ["task", "method", *headings], [
        [
            task if method == "model" else "",
            method,
            *(format_score(method, name, kind, scores[name]) for name, kind in columns),
        ]
        for task, methods in results["tasks"].items()
        for method, scores in methods.items()
    ]


def build_paper_table(results: Results) -> tuple[list[str], list[list[str]]]:
    """Compare with published scores, which are best-of-N, except for FVD."""
    rows = []
    for task, published in results.get("paper", {}).get("scores", {}).items():
        for metric, paper_score in published.items():
            score = results["tasks"].get(task, {}).get("model", {}).get(metric, {})
            measured = (
                format_cell(metric, score, "best" if "best" in score else "mean") if "mean" in score else "not measured"
            )
            rows.append([task, metric.upper(), str(measured), f"{paper_score:g}"])
    has_samples = any(map(has_distinct_samples, results["tasks"].values()))
    return ["task", "metric", "here" + f", best of {results['protocol']['samples']}" * has_samples, "paper"], rows


def describe_exact_frames(task: str, methods: Methods) -> list[str]:
    """Count the frames at the maximum PSNR, since a few of them can dominate the mean."""
    counts = [
        f"{psnr['exact_frames']:,} of {psnr['frames']:,} for {name}"
        for name, scores in methods.items()
        if (psnr := scores.get("psnr", {})).get("exact_frames")
    ]
    return [f"{task}: some frames are exact, and each counts as 80 dB: {', '.join(counts)}."] if counts else []


def build_forecast_notes(task: str, methods: Methods) -> list[str]:
    def format_errors(key: str) -> str:
        values = ((name, scores["in_units"][key]) for name, scores in methods.items() if "in_units" in scores)
        return ", ".join(f"{name} {'/'.join('n/a' if x is None else f'{x:.3g}' for x in row)}" for name, row in values)

    keys = methods["model"].get("in_units", [])
    lines = [
        f"{task}: {_ERROR_LABELS.get(key, key.upper())} in the data's units: {format_errors(key)}." for key in keys
    ]
    for metric in THRESHOLD_METRICS:
        for threshold, entries in group_by_threshold(methods, metric).items():
            text = ", ".join(f"{name} {entry['mean']:.3f}" for name, entry in entries.items())
            lines.append(f"{task}: {metric.upper()} at {threshold:g}: {text}.")
    if ratio := methods["model"].get("spread_to_error"):
        lines.append(f"{task}: the samples' spread is {ratio['mean']:.2f} times the error of their mean; 1 is right.")
    return lines


def build_notes(results: Results) -> list[str]:
    tasks: dict[tuple[str, str], list[str]] = {}
    for task, methods in results["tasks"].items():
        for metric in results["protocol"]["metrics"]:
            if reason := methods["model"][metric].get("unavailable"):
                tasks.setdefault((metric, reason), []).append(task)
    unavailable_notes = [
        f"No {metric.upper()} for {', '.join(names)}: {reason}." for (metric, reason), names in tasks.items()
    ]
    exact_notes = [line for task, methods in results["tasks"].items() for line in describe_exact_frames(task, methods)]
    forecast_notes = [
        line for task, methods in results["tasks"].items() for line in build_forecast_notes(task, methods)
    ]
    single_video_tasks = [task for task, videos in results.get("videos", {}).items() if len(videos) == 1]
    interval_notes = (
        [f"No intervals for {', '.join(single_video_tasks)}: they need two or more videos."]
        if single_video_tasks
        else []
    )
    return [*results.get("notes", []), *forecast_notes, *unavailable_notes, *exact_notes, *interval_notes]
