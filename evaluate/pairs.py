"""Pairs another tool's predicted clips with the true clips, and determines their value ranges."""

from collections.abc import Iterator
from contextlib import contextmanager
from posixpath import dirname, splitext
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.errors import UserError, require
from ..core.frames import FrameShape, is_picture
from ..core.values import ValueRange, get_display_range, merge_ranges, normalize_values, parse_range
from ..media.discovery import ReadOptions, find_footage, is_single_array
from ..media.frame_lists import parse_frames
from ..media.frame_sources import FrameSource, ImageSequence
from ..media.images import FrameTransform
from ..media.movies import Movie
from ..media.stacks import parse_axes

ALL_FRAMES = "all"
_MAX_OVERSHOOT = 2  # predicted floats with a smaller magnitude are taken to be in [0,1] units
_MAX_OVERSHOOT_IF_BRIGHT = 10
_UNIT_RANGE = ((0, 1),)


class Pair(NamedTuple):
    name: str
    true: Movie
    samples: list[Movie]
    is_target_T: NDArray[np.bool_]
    frame: FrameShape


class Scales(NamedTuple):
    true: ValueRange
    predicted: ValueRange
    is_measured: bool


def find_pairs(predicted: str, true: str, frames: str | None, channels: int | None, options: ReadOptions) -> list[Pair]:
    """8-bit frames are converted to `channels` channels, or to the truth's channel count if that is None."""
    with _prefix_errors("--axes"):
        options = options._replace(axes=options.axes and parse_axes(options.axes))
    return [_build_pair(*movies, frames, channels) for movies in _match_clips(predicted, true, options)]


@contextmanager
def _prefix_errors(name: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{name}: {error}.") from error


def find_scales(pairs: list[Pair], range_option: str | None) -> Scales:
    """Use the truth's range for both, unless they are images of different types, such as [0,1] floats and uint8."""

    def infer_range(movies: list[Movie], max_overshoot: float = 0) -> tuple[np.dtype, ValueRange]:
        kinds = {(movie.first_HWC.dtype.kind, movie.first_HWC.dtype == np.uint8): movie for movie in movies}
        first, *others = kinds.values()
        other = (others or [first])[0]
        require(
            not others,
            f"{first.name} and {other.name} hold different types, {first.first_HWC.dtype} and {other.first_HWC.dtype}. "
            "Save them with the same dtype.",
        )
        channels = {movie.first_HWC.shape[2] for movie in movies if movie.first_HWC.dtype != np.uint8}
        require(len(channels) < 2, f"{first.name} and the clips beside it have different channels: {sorted(channels)}.")
        dtype, data_range = first.first_HWC.dtype, merge_ranges(movie.extremes for movie in movies)
        is_near_unit_range = dtype.kind == "f" and max_overshoot and np.abs(data_range).max() < max_overshoot
        return dtype, _UNIT_RANGE if is_near_unit_range else get_display_range(data_range, dtype)

    true_type, true_range = infer_range([pair.true for pair in pairs])
    # If the truth is bright, floats this small are overshooting [0,1] values and not 8-bit levels.
    is_bright = any(pair.true.first_HWC.max() > 4 * _MAX_OVERSHOOT_IF_BRIGHT for pair in pairs)
    overshoot = _MAX_OVERSHOOT_IF_BRIGHT if is_bright and true_type == np.uint8 else _MAX_OVERSHOOT
    predicted_type, predicted_range = infer_range([movie for pair in pairs for movie in pair.samples], overshoot)
    if range_option:
        require(true_type != np.uint8, f"--range is not for 8-bit frames, which run from 0 to 255, got {range_option}.")
        with _prefix_errors("--range"):
            return Scales(parse_range(range_option), parse_range(range_option), True)
    is_picture_scale = [
        kind == "u" or value_range == _UNIT_RANGE
        for kind, value_range in ((true_type.kind, true_range), (predicted_type.kind, predicted_range))
    ]
    return Scales(true_range, predicted_range if all(is_picture_scale) else true_range, true_type != np.uint8)


def _get_clip_name(source: FrameSource) -> str:
    return source.name if isinstance(source, ImageSequence) else splitext(source.name)[0]


def _match_clips(predicted: str, true: str, options: ReadOptions) -> Iterator[tuple[str, Movie, list[Movie]]]:
    """Match clips by name, by directory or by order. With one true clip, every predicted clip is a sample of it."""
    predicted_clips, true_clips = find_footage(predicted, options), find_footage(true, options)
    if len(true_clips) > 1 and is_single_array(predicted_clips) and is_single_array(true_clips):
        Movie(predicted_clips[0], predicted)  # raises UserError with the reason if it cannot be read
        require(
            len(predicted_clips) == len(true_clips),
            f"{predicted} has {len(predicted_clips)} clips, but {true} has {len(true_clips)}.",
        )
        for prediction, truth in zip(predicted_clips, true_clips, strict=True):
            yield truth.name, Movie(truth, truth.name), [Movie(prediction, prediction.name)]
        return
    samples: dict[str, list[FrameSource]] = {_get_clip_name(source): [] for source in true_clips}
    require(len(samples) == len(true_clips), f"{true} holds two clips of the same name.")
    for source in predicted_clips:
        names = list(samples) if len(true_clips) == 1 else [_get_clip_name(source), dirname(_get_clip_name(source))]
        name = next((name for name in names if name in samples), "")
        require(name, f"{source.name} in {predicted} has no clip of that name in {true}.")
        samples[name].append(source)
    for source, (name, matches) in zip(true_clips, samples.items(), strict=True):
        require(matches, f"{source.name} in {true} has no prediction in {predicted}.")
        movies = [
            Movie(clip, predicted if len(predicted_clips) == 1 else f"{clip.name} in {predicted}") for clip in matches
        ]
        yield name, Movie(source, true if len(true_clips) == 1 else f"{source.name} in {true}"), movies


def _build_pair(name: str, true: Movie, samples: list[Movie], frames: str | None, channels: int | None) -> Pair:
    def get_shape(movie: Movie) -> FrameShape:
        height, width, count = FrameTransform(None, None)(movie.first_HWC, movie.pixel_aspect).shape
        return FrameShape(height, width, channel_count if count in (1, 3) and channel_count in (1, 3) else count)

    channel_count = channels if channels and is_picture(true.first_HWC) else true.first_HWC.shape[2]
    for movie in (true, *samples):
        require(not movie.damage, f"Cannot score {movie.name}: {'; '.join(movie.damage[:3])}.")
        require(
            (movie.length, get_shape(movie)) == (true.length, get_shape(true)),
            f"{movie.name} has {movie.length} frames of {get_shape(movie)}, but {true.name} has {true.length} of "
            f"{get_shape(true)}.",
        )
    is_target_T = np.ones(true.length, bool)
    if frames and frames != ALL_FRAMES:
        is_target_T = parse_frames(frames, true.length, "--frames", true.name)
    return Pair(name, true, samples, is_target_T, get_shape(true))


def iterate_frame_pairs(pair: Pair, scales: Scales) -> Iterator[list[NDArray[np.float32]]]:
    """For each frame index, yield the true frame and then the samples, normalised to [0,1]."""
    movies, ranges = [pair.true, *pair.samples], [scales.true, *[scales.predicted] * len(pair.samples)]
    for numbered_frames in zip(
        *(movie.iterate_frames(FrameTransform(None, pair.frame.channels)) for movie in movies), strict=True
    ):
        for movie, (number, frame_HWC) in zip(movies, numbered_frames, strict=True):
            require(
                frame_HWC.shape[:2] == pair.frame[:2],
                f"{movie.name} changes its size at frame {number}, from {pair.frame.width}x{pair.frame.height} "
                f"to {frame_HWC.shape[1]}x{frame_HWC.shape[0]}.",
            )
        yield [
            np.broadcast_to(normalize_values(frame, value_range), pair.frame)
            for (_, frame), value_range in zip(numbered_frames, ranges, strict=True)
        ]
