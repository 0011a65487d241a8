"""Film with 3:2 pulldown is read as evenly spaced, whole frames."""

from fractions import Fraction
from itertools import accumulate, cycle, islice

import av
import numpy as np
import pytest
from footage import decode_frame_numbers, read_frames, write_video
from framecast.media.discovery import find_clips
from framecast.media.telecine import FILM_RATE, space_film_times
from helpers import generate_pan
from hypothesis import given
from hypothesis import strategies as st

FIELD_RATE = Fraction(60000, 1001)
FILM_THW = generate_pan(160, 32, 48, 1)[::2, ..., 0]


def weave_fields(field_sources, first_field=0):
    """Video frames whose fields, in order of time, come from these film frames."""
    frames_THW = FILM_THW[field_sources[::2]]
    frames_THW[:, 1 - first_field :: 2] = FILM_THW[field_sources[1::2], 1 - first_field :: 2]
    return frames_THW


def apply_pulldown(film_indices):
    return np.repeat(film_indices, np.resize([2, 3], len(film_indices)))


def write_luma(path, frames_THW, x264_parameters="qp=0"):
    with av.open(path, "w") as container:
        options = {"x264-params": x264_parameters}
        stream = container.add_stream("libx264", FIELD_RATE / 2, options, width=48, height=32, pix_fmt="yuv420p")
        for index, luma_HW in enumerate(frames_THW):
            frame = av.VideoFrame.from_ndarray(np.vstack([luma_HW, np.full((16, 48), 128, np.uint8)]), "yuv420p")
            frame.pts = index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def identify_film_frames(frames):
    """Each frame's index in the film, or None if it is not exactly one of them."""
    indices = {luma_HW.tobytes(): index for index, luma_HW in enumerate(FILM_THW)}
    return [indices.get(frame.native.to_ndarray()[:32].tobytes()) for frame in frames]


@pytest.mark.parametrize(("skipped_count", "first_index"), [(0, 0), (1, 1), (2, 2), (4, 3)])
@pytest.mark.parametrize(("first_field", "flag"), [(0, ":tff=1"), (1, ":bff=1"), (0, "")])
def test_hard_pulldown_removal_recovers_the_exact_film_frames(directory, skipped_count, first_index, first_field, flag):
    video_THW = weave_fields(apply_pulldown(range(20)), first_field)[skipped_count:]
    reader, frames = read_frames(write_luma(directory / "v.mkv", video_THW, "qp=0" + flag))
    assert identify_film_frames(frames) == list(range(first_index, 20))
    assert reader.clock[:4] == (FILM_RATE, True, len(frames), 1)
    assert [frame.time for frame in frames] == list(range(len(frames)))


def test_hard_pulldown_is_detected_despite_compression_and_a_still_opening(directory):
    video_THW = weave_fields(apply_pulldown([0] * 12 + list(range(20))))
    reader, frames = read_frames(write_luma(directory / "v.mp4", video_THW, "crf=23:tff=1"))
    assert reader.clock[:3] == (FILM_RATE, True, 32)
    errors = [np.abs(FILM_THW[:20] - frame.native.to_ndarray()[:32].astype(int)).mean((1, 2)) for frame in frames]
    assert np.argmin(errors, 1).tolist() == [0] * 12 + list(range(20))


def test_hard_pulldown_is_found_when_noise_nearly_hides_the_repeated_fields(directory):
    video_THW = weave_fields(apply_pulldown(range(40)))
    noisy_THW = (video_THW + np.random.default_rng(0).normal(0, 35, video_THW.shape)).clip(0, 255).astype(np.uint8)
    assert read_frames(write_luma(directory / "v.mp4", noisy_THW))[0].clock[:3] == (FILM_RATE, True, 40)


def test_the_cadence_is_followed_across_an_edit(directory):
    shots = [weave_fields(apply_pulldown(range(start, start + 20))) for start in (0, 40)]
    _, frames = read_frames(write_luma(directory / "v.mp4", np.concatenate([shots[0][:-3], shots[1]]), "qp=0:tff=1"))
    indices = identify_film_frames(frames)
    assert indices[:16] == list(range(16)) and indices[-19:] == list(range(41, 60)) and len(indices) == 38


def test_true_video_after_film_loses_no_frame(directory):
    field_sources = np.concatenate([apply_pulldown(range(20)), range(30, 70)])
    reader, frames = read_frames(write_luma(directory / "v.mp4", weave_fields(field_sources), "qp=0:tff=1"))
    seconds = np.array([frame.time for frame in frames]) / float(reader.clock.rate)
    assert np.diff(seconds * float(FIELD_RATE)) == pytest.approx([2.5] * 20 + [2] * 19, abs=0.01)


@pytest.mark.parametrize(
    "field_sources", [np.arange(60), np.arange(30).repeat(2), np.repeat(range(24), [2, 2, 2, 4] * 6)]
)
def test_interlaced_progressive_and_repeated_frames_are_not_pulldown(directory, field_sources):
    reader, frames = read_frames(write_luma(directory / "v.mp4", weave_fields(field_sources)))
    assert reader.clock[:3] == (FIELD_RATE / 2, True, 30) and len(frames) == 30


@pytest.mark.parametrize("name", ["v.mkv", "v.mp4"])
@pytest.mark.parametrize("field_counts", [(3, 2), (2, 3)])
def test_soft_pulldown_has_the_film_rate(directory, name, field_counts):
    ticks = list(accumulate(islice(cycle(field_counts), 11), initial=0))
    reader, frames = read_frames(write_video(directory / name, 12, ticks=ticks, rate=FIELD_RATE))
    assert reader.clock[:4] == (FILM_RATE, True, 12, 1) and [frame.time for frame in frames] == list(range(12))
    assert decode_frame_numbers(np.stack([frame.pixels() for frame in frames])) == list(range(12))


def test_the_frame_index_has_the_decoded_times(directory):
    ticks = list(accumulate([3, 2] * 5, initial=0))
    soft = write_video(directory / "soft.mp4", 11, ticks=ticks, rate=FIELD_RATE)
    hard = write_luma(directory / "hard.mp4", weave_fields(apply_pulldown(range(12))))
    for path, count in ((soft, 11), (hard, 12)):
        seconds = [entry.seconds for entry in find_clips(str(path))[0].iterate_frame_index() if entry]
        assert seconds == pytest.approx(np.arange(count) / float(FILM_RATE), abs=1e-6)


@given(st.lists(st.sampled_from([(2,), (3,), (4,), (2, 3), (3, 2) * 4]), max_size=8))
def test_only_long_alternating_runs_move_and_by_at_most_one_field(runs):
    steps = [step for run in runs for step in run]
    seconds = (np.cumsum([0, *steps]) / float(FIELD_RATE)).tolist()
    spaced = space_film_times(seconds)
    assert (np.diff(spaced) > 0).all() and spaced == pytest.approx(seconds, abs=1.01 / float(FIELD_RATE))
    text = "".join(map(str, steps))
    assert (spaced != seconds) == ("232323" in text or "323232" in text)
