"""Formats a comparison as Markdown, LaTeX or CSV, with run names escaped."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from .cost import Cost
from .summary import LOWER_IS_BETTER
from .tables import Cell, Methods, build_mean_cells, format_cell

_MARGIN_DESCRIPTIONS = {
    "ci95": "Means, with 95% intervals over videos.",
    "std": "Means, with the standard deviation over seeds.",
}
_LATEX_ESCAPES = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_LATEX_ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}"}
_LATEX_ESCAPES |= {character: f"\\{character}" for character in "&%$#_{}"}


class Comparison(NamedTuple):
    tasks: Mapping[str, Methods]
    metrics: list[str]
    samples: dict[str, dict[str, int]]  # by task, for each method whose samples differ
    notes: list[str]
    margin: str = "ci95"  # what each score's `ci95` holds: that, or `std` over seeds
    costs: Mapping[str, Mapping[str, Cost]] = {}  # by task and method

    @property
    def legend(self) -> str:
        return f"{_MARGIN_DESCRIPTIONS[self.margin]} The best of each task and metric is in bold."

    @property
    def cost_headings(self) -> list[str]:
        return ["Parameters (M)", "GFLOPs", "Time (ms)"] if self.costs else []

    def _format_cost(self, task: str, name: str) -> list[Cell]:
        if not (cost := self.costs.get(task, {}).get(name)):
            return [Cell("")] * len(self.cost_headings)
        values = cost.parameters / 1e6, cost.flops / 1e9, cost.seconds * 1e3
        return [Cell(f"{value:.0f}" if value >= 100 else f"{value:.3g}") for value in values]

    def iterate_rows(self, task: str) -> Iterator[tuple[str, list[Cell]]]:
        """The best-of-N row is selected using the ground truth, so it is never marked as the best."""
        for name, cells in build_mean_cells(self.tasks[task], self.metrics).items():
            yield name, cells + self._format_cost(task, name)
            if samples := self.samples[task].get(name):
                scores = self.tasks[task][name]
                yield (
                    f"{name}, best of {samples}",
                    [format_cell(metric, scores.get(metric, {}), "best") for metric in self.metrics]
                    + self._format_cost(task, ""),
                )


def _replace_unprintable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def format_markdown(table: Comparison) -> str:
    def escape_text(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", _replace_unprintable(text))

    def render_cell(cell: Cell) -> str:
        return str(cell._replace(text=f"**{cell.text}**") if cell.is_best else cell)

    headings = [
        f"{metric.upper()} {'↓' if metric in LOWER_IS_BETTER else '↑'}" for metric in table.metrics
    ] + table.cost_headings
    rows = [["task", "method", *headings]]
    for task in table.tasks:
        rows += [
            [escape_text(task), escape_text(name), *map(render_cell, cells)] for name, cells in table.iterate_rows(task)
        ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    lines = [f"| {' | '.join(map(str.ljust, row, widths, strict=True))} |" for row in rows]
    return "\n\n".join(["\n".join(lines), table.legend, *map(escape_text, table.notes)]) + "\n"


def format_latex(table: Comparison) -> str:
    """The table needs no LaTeX package. The notes are table rows, so that they are copied with it."""

    def escape_text(text: str) -> str:
        return "".join(_LATEX_ESCAPES.get(character, character) for character in _replace_unprintable(text))

    def render_cell(cell: Cell) -> str:
        return (rf"\textbf{{{cell.text}}}" if cell.is_best else cell.text) + rf" $\pm$ {cell.margin}" * bool(
            cell.margin
        )

    headings = [rf"{name.upper()} $\{'down' if name in LOWER_IS_BETTER else 'up'}arrow$" for name in table.metrics]
    headings += table.cost_headings
    lines = [f"% {table.legend}", rf"\begin{{tabular}}{{ll{'r' * len(headings)}}}", r"\hline"]
    lines += [" & ".join(["Task", "Method", *headings]) + r" \\", r"\hline"]
    for task in table.tasks:
        for index, (name, cells) in enumerate(table.iterate_rows(task)):
            lines.append(
                " & ".join(["" if index else escape_text(task), escape_text(name), *map(render_cell, cells)]) + r" \\"
            )
        lines.append(r"\hline")
    multicolumn = rf"\multicolumn{{{len(headings) + 2}}}{{p{{0.9\linewidth}}}}"
    lines += [rf"{multicolumn}{{\footnotesize {escape_text(note)}}} \\" for note in table.notes]
    return "\n".join([*lines, r"\end{tabular}"]) + "\n"


def format_csv(table: Comparison) -> str:
    """One row for each task, method and metric, with unrounded values."""

    def escape_text(text: str) -> str:
        """Prefix a quote to text that a spreadsheet would evaluate as a formula."""
        return "'" * _replace_unprintable(text).lstrip().startswith(("=", "+", "-", "@")) + _replace_unprintable(text)

    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    columns = ["task", "method", "metric", "mean", table.margin, "is_best", "samples", "best", f"best_{table.margin}"]
    writer.writerow([*columns, *(Cost._fields if table.costs else []), "notes"])
    notes = escape_text(" ".join(table.notes))
    for task, methods in table.tasks.items():
        for name, cells in build_mean_cells(methods, table.metrics).items():
            for metric, cell in zip(table.metrics, cells, strict=True):
                score, samples = methods[name].get(metric, {}), table.samples[task].get(name)
                best = [samples, score.get("best"), score.get("best_ci95")] if samples else [None] * 3
                mean = [score.get("mean"), score.get("ci95"), int(cell.is_best)]
                cost = table.costs.get(task, {}).get(name) or [None] * len(table.cost_headings)
                writer.writerow([escape_text(task), escape_text(name), escape_text(metric), *mean, *best, *cost, notes])
    return text.getvalue()


FORMATS: dict[str, Callable[[Comparison], str]] = {
    "markdown": format_markdown,
    "csv": format_csv,
    "latex": format_latex,
}
