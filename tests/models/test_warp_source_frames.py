"""The selection of each target's source frames, and the extrapolation of their flows."""

import numpy as np
import torch
from framecast.models.warp.flow_estimator import FlowEstimate
from framecast.models.warp.source_frames import gather_source_flows, select_source_frames
from hypothesis import given
from hypothesis import strategies as st

CONTEXT_TIMES = st.sets(st.integers(-20, 20), min_size=2, max_size=8).map(sorted)
TARGET_TIME = st.integers(-25, 25).map(lambda integer: integer + 0.25)


def select_sources(times, target_time, pair_count=3, clip_count=1):
    times_BT, target_times_B1 = torch.tensor([times] * clip_count).float(), torch.full((clip_count, 1), target_time)
    return select_source_frames(times_BT, target_times_B1, pair_count, len(times))


def list_flow_endpoints(frame_count, clip_count=1):
    """`[flows,2]`: the indices of the frames at which each flow starts and ends."""
    starts = [index for index in range(clip_count * frame_count) if (index + 1) % frame_count]
    forward = torch.tensor([[start, start + 1] for start in starts])
    return torch.cat([forward, forward.flip(1)])


def find_nearest_four(times, target_time):
    before, after = [time for time in times if time < target_time], [time for time in times if time > target_time]
    return before[-2:] + after[:2] if before and after else before[-4:] + after[:4]


@given(CONTEXT_TIMES, TARGET_TIME)
def test_sources_are_the_nearest_frames_and_the_enclosing_pair_is_first(times, target_time):
    sources = select_sources(times, target_time)
    source_times = [times[index] for index in sources.frame_NK[0]]
    assert sorted(set(source_times)) == find_nearest_four(times, target_time)
    next_index = min(max(np.searchsorted(times, target_time), 1), len(times) - 1)
    direction = -1 if target_time < times[0] else 1
    assert source_times[:2] == times[next_index - 1 : next_index + 1][::direction]
    assert sources.time_offset_NK[0].tolist() == [direction * (time - target_time) for time in source_times]
    assert torch.equal(select_sources(times, target_time, pair_count=1).frame_NK, sources.frame_NK[:, :2])


@given(CONTEXT_TIMES, TARGET_TIME)
def test_each_flow_starts_at_its_source_and_spans_its_interval_within_its_clip(times, target_time):
    sources, endpoints = select_sources(times, target_time, clip_count=2), list_flow_endpoints(len(times), 2)
    times_M = torch.tensor(times * 2) * (-1.0 if target_time < times[0] else 1.0)
    assert (sources.frame_NK // len(times) == torch.arange(2)[:, None]).all()
    assert torch.equal(endpoints[sources.flow_NK, 0], sources.frame_NK)
    assert torch.equal(endpoints[sources.flow_NK, 1], sources.frame_NK.view(2, 3, 2).flip(2).flatten(1))
    assert torch.equal(times_M[endpoints[sources.flow_NK]].diff()[..., 0], sources.interval_NK)
    has_outer = sources.outer_interval_NK != 0
    outer = endpoints[sources.outer_flow_NK][has_outer]
    assert torch.equal(outer[:, 0], sources.frame_NK[has_outer]) and has_outer.any() == (len(times) > 2)
    assert torch.equal(times_M[outer].diff()[:, 0], sources.outer_interval_NK[has_outer])
    assert (sources.interval_NK * sources.outer_interval_NK <= 0).all()


@given(CONTEXT_TIMES, TARGET_TIME)
def test_frames_beyond_the_nearest_four_do_not_change_the_selection(times, target_time):
    nearest = find_nearest_four(times, target_time)
    actual, expected = select_sources(times, target_time), select_sources(nearest, target_time)
    assert torch.equal(actual.frame_NK, expected.frame_NK + times.index(nearest[0]))
    torch.testing.assert_close(actual[3:], expected[3:], atol=0, rtol=0)


@given(CONTEXT_TIMES, st.integers(1, 9))
def test_past_is_the_time_reversed_future(times, half_frames):
    future = select_sources(times, times[-1] + half_frames / 2)
    past = select_sources([-time for time in reversed(times)], -times[-1] - half_frames / 2)
    assert torch.equal(past.frame_NK, len(times) - 1 - future.frame_NK)
    torch.testing.assert_close(past[3:6], future[3:6], atol=0, rtol=0)
    assert (past.time_features_ND != future.time_features_ND).sum() == 1  # the flag for the past


@given(CONTEXT_TIMES, TARGET_TIME)
def test_constant_acceleration_is_extrapolated_exactly(times, target_time):
    def compute_position(time):
        return torch.tensor([2.0, -1]) * time[..., None] + torch.tensor([0.125, 0.25]) * time[..., None] ** 2

    sources, times_T = select_sources(times, target_time), torch.tensor(times).float()
    flow_N2HW = compute_position(times_T[list_flow_endpoints(len(times))]).diff(dim=1)[:, 0, :, None, None]
    flows, has_outer = gather_source_flows(FlowEstimate(flow_N2HW, flow_N2HW), sources), sources.outer_interval_NK != 0
    expected_NK2 = compute_position(torch.tensor(target_time)) - compute_position(times_T[sources.frame_NK])
    linear_NK2, acceleration_NK2 = flows.linear_flow_NK2HW[..., 0, 0], flows.acceleration_flow_NK2HW[..., 0, 0]
    torch.testing.assert_close(
        (linear_NK2 + acceleration_NK2)[has_outer], expected_NK2[has_outer], atol=0.01, rtol=1e-4
    )
    assert not acceleration_NK2[~has_outer].any() and acceleration_NK2[has_outer].all()
