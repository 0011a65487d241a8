"""`report.html`: a self-contained page."""

import base64
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

from jinja2 import Template
from upath import UPath

from ..core.settings import flatten_dict
from ..core.storage import write_bytes, write_json
from .animation import Row, render_grid_gif
from .charts import plot_frame_curves, plot_sweeps
from .maps import render_maps
from .results import REPORT, RESULTS, SAMPLES, EvaluationOutput, Results
from .summary import LOWER_IS_BETTER
from .tables import (
    build_mean_cells,
    build_notes,
    build_paper_table,
    describe_winners,
    format_cell,
    has_distinct_samples,
)
from .tasks import describe_task

_METHOD_DESCRIPTIONS = {
    "start": "The model that training started from.",
    "nearest": "Copies the closest given frame.",
    "black": "A black frame. It is hard to beat on digits, which are mostly black.",
    "blend": "Cross-fades the given frames on each side of the gap.",
    "flow": "Moves the given frames along their optical flow. It has learned nothing.",
}


def render_output(results: Results, rows: Mapping[str, Sequence[Row]]) -> EvaluationOutput:
    """`rows` has each task's shown clips. The maps are of the first."""
    maps = {task: render_maps(first.maps) for task, (first, *_) in rows.items() if first.maps}
    return EvaluationOutput(results, {task: render_grid_gif(task_rows) for task, task_rows in rows.items()}, maps)


def write_evaluation_output(output: EvaluationOutput, out: UPath) -> None:
    """`results.json` is written last, because its presence marks the evaluation as finished."""
    for task, gif in output.gifs.items():
        write_bytes(out / SAMPLES / f"{task}.gif", gif)
    for task, png in output.maps.items():
        write_bytes(out / SAMPLES / f"{task}.png", png)
    write_bytes(out / REPORT, render_report(output).encode())
    write_json(out / RESULTS, output.results)


def add_paper(results: Results, paper: Results | None, out: UPath) -> Results:
    """Add the published scores in `paper` to `results`, and rewrite the files in `out` if that changes them."""
    if paper and results.get("paper") != paper:
        gifs = {task: (out / SAMPLES / f"{task}.gif").read_bytes() for task in results["tasks"]}
        maps = {png.stem: png.read_bytes() for png in (out / SAMPLES).glob("*.png")}
        write_evaluation_output(EvaluationOutput(results := results | {"paper": paper}, gifs, maps), out)
    return results


def render_report(output: EvaluationOutput) -> str:
    results, protocol = output.results, output.results["protocol"]
    methods = {method for task in results["tasks"].values() for method in task}
    descriptions = {method: description for method, description in _METHOD_DESCRIPTIONS.items() if method in methods}
    if any(map(has_distinct_samples, results["tasks"].values())):
        descriptions[f"best of {protocol['samples']}"] = (
            "Each clip's best whole sample, as the papers report. It is chosen with the truth in hand, so it is never "
            "in bold. The row above it is the mean of the samples."
        )
    template = Template(files(__package__ or "").joinpath("report.html").read_text("utf-8"), autoescape=True)
    return template.render(
        title=f"{results['model']['name']}: framecast results" if "model" in results else "framecast results",
        model=results.get("model"),
        videos=list(dict.fromkeys(name for names in results.get("videos", {}).values() for name in names)),
        headings=[f"{metric.upper()} {'↓' if metric in LOWER_IS_BETTER else '↑'}" for metric in protocol["metrics"]],
        tasks=[_build_task_section(name, output) for name in results["tasks"]],
        method_descriptions=descriptions,
        notes=build_notes(results),
        paper=results.get("paper"),
        paper_table=build_paper_table(results),
        sweeps=plot_sweeps(results),
        protocol=flatten_dict(protocol | results["software"]),
        encode_data_url=_encode_data_url,
    )


def _build_task_section(name: str, output: EvaluationOutput) -> dict[str, Any]:
    results, protocol = output.results, output.results["protocol"]
    methods, metrics = results["tasks"][name], protocol["metrics"]
    rows = list(build_mean_cells(methods, metrics).items())
    if has_distinct_samples(methods):
        best = [format_cell(metric, methods["model"][metric], "best") for metric in metrics]
        rows.insert(1, (f"model, best of {protocol['samples']}", best))
    counts = {"clip": protocol["clips"][name], "video": len(results.get("videos", {}).get(name, []))}
    clip_counts = " from ".join(f"{count:,} {noun}{'s' * (count > 1)}" for noun, count in counts.items() if count)
    return {
        "name": name,
        "description": describe_task(name) if "tasks" in protocol else "Frames that another tool made.",
        "clip_counts": f"{clip_counts}.",
        "winners": describe_winners(methods, metrics),
        "rows": rows,
        "curves": plot_frame_curves(methods),
        "diversity": methods["model"]["diversity"].get("mean"),
        "gif": output.gifs[name],
        "maps": output.maps.get(name),
        "clip_names": results["shown"][name],
    }


def _encode_data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
