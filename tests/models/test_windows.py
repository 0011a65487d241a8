"""Window planning for families with a fixed clip length."""

from framecast.models.windows import SPAN_TOLERANCE, Planner, Window
from hypothesis import given, settings
from hypothesis import strategies as st

TIMES = st.integers(-60, 60).map(float) | st.integers(-6000, 6000).map(lambda hundredths: hundredths / 100)


def plan_windows(context_times, target_times, *sizes):
    segments = Planner(*sizes).plan(sorted(context_times), sorted(set(target_times) - set(context_times)))
    return [window for segment in segments for window in segment.windows]


@settings(max_examples=500)
@given(st.sets(TIMES, min_size=1, max_size=30), st.lists(TIMES, max_size=30), st.integers(2, 20), st.data())
def test_every_time_is_predicted_once_from_frames_already_known(known, requested, length, data):
    for window in plan_windows(
        known, requested, length, *data.draw(st.tuples(st.integers(1, length - 1), st.none() | st.integers(1, 9)))
    ):
        times = window.context + window.targets
        assert window.context and set(window.context) <= known
        assert window.targets and not known & set(window.targets)
        assert window.context == sorted(window.context) and window.targets == sorted(set(window.targets))
        assert max(times) - min(times) <= length - 1 + SPAN_TOLERANCE + 1e-6
        known = known | set(window.targets)
    assert set(requested) <= known


def list_times(start, stop):
    return list(range(start, stop))


def test_future_is_predicted_in_the_papers_blocks():
    assert plan_windows(range(10), range(10, 30), 20, 10) == [
        Window(list_times(0, 10), list_times(10, 20)),
        Window(list_times(10, 20), list_times(20, 30)),
    ]
    assert plan_windows(range(2), range(2, 30), 12, 2) == [
        Window([0, 1], list_times(2, 12)),
        Window([10, 11], list_times(12, 22)),
        Window([20, 21], list_times(22, 30)),
    ]


def test_the_past_is_reached_backwards():
    assert plan_windows(range(5), range(-10, 0), 10, 5) == [
        Window(list_times(0, 5), list_times(-5, 0)),
        Window(list_times(-5, 0), list_times(-10, -5)),
    ]


def test_distant_time_is_reached_in_whole_frame_steps():
    assert plan_windows(range(5), [12.5], 10, 5) == [
        Window(list_times(0, 5), list_times(5, 10)),
        Window(list_times(5, 10), [12.5]),
    ]


def test_gap_in_a_long_video_has_context_on_both_sides():
    assert plan_windows(list_times(0, 50) + list_times(54, 99), range(50, 54), 10, 5) == [
        Window([47, 48, 49, 54, 55, 56], list_times(50, 54))
    ]


def test_a_gap_longer_than_the_clip_is_closed_from_both_ends():
    first, second, last = plan_windows(list_times(0, 5) + list_times(20, 25), range(5, 20), 10, 5)
    assert first == Window(list_times(0, 5), list_times(5, 10))
    assert second == Window(list_times(20, 25), list_times(15, 20))
    assert last.targets == list_times(10, 15) and {9, 15} <= set(last.context)


def test_half_frame_targets_use_only_input_frames_as_context():
    windows = plan_windows(range(30), [time + 0.5 for time in range(29)], 10, 5)
    assert all(len(context) == 5 and set(context) <= set(range(30)) for context, _ in windows)
    assert all(context[0] < targets[0] and targets[-1] < context[-1] for context, targets in windows)


def test_a_gap_gets_as_many_frames_as_it_was_trained_with():
    assert plan_windows([*range(50), *range(53, 99)], range(50, 53), 10, 5, 2) == [
        Window([48, 49, 53, 54], [50, 51, 52])
    ]
