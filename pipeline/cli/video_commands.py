"""The implementation and output of `predict`, `export` and `score`. A separate module keeps their imports fast."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from rich.console import Console
from upath import UPath

from ...core.errors import require
from ...core.events import Report
from ...core.storage import resolve_location
from ...core.workers import Pool
from ...evaluate.files import score_videos
from ...evaluate.settings import MetricSettings
from ...predict.directory import predict_each
from ...predict.export import export_model
from ...predict.video import PredictionResult, predict_video
from ..cluster.start import has_external_cluster, open_ray_cluster
from .screen import create_plain_console, open_screen, print_results

_MIN_DISTRIBUTED_FRAMES = 5000  # one GPU writes fewer in about the time that Ray takes to start


def run_prediction(video: str, workers: int | None, **arguments: Any) -> None:
    with open_screen(None) as screen:
        start_workers = partial(
            _open_pool, workers, arguments["device"], [], _MIN_DISTRIBUTED_FRAMES, screen.show_event
        )
        summary = predict_video(video, **arguments, report=screen.show_event, start_workers=start_workers)
    _print_summary(create_plain_console(), summary)


def run_predictions(directory: str, workers: int | None, **arguments: Any) -> None:
    """`--each`. It exits with status 1 if any video failed."""
    outcomes, shared_paths = [], [directory, arguments["out"]]
    with open_screen(None) as screen:
        start_workers = partial(_open_pool, workers, arguments["device"], shared_paths, 2, screen.show_event)
        for outcome in predict_each(directory, **arguments, report=screen.show_event, start_workers=start_workers):
            outcomes.append(outcome)
            screen.remove_progress()
            if outcome.result:
                _print_summary(screen.console, outcome.result)
            else:
                screen.console.print(f"{outcome.name}: {outcome.error or 'skipped, since its output exists.'}")
    if failed_names := [outcome.name for outcome in outcomes if outcome.error]:
        sys.exit(f"Error: {len(failed_names):,} of {len(outcomes):,} videos failed: {', '.join(failed_names)}.")


@contextmanager
def _open_pool(
    workers: int | None, device: str, shared_paths: list[str], min_work_size: int, report: Report, work_size: int
) -> Iterator[Pool | None]:
    """By default, Ray runs the work on a named cluster, or on several GPUs if `work_size >= min_work_size`."""
    import torch

    is_unpinned_device = device in ("auto", "cpu", "cuda")  # not cuda:N or mps, which name a GPU of this machine
    require(
        is_unpinned_device or workers in (1, None),
        f"--workers needs --device auto, cpu or cuda, got --workers {workers} and --device {device}.",
    )
    has_several_gpus = device != "cpu" and work_size >= min_work_size and torch.cuda.device_count() > 1
    if not is_unpinned_device or workers == 1 or not (workers or has_several_gpus or has_external_cluster()):
        yield None
        return
    from ..cluster.placement import plan_worker_pool, require_shared  # it imports the training code

    with open_ray_cluster():
        require_shared(map(resolve_location, shared_paths))
        yield plan_worker_pool(workers or "auto", "--workers", device, report)


def _print_summary(console: Console, summary: PredictionResult) -> None:
    for note in summary.notes:
        console.print(note)
    if summary.repeated:
        console.print(
            f"{summary.repeated:,} of the new frames fall at a scene cut, and repeat the nearest input frame."
        )
    console.print(
        f"{summary.frames:,} frames, {summary.new_frames:,} of them predicted, at {float(summary.rate):.5g} a second:"
    )
    console.print("\n".join(map(str, summary.outputs)))


def run_export(model: str, out: str, size: str) -> None:
    with open_screen(None, is_resumable=False):
        difference = export_model(model, out, size)
    create_plain_console().print(f"ONNX Runtime matches torch to {difference:.1g}:\n{resolve_location(out)}")


def run_scoring(
    predicted: str,
    ground_truth: str,
    output_directory: UPath,
    settings: MetricSettings,
    frames: str | None,
    dataset: str | None,
    **read_options: Any,
) -> None:
    with open_screen(None, is_resumable=False) as screen:
        results = score_videos(
            predicted, ground_truth, output_directory, settings, frames, dataset, screen.show_event, **read_options
        )
    print_results(create_plain_console(), results, output_directory)
