"""`predict_video`: runs a model on a video of any length."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from fractions import Fraction
from functools import partial
from importlib.metadata import version
from os import PathLike
from threading import Event
from typing import Any, NamedTuple

from numpy.typing import NDArray
from upath import UPath

from ..core.errors import require
from ..core.events import Progress, Report, ignore_event
from ..core.storage import resolve_location
from ..core.streams import prefetch_items, start_background_writer
from ..core.workers import Pool
from ..media.discovery import ReadOptions, find_clips
from ..media.hardware_codecs import enable_hardware_decoding
from ..media.output_format import Output
from ..media.reader import Reader
from ..models.shipped import DEFAULT
from ..models.spec import ModelSpec, Scaling
from .lazy_model import LazyModel, open_lazy_model
from .options import PredictOptions, parse_options
from .output import is_array, list_output_locations, plan_output
from .planning import plan_timeline
from .predictor import FrameFormat
from .resumable_output import ResumableOutput, compute_fingerprint, open_resumable_output
from .scheduler import Predictor, Scheduler
from .timeline import RepeatDetector, TimelineEntry

_MAX_NOTES = 10
_MIN_REPORTED_REPEAT_FRACTION = 1 / 3  # animation on twos has 1/2
_BUFFERED_FRAMES = 2  # between the reader, the model and the writer
_OPTIONS_WITHOUT_EFFECT = {"anyway", "trust_code"}  # on the frames

type StartWorkers = Callable[[int], AbstractContextManager[Pool | None]]  # it receives the number of frames to write


class PredictionResult(NamedTuple):
    outputs: list[UPath]
    frames: int
    new_frames: int
    repeated: int  # new frames that are at a scene cut, and repeat an input frame
    rate: Fraction  # frames per second
    notes: list[str]


def start_no_workers(_frame_count: int) -> AbstractContextManager[None]:
    return nullcontext()


def predict_video(
    video: str | PathLike[str],
    out: str | PathLike[str],
    *,
    model: str | PathLike[str] = DEFAULT,
    report: Report = ignore_event,
    start_workers: StartWorkers = start_no_workers,
    **options: Any,
) -> PredictionResult:
    """Write `video` with predicted frames to `out`. After a failure or an interruption, the same call resumes.

    `options` are those of `framecast predict`, such as `fps=60`. `report` receives progress events. `start_workers`
    is a hook for the command.
    """
    settings, location = parse_options(options), resolve_location(str(out))
    locations = list_output_locations(location, settings.samples, is_directory=str(out).endswith("/"))
    with open_lazy_model(str(model), settings) as lazy_model:
        return write_prediction(str(video), location, locations, lazy_model, report, start_workers)


def write_prediction(
    video: str,
    location: UPath,
    locations: list[UPath],
    model: LazyModel,
    report: Report,
    start_workers: StartWorkers = start_no_workers,
) -> PredictionResult:
    """`locations` has one output for each sample. `model` is loaded after the input's checks."""
    spec, settings = model.saved.spec, model.options
    with ExitStack() as stack:
        first_clip, *other_clips = find_clips(
            video, ReadOptions(settings.axes, settings.variable, settings.nodata, is_array(location))
        )
        require(
            location.suffix.lower() == ".npy" or not other_clips,
            f"{video} holds {len(other_clips) + 1} clips, so --out must be an .npy.",
        )
        size = None if spec.settings.any_size else spec.clip.frame[:2]
        open_reader = partial(
            Reader,
            name=video,
            size=size,
            model_range=spec.clip.range,
            to_array=is_array(location),
            allow_truncated=settings.anyway,
        )
        hardware_clip = enable_hardware_decoding(first_clip) if settings.hardware_codecs else None
        reader = stack.enter_context(closing(open_reader(hardware_clip or first_clip)))
        _require_channels(reader, spec)
        output, notes = plan_output(reader, location, settings, clip_count=1 + len(other_clips))
        if settings.hardware_codecs and not hardware_clip:
            notes.append("NVDEC cannot decode this input on this machine, so the CPU did.")
        repeat_detector, cancelled = RepeatDetector(), Event()
        plan_clip = partial(plan_timeline, spec, settings, output.has_timestamps, repeat_detector, cancelled)
        timeline, entries = plan_clip(reader)
        model.load()
        fingerprint = compute_fingerprint(
            input=first_clip,
            model=model.saved.checksums,
            options=settings.model_dump(exclude=_OPTIONS_WITHOUT_EFFECT),
            version=version("framecast"),
        )
        writer = stack.enter_context(open_resumable_output(location, locations, output, fingerprint, report))
        total_count = _estimate_output_frame_count(reader, settings) * (1 + len(other_clips))
        pool = stack.enter_context(start_workers(total_count - writer.resumed_count))
        build_predictor, scheduler = (
            _start_predictors(model, output, total_count, pool),
            Scheduler(spec, writer.resumed_count),
        )
        for clip in (None, *other_clips):
            if clip:
                reader.close()
                timeline, entries = plan_clip(reader := open_reader(clip))
            predictor = build_predictor(reader)
            with prefetch_items(entries, _BUFFERED_FRAMES) as prefetched_entries:
                try:
                    _write_frames(scheduler.predict_clip(prefetched_entries, predictor), writer, total_count, report)
                except BaseException:
                    cancelled.set()  # `prefetch_items` joins its thread on exit
                    raise
            writer.end_clip(timeline.end)
            notes += predictor.notes
    report(Progress("predict", writer.frame_count, writer.frame_count))
    notes = [*_describe_input(reader, spec), *_describe_repeats(repeat_detector, settings), *notes]
    notes += writer.writers[0].notes
    return PredictionResult(
        locations, writer.frame_count, scheduler.predicted_count, scheduler.repeated_count, output.rate, notes
    )


def _write_frames(
    frames: Iterator[tuple[TimelineEntry, NDArray | None]], writer: ResumableOutput, total_count: int, report: Report
) -> None:
    with start_background_writer(_BUFFERED_FRAMES) as submit_write:
        for frame_count, (entry, predicted_SHWC) in enumerate(frames, writer.frame_count + 1):
            submit_write(partial(writer.write, entry, predicted_SHWC))
            stage, stage_count = "predict", max(total_count, frame_count + 1)
            if frame_count <= writer.resumed_count:  # a stage of its own keeps the time estimate valid
                stage, stage_count = "seek", writer.resumed_count
            report(Progress(stage, frame_count, stage_count))


def _start_predictors(
    model: LazyModel, output: Output, frame_count: int, pool: Pool | None
) -> Callable[[Reader], Predictor]:
    """Return a function that builds the predictor of one clip."""
    from .batching import build_predictor
    from .distributed import DistributedPredictor, start_prediction_actors

    options, actors = model.options, pool and start_prediction_actors(pool, model.saved.pack(), model.options)

    def build_clip_predictor(reader: Reader) -> Predictor:
        targets_per_gap = max(int(options.compute_factor(options.input_fps or reader.clock.rate)) - 1, 1)
        frame_format = FrameFormat(
            reader.video_format, reader.is_measured, _choose_scaling(reader, model.saved.spec), targets_per_gap
        )
        predictor = build_predictor(model.load(), options, frame_format, output.encoding, frame_count)
        return DistributedPredictor(actors, options, frame_format, predictor) if actors else predictor

    return build_clip_predictor


def _choose_scaling(reader: Reader, spec: ModelSpec) -> Scaling:
    if not reader.data_range or not reader.is_measured:
        return Scaling(((0, 255),))
    return spec.clip.choose_scaling(reader.data_range, reader.is_linear)


def _require_channels(reader: Reader, spec: ModelSpec) -> None:
    """A grey or RGB model accepts any channel count, by running the channels separately."""
    model_frame, input_frame = spec.clip.frame, reader.video_format.frame
    accepts_any_channels = model_frame.channels in (1, 3) and len(spec.clip.range or ()) < 2
    require(
        accepts_any_channels
        or (input_frame.channels == model_frame.channels and (reader.is_measured or model_frame.channels == 3)),
        f"The model takes {model_frame.colour} frames, and writes them to an .npy; "
        f"{reader.name} has {input_frame.colour} ones.",
    )


def _describe_repeats(detector: RepeatDetector, options: PredictOptions) -> Iterator[str]:
    repeat_count, frame_count = detector.repeat_count, detector.frame_count
    if repeat_count and options.replaces_repeats:
        yield f"{repeat_count:,} of {frame_count:,} given frames were repeats, and were replaced by predictions."
    elif repeat_count and repeat_count >= _MIN_REPORTED_REPEAT_FRACTION * frame_count:
        yield (
            f"{repeat_count:,} of {frame_count:,} given frames repeat the previous frame, as in animation on twos. "
            "They were kept; --replace-repeats predicts them, for even motion."
        )


def _estimate_output_frame_count(reader: Reader, options: PredictOptions) -> int:
    factor = options.compute_factor(options.input_fps or reader.clock.rate)
    return round(reader.clock.length * factor) + (options.past or options.future or 0)


def _describe_input(reader: Reader, spec: ModelSpec) -> Iterator[str]:
    if reader.transform_description:
        yield f"The model takes {spec.frame_description}, so each frame is {reader.transform_description}."
    yield from (f"{reader.name}: {reason}." for reason in reader.notes[:_MAX_NOTES])
    if len(reader.notes) > _MAX_NOTES:
        yield f"{reader.name}: {len(reader.notes) - _MAX_NOTES} more such issues."
