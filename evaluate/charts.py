"""The report's charts. Each metric is a separate image, so that the charts wrap on a narrow screen."""

import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import nan
from typing import NamedTuple

from .results import Results
from .summary import LOWER_IS_BETTER
from .tables import Methods
from .tasks import parse_task
from .thresholds import group_by_threshold

# The Okabe-Ito palette, which colour-blind readers can distinguish.
_COLOURS = {
    "model": "#d55e00",
    "nearest": "#0072b2",
    "black": "#555555",
    "blend": "#009e73",
    "flow": "#cc79a7",
    "start": "#e69f00",
}
_PLOTTED_METRICS = ("psnr", "ssim", "mse", "mae", "crps", "lpips")
Lines = Mapping[str, tuple[Sequence[float], Sequence[float]]]  # x and y, by method


class Chart(NamedTuple):
    svg: bytes
    description: str


def plot_frame_curves(methods: Methods) -> list[Chart]:
    charts = []
    for metric in methods["model"]:
        if metric in _PLOTTED_METRICS and "per_frame" in methods["model"][metric]:
            curves = {method: scores[metric]["per_frame"] for method, scores in methods.items()}
            charts.append(
                _plot_chart(metric, {name: (range(1, len(y) + 1), y) for name, y in curves.items()}, "predicted frame")
            )
        for threshold, entries in group_by_threshold(methods, metric).items():
            curves = {name: [nan if y is None else y for y in entry["per_frame"]] for name, entry in entries.items()}
            lines = {name: (range(1, len(y) + 1), y) for name, y in curves.items()}
            charts.append(_plot_chart(metric, lines, "predicted frame", f" at {threshold:g}"))
    return charts


def plot_sweeps(results: Results) -> dict[str, list[Chart]]:
    """For each kind of task with three or more context lengths, plot the scores against the context length."""
    kinds: dict[str, dict[int, Methods]] = defaultdict(dict)
    for name in results["protocol"].get("tasks", []):
        kinds[name.partition("-")[0]][len(parse_task(name).context_indices)] = results["tasks"][name]
    charts = defaultdict(list)
    for kind, tasks in kinds.items():
        counts = sorted(tasks)
        for metric in _PLOTTED_METRICS if len(counts) >= 3 else ():
            if all("best" in methods["model"].get(metric, {}) for methods in tasks.values()):
                lines = {name: (counts, [tasks[n][name][metric]["best"] for n in counts]) for name in tasks[counts[0]]}
                charts[kind].append(_plot_chart(metric, lines, "given frames"))
    return charts


def drop_outlier_baseline(lines: Lines) -> Lines:
    """Drop `black` if the other methods would span less than half of the y axis with it."""
    others = {method: line for method, line in lines.items() if method != "black"}
    if not others:
        return lines
    spans = [
        max(max(y) for _, y in group.values()) - min(min(y) for _, y in group.values()) for group in (others, lines)
    ]
    return others if 2 * spans[0] < spans[1] else lines


def _plot_chart(metric: str, lines: Lines, x_label: str, qualifier: str = "") -> Chart:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure, visible = Figure(figsize=(3.7, 3), layout="constrained"), drop_outlier_baseline(lines)
    axes = figure.subplots()
    for method, (x, y) in visible.items():
        width, marker = 2.2 if method == "model" else 1.2, "." if len(x) <= 50 else ""
        axes.plot(x, y, label=method, color=_COLOURS[method], marker=marker, linewidth=width, zorder=2 + width / 10)
    if len(visible) < len(lines):
        axes.plot([], [], " ", label="black: off the scale")
    title = f"{metric.upper()}{qualifier} ({'lower' if metric in LOWER_IS_BETTER else 'higher'} is better)"
    axes.set(title=title, xlabel=x_label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=9, columnspacing=1, handlelength=1.4)
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return Chart(svg.getvalue(), f"{title} by {x_label}, for {', '.join(visible)}")
