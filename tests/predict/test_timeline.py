"""The frame arithmetic of `predict`, on frames that have no pixels."""

import weakref
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
from framecast.core.errors import UserError
from framecast.core.frames import FrameShape
from framecast.core.timing import parse_frame_rate
from framecast.media.clock import Clock
from framecast.media.frame_lists import parse_frames
from framecast.media.reader import InputFrame
from framecast.models.legacy.settings import Warp1Settings
from framecast.models.npvp.settings import NpvpSettings
from framecast.models.spec import ClipSpec, ModelSpec
from framecast.models.warp.settings import WarpSettings
from framecast.predict.streaming import interleave_predictions
from framecast.predict.timeline import Timeline
from hypothesis import assume, given, settings
from hypothesis import strategies as st

NUMBERS = st.sets(st.integers(0, 60), min_size=2).map(sorted)
CLIPS = st.builds(
    lambda length, block, gap, entry: ClipSpec(FrameShape(8, 8, 1), length, min(block, length - 1), gap, None, entry),
    *(st.integers(2, 25), st.integers(1, 9), st.none() | st.integers(1, 9), st.integers(1, 2)),
)
FAMILIES = st.sampled_from([NpvpSettings(), WarpSettings(), WarpSettings(ahead=1), Warp1Settings()])
SPECS = st.builds(ModelSpec, FAMILIES, CLIPS, st.just("stochastic"))


def generate_frames(numbers):
    return (InputFrame(number, float(number), None) for number in numbers)


def build_timeline(length=61):
    return Timeline(Clock(Fraction(25), True, length))


def compute_output_positions(entries, spec):
    """Return the output positions, after asserting that the streamed plan equals the whole video's plan."""
    entries, segments = list(entries), []

    def predict(segment, context):
        segments.append(segment)
        assert all(time == spec.clip.to_model_time(entry.time - entries[0].time) for time, entry in context.items())
        return segment.target_times

    outputs = list(interleave_predictions(entries, spec, predict))
    times = [(spec.clip.to_model_time(entry.time - entries[0].time), entry) for entry in entries]
    target_times = [time for time, entry in times if entry.frame is None]
    assert segments == list(
        spec.settings.plan([time for time, entry in times if entry.is_context], target_times, spec.clip)
    )
    assert [prediction for _, prediction in outputs if prediction is not None] == target_times
    return [entry.position for entry, _ in outputs]


@given(NUMBERS, st.integers(1, 30), SPECS)
def test_extending_adds_frames_at_one_end(numbers, count, spec):
    positions = [number - numbers[0] for number in numbers]
    future = [positions[-1] + offset for offset in range(1, count + 1)]
    assert (
        compute_output_positions(build_timeline().extend(generate_frames(numbers), 0, count), spec)
        == positions + future
    )
    assert compute_output_positions(build_timeline().extend(generate_frames(numbers), count, 0), spec) == [
        *range(count),
        *(position + count for position in positions),
    ]


@settings(max_examples=300)
@given(NUMBERS, st.sets(st.integers(0, 60), min_size=1), SPECS)
def test_fill_never_reads_a_frame_that_it_replaces(numbers, replaced, spec):
    assume(set(numbers) - replaced)
    entries = list(build_timeline().fill(generate_frames(numbers), np.isin(np.arange(61), list(replaced))))
    assert compute_output_positions(entries, spec) == pytest.approx(sorted({*numbers, *replaced}))
    assert not replaced & {entry.frame.number for entry in entries if entry.frame}


@given(NUMBERS, st.integers(2, 8), SPECS)
def test_an_integer_factor_keeps_every_frame_and_the_duration(numbers, factor, spec):
    timeline = build_timeline()
    entries = list(
        timeline.resample(((frame, False) for frame in generate_frames(numbers)), Fraction(factor), on_grid=False)
    )
    assert compute_output_positions(entries, spec) == pytest.approx(range(round(timeline.end)))
    assert timeline.end == factor * (numbers[-1] + 1 - numbers[0])
    assert [entry.frame.number for entry in entries if entry.is_context and entry.position is not None] == numbers


@given(st.integers(2, 60), st.fractions(Fraction(1, 4), 8, max_denominator=1001), SPECS)
def test_any_factor_gives_a_constant_frame_rate_and_the_same_duration(length, factor, spec):
    timeline = build_timeline(length)
    entries = list(
        timeline.resample(((frame, False) for frame in generate_frames(range(length))), factor, on_grid=True)
    )
    positions = compute_output_positions(entries, spec)
    assert positions == list(range(len(positions))) and positions[-1] < timeline.end == pytest.approx(length * factor)
    assert timeline.end - len(positions) < 0.05 and all(
        earlier.time < later.time for earlier, later in pairwise(entries)
    )
    assert all(abs(entry.time - entry.position / factor) < 0.006 for entry in entries if entry.position is not None)


def test_a_pause_in_a_variable_rate_video_repeats_the_frame():
    video = [(InputFrame(number, time, None), False) for number, time in enumerate([0.0, 1, 11, 12])]
    entries = list(build_timeline().resample(video, Fraction(2), on_grid=True))
    assert [entry.time for entry in entries if entry.frame is None] == [0.5, 10.5, 11.5]
    assert [(entry.time, entry.frame.number) for entry in entries if entry.is_context] == [
        (0, 0),
        (1, 1),
        (10, 1),
        (11, 2),
        (12, 3),
    ]
    assert [entry.position for entry in entries if entry.position is not None] == list(range(26))


@given(st.integers(1, 240))
def test_ntsc_rates_are_exact(integer_rate):
    assert parse_frame_rate(integer_rate) == integer_rate and parse_frame_rate(
        integer_rate + 0.5
    ) == integer_rate + Fraction(1, 2)
    assert [parse_frame_rate(text) * 1001 for text in ("23.976", "23.98", "29.97", "59.94")] == [
        24000,
        24000,
        30000,
        60000,
    ]


@pytest.mark.parametrize("mode", ["future", "rate"])
def test_the_buffered_frame_count_is_bounded(mode):
    class Pixels:
        pass

    live_pixels, spec = weakref.WeakSet(), ModelSpec(NpvpSettings(), ClipSpec(FrameShape(8, 8, 1), 10, 5), "stochastic")
    video = (live_pixels.add(pixels := Pixels()) or InputFrame(number, float(number), pixels) for number in range(500))
    if mode == "future":
        entries = build_timeline().extend(video, 0, 2)
    else:
        entries = build_timeline().resample(((frame, False) for frame in video), Fraction(2), on_grid=False)
    assert (
        max(len(live_pixels) for _ in interleave_predictions(entries, spec, lambda segment, _: segment.target_times))
        <= 30
    )


@given(st.text("0123456789-, x", max_size=10) | st.text(max_size=5))
def test_any_frame_list_is_parsed_or_raises_user_error(text):
    try:
        assert parse_frames(text, 100, "--fill", "clip").any()
    except UserError as error:
        assert str(error).startswith("--fill")


def test_frame_lists_accept_spaces_and_en_dashes():
    assert np.flatnonzero(parse_frames("7, 2 \u2013 4 3,", 8, "--fill", "clip")).tolist() == [2, 3, 4, 7]
