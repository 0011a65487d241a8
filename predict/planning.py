"""Building the timeline that the options of `predict` ask for."""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from threading import Event

from ..core.errors import require
from ..media.frame_lists import parse_frames
from ..media.frame_sources import ImageSequence
from ..media.reader import Reader
from ..models.spec import ModelSpec
from .checks import validate_timeline
from .options import HOLES, PredictOptions
from .output import has_uniform_timing
from .timeline import RepeatDetector, Timeline, TimelineEntry, annotate_cuts


def plan_timeline(
    spec: ModelSpec,
    options: PredictOptions,
    has_timestamps: bool,
    repeat_detector: RepeatDetector,
    cancelled: Event,
    reader: Reader,
) -> tuple[Timeline, Iterator[TimelineEntry]]:
    timeline = Timeline(
        reader.clock, counts_frames=not spec.settings.supports_any_times, fills_by_number=not has_timestamps
    )
    entries = _raise_when_cancelled(_build_entries(reader, timeline, spec, options, repeat_detector), cancelled)
    entries = validate_timeline(entries, reader.name, spec, options)
    return timeline, annotate_cuts(entries) if options.cuts and not reader.is_measured else entries


def _raise_when_cancelled(entries: Iterator[TimelineEntry], cancelled: Event) -> Iterator[TimelineEntry]:
    """Cut detection consumes a whole gap in one `next` call, which a signal cannot interrupt in the reader thread."""
    for entry in entries:
        if cancelled.is_set():
            raise CancelledError
        yield entry


def _build_entries(
    reader: Reader, timeline: Timeline, spec: ModelSpec, options: PredictOptions, repeat_detector: RepeatDetector
) -> Iterator[TimelineEntry]:
    frames, frame_source = reader.iterate_frames(), reader.footage
    if options.fill is not None:
        if options.fill.strip().lower() == HOLES:
            return timeline.fill(frames, None)
        first_number = frame_source.first_number if isinstance(frame_source, ImageSequence) else 0
        return timeline.fill(
            frames, parse_frames(options.fill, reader.clock.length, "--fill", reader.name, first_number)
        )
    if isinstance(frame_source, ImageSequence):
        require(
            frame_source.has_consecutive_images,
            f"No two images of {reader.name} have consecutive numbers. Number them 0, 1, 2 and so on, or predict the "
            f"missing frames with --fill {HOLES}.",
        )
    if not options.resamples:
        return timeline.extend(frames, options.past or 0, options.future or 0)
    factor = options.compute_factor(options.input_fps or reader.clock.rate)
    can_replace_repeats = spec.settings.supports_any_times and not reader.is_measured
    require(
        can_replace_repeats or not options.replace_repeats,
        f"--replace-repeats requires pictures, and {reader.name} holds measured values."
        if reader.is_measured
        else "--replace-repeats requires a model that predicts at arbitrary times, such as shipped:general.",
    )
    if can_replace_repeats and not options.keep_repeats:
        marked_frames = (
            (frame, is_repeat and options.replaces_repeats) for frame, is_repeat in repeat_detector.mark_frames(frames)
        )
    else:
        marked_frames = ((frame, False) for frame in frames)
    return timeline.resample(marked_frames, factor, has_uniform_timing(reader.clock, options, factor), options.loop)
