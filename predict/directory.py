"""`predict_each`: runs one loaded model on every video file in a directory."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from itertools import chain, count
from os import PathLike
from posixpath import splitext
from typing import Any, NamedTuple

from av.error import FFmpegError
from upath import UPath

from ..core.errors import UserError, require
from ..core.events import Notice, Report, ignore_event
from ..core.storage import resolve_location
from ..core.workers import Pool, map_on_actors
from ..media.discovery import VIDEO_SUFFIXES
from ..media.encoding import CONTAINERS
from ..media.files import File, list_files
from ..models.saved_model import PackedModel
from ..models.shipped import DEFAULT
from .lazy_model import LazyModel, open_lazy_model
from .options import PredictOptions, parse_options
from .output import list_output_locations, list_sample_locations
from .video import PredictionResult, start_no_workers, write_prediction

_DEFAULT_SUFFIX = ".mp4"


class VideoOutcome(NamedTuple):
    """With neither `result` nor `error`, the video was skipped because its output exists."""

    name: str  # relative to the input directory
    result: PredictionResult | None = None
    error: str | None = None


class _VideoJob(NamedTuple):
    name: str
    video: UPath
    output: UPath


def predict_each(
    directory: str | PathLike[str],
    out: str | PathLike[str],
    *,
    model: str | PathLike[str] = DEFAULT,
    report: Report = ignore_event,
    start_workers: Callable[[int], AbstractContextManager[Pool | None]] = start_no_workers,
    **options: Any,
) -> Iterator[VideoOutcome]:
    """Write each video under `directory` to the same relative path under `out`, and yield its outcome.

    The arguments are those of `predict_video`, except that `start_workers` receives the number of videos. An
    error in one video does not stop the others.
    """
    settings, root, output_root = parse_options(options), resolve_location(str(directory)), resolve_location(str(out))
    files = _list_videos(root, output_root)
    output_paths = choose_output_paths([file.path for file in files])
    jobs = [
        _VideoJob(file.name, root / file.path, output_root / path)
        for file, path in zip(files, output_paths, strict=True)
    ]
    with open_lazy_model(str(model), settings) as lazy_model:
        lazy_model.load()
        with start_workers(len(jobs)) as pool:
            if not pool:
                yield from map(partial(_predict_file, lazy_model, report), jobs)
                return
            outcomes = map_on_actors(pool, partial(_build_job_function, lazy_model.saved.pack(), settings), jobs)
            for outcome, notices in outcomes:
                for notice in notices:
                    report(Notice(f"{outcome.name}: {notice.message}"))
                yield outcome


def _predict_file(model: LazyModel, report: Report, job: _VideoJob) -> VideoOutcome:
    if all(output.exists() for output in list_sample_locations(job.output, model.options.samples)):
        return VideoOutcome(job.name)
    try:
        locations = list_output_locations(job.output, model.options.samples, is_directory=False)
        return VideoOutcome(job.name, write_prediction(str(job.video), job.output, locations, model, report))
    except (UserError, OSError, FFmpegError) as error:
        return VideoOutcome(job.name, error=str(error))


def _build_job_function(
    packed_model: PackedModel, options: PredictOptions
) -> Callable[[_VideoJob], tuple[VideoOutcome, list[Notice]]]:
    model = packed_model.load("auto", options.precision)

    def run_job(job: _VideoJob) -> tuple[VideoOutcome, list[Notice]]:
        notices = []
        with packed_model.unpack() as saved_model:
            lazy_model = LazyModel(saved_model, options, model)
            return _predict_file(
                lazy_model, lambda event: notices.append(event) if isinstance(event, Notice) else None, job
            ), notices

    return run_job


def choose_output_paths(paths: list[str]) -> list[str]:
    """A suffix that cannot be written becomes `.mp4`. While that name is taken, `.mp4` is appended to the path."""
    outputs = {path: path for path in paths if splitext(path)[1].lower() in CONTAINERS}
    taken = set(map(str.casefold, outputs))
    for path in (path for path in paths if path not in outputs):
        candidates = chain([splitext(path)[0] + _DEFAULT_SUFFIX], (path + _DEFAULT_SUFFIX * n for n in count(1)))
        outputs[path] = next(candidate for candidate in candidates if candidate.casefold() not in taken)
        taken.add(outputs[path].casefold())
    return [outputs[path] for path in paths]


def _list_videos(root: UPath, output_root: UPath) -> list[File]:
    """Earlier outputs are excluded, since `output_root` may be inside `root`."""
    require(root.is_dir(), f"--each requires a directory of videos, and {root} is not a directory.")
    require(not output_root.is_file(), f"--each requires a directory for --out, and {output_root} is a file.")
    root, output_root = root.resolve(), output_root.resolve()
    require(root != output_root, f"--each requires an --out other than the input directory, got {root} for both.")
    listing, is_nested = list_files(root, inner_archives=False), output_root.is_relative_to(root)
    files = [
        file
        for file in listing.files
        if file.suffix in VIDEO_SUFFIXES and not (is_nested and (root / file.path).is_relative_to(output_root))
    ]
    return listing.require_files(files, "video files", root).files
