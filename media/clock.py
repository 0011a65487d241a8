"""A video's frame rate and length. They are read without decoding, unless the video has hard pulldown."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ..core.timing import CLOCK_TICK, parse_frame_rate, seconds_to_frames
from .frame_sources import DecodedFrame, FrameSource, ImageSequence, VideoFile
from .telecine import FILM_RATE, space_film_times
from .truncation import find_truncation


class Clock(NamedTuple):
    rate: Fraction  # frames per second; from the median interval if the intervals vary
    has_constant_rate: bool  # whether every frame's time is a whole number of intervals
    length: int  # frame count, including lost frames. Decoding a damaged video may give another count
    last_duration: float = 1.0  # of the last frame, in intervals
    video_bytes: int = 0
    truncation: str | None = None  # a message, if frames are missing at the end of the file


def read_clock(source: FrameSource) -> Clock:
    if isinstance(source, ImageSequence):
        has_constant_rate = all(image.date is None or image.date.time == image.number for image in source.images)
        return Clock(
            parse_frame_rate(source.rate), has_constant_rate, source.images[-1].number - source.first_number + 1
        )
    if not isinstance(source, VideoFile):
        length, rate = source.read_length_and_rate()
        return Clock(parse_frame_rate(rate), True, length)
    with source.open() as video:
        seconds, last_seconds, video_bytes = video.scan_timestamps()
    truncation = next(iter(video.damage), None) or find_truncation(source.file)
    if source.cadence:  # which frames remain depends on their pixels
        film_seconds = [item.seconds for item in source.decode() if isinstance(item, DecodedFrame)]
    else:
        film_seconds = space_film_times(seconds)
    is_film = film_seconds != seconds
    seconds, last_seconds = film_seconds, 0 if is_film else last_seconds
    nominal_rate = float(FILM_RATE) if is_film else video.rate
    elapsed_T = np.unique(seconds or [0]) - min(seconds, default=0)
    if np.abs(elapsed_T - np.arange(len(elapsed_T)) / nominal_rate).max() <= CLOCK_TICK:
        rate, has_constant_rate = parse_frame_rate(nominal_rate), True
    else:
        times_T = seconds_to_frames(elapsed_T, float(np.median(np.diff(elapsed_T))))
        rate = parse_frame_rate(times_T[-1] / elapsed_T[-1])  # more accurate than one rounded interval
        has_constant_rate = bool(np.abs(times_T - np.arange(len(times_T))).max() < 1e-3)
    last_duration = seconds_to_frames(np.array([0, last_seconds]), float(1 / rate))[1]
    return Clock(rate, has_constant_rate, len(seconds), float(last_duration) or 1.0, video_bytes, truncation)
