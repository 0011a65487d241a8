"""Window planning for warp and sprites."""

import pytest
from framecast.models.local_windows import plan_local_windows
from framecast.models.windows import Window
from hypothesis import given
from hypothesis import strategies as st

TIMES = st.integers(-60, 60).map(float) | st.integers(-6000, 6000).map(lambda hundredths: hundredths / 100)


def plan_windows(context_times, target_times, block_length=3):
    segments = plan_local_windows(sorted(context_times), sorted(target_times), block_length, 2)
    return [window for segment in segments for window in segment.windows]


@given(st.sets(TIMES, min_size=1, max_size=12), st.sets(TIMES, max_size=12), st.integers(1, 5))
def test_every_time_is_predicted_once_from_at_most_four_known_frames(known, requested, block_length):
    for context, targets in plan_windows(known, requested - known, block_length):
        assert 1 <= len(context) <= 4 and set(context) <= known and context == sorted(set(context))
        assert targets and not known & set(targets) and targets == sorted(set(targets))
        known = known | set(targets)
    assert requested <= known


@given(st.sets(TIMES, min_size=1, max_size=12), st.sets(TIMES, max_size=6), st.integers(1, 5))
def test_context_of_a_target_does_not_depend_on_other_targets(known, requested, block_length):
    windows = plan_windows(known, requested - known, block_length)
    for time in requested - known:
        [context] = [window.context for window in windows if time in window.targets]
        assert context == plan_windows(known, [time], block_length)[-1].context


def test_gap_of_any_length_is_one_window():
    assert plan_windows([0, 1, 2, 90, 91, 92], [3, 50.5]) == [Window([1, 2, 90, 91], [3, 50.5])]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((range(6), [6.5, 10], 3), [Window([2, 3, 4, 5], [6, 6.5, 7, 8]), Window([5, 6, 7, 8], [10])]),
        (([0, 2], [-7], 2), [Window([0, 2], [-4, -2]), Window([-4, -2, 0, 2], [-7])]),
    ],
)
def test_distant_times_are_reached_in_blocks(arguments, expected):
    assert plan_windows(*arguments) == expected
