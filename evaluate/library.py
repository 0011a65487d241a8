"""`evaluate_model`, for Python and for `framecast evaluate`."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from os import PathLike
from pathlib import PurePath
from typing import Any

from upath import UPath

from ..core.clips import Clips
from ..core.errors import UserError, format_suggestion, require
from ..core.events import Notice, Report, ignore_event
from ..core.locks import lock_directory
from ..core.settings import parse_section
from ..core.shards import SPLITS
from ..core.storage import require_managed_directory, resolve_location
from ..core.workers import Pool
from ..models.saved_model import SavedModel
from ..models.serialization import load_custom_class
from ..tracking.later_scores import record_scores
from ..tracking.model_uris import find_model_run, open_model
from .evaluation import Evaluation
from .function_model import FunctionModel
from .metric_suite import MetricSuite
from .results import REPORT, RESULTS, Results, flatten_scores, read_results
from .settings import EvaluateSettings


def evaluate_model(
    model: str | PathLike[str] | Callable[..., Any],
    data: str | PathLike[str],
    tasks: str | Sequence[str],
    *,
    out: str | PathLike[str] | None = None,
    split: str = "test",
    device: str = "auto",
    anyway: bool = False,
    trust_code: bool = False,
    report: Report = ignore_event,
    start_workers: Callable[[Evaluation], AbstractContextManager[Pool | None]] | None = None,
    find_paper: Callable[[Evaluation], Results | None] = lambda _: None,
    **options: Any,
) -> Results:
    """Score `model` and the baselines. `model` is a MODEL or a function `(context, times, target_times) -> frames`.

    Returns the content of `results.json`. With `out`, also writes that file and the report there. `options` are the
    keys of a recipe's `evaluate` section. Scoring runs in this process; `start_workers` and `find_paper` are hooks for
    `framecast evaluate`.
    """
    settings = parse_section(EvaluateSettings, {"tasks": tasks} | options, "")
    require(split in SPLITS, f"The split cannot be {split}. {format_suggestion(str(split), SPLITS)}")
    require(
        start_workers or settings.workers in ("auto", 1),
        f"workers must be 1 or auto, got {settings.workers}. For several workers, use `framecast evaluate`.",
    )
    directory = None if out is None else resolve_location(str(out))
    with ExitStack() as stack:
        if callable(model):
            for name in sorted({"samples", "temperature", "precision", "batch_size"} & options.keys()):
                raise UserError(f"{name} would change nothing, as a function is only given the frames and the times.")
            clips = Clips(resolve_location(str(data)), split)
            clips.require_length(2, "Scoring")
            scored_model = FunctionModel(model, clips.frame_shapes[0])
            name = scored_model.name
        else:
            model_directory = stack.enter_context(open_model(name := str(model), trust_code))
            clips = Clips(resolve_location(str(data)), split)
            scored_model = SavedModel(model_directory, load_custom_class(model_directory, trust_code))
        evaluation = Evaluation(scored_model, clips, settings, device=device, name=_shorten_model_name(name))
        for task, description in {} if anyway else evaluation.untrained.items():
            raise UserError(f"{task}: the model was not trained {description}. Add --anyway to score it regardless.")
        if directory:
            require_managed_directory(directory, RESULTS)
        suite = MetricSuite(settings, clips.manifest.settings.get("source"))
        suite.report_missing(report)
        if not directory:
            return evaluation.run(suite, report).results
        with lock_directory(directory):
            workers = start_workers or (lambda _: nullcontext())
            results = evaluation.write(directory, suite, report, lambda: workers(evaluation), find_paper(evaluation))
    if not callable(model):
        _log_scores(name, results, directory, report)
    return results


def _shorten_model_name(model: str) -> str:
    """The model's name without its parent directories, for the report."""
    if model.startswith("models:/"):
        return model
    model_run = find_model_run(model)
    return model_run[0].name + "@best" * model_run[1] if model_run else PurePath(model).name or model


def _log_scores(model: str, results: Results, out: UPath, report: Report) -> None:
    """Log the scores to the MLflow run that trained `model`, without replacing those from `framecast run`."""
    if not (model_run := find_model_run(model)):
        return
    (run, is_best), split = model_run, results["protocol"]["data"]["split"]
    # The prefixes "train" and "val" are reserved for the training curves.
    prefix = (split if split == "test" else f"{split}-split") + "-best" * is_best
    run_results = read_results(run) if prefix == "test" and run != out else None
    tasks = {
        name: task for name, task in results["tasks"].items() if not run_results or name not in run_results["tasks"]
    }
    files = {f"scores/{out.name}/{name}": (out / name).read_bytes() for name in (RESULTS, REPORT)}
    record_scores(run, flatten_scores(tasks, prefix), files, lambda text: report(Notice(text)))
