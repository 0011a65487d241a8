"""Step 3: each target's source frames, and their flows extrapolated to the target's time.

The K sources are P pairs of adjacent context frames. The first pair encloses the target or is the nearest to it, and
the other two are its neighbours. For a target in the past, time is reversed.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ..quadratic_motion import evaluate_quadratic_motion
from .encoder import FeaturePyramid
from .flow_estimator import FlowEstimate

TIME_FEATURE_COUNT = 12


class SourceFrameIndices(NamedTuple):
    """Frames are indexed over all clips. So are flows: first all forward flows, and then all backward flows."""

    frame_NK: Tensor
    flow_NK: Tensor  # from the source to its partner, which is the other frame of its pair
    outer_flow_NK: Tensor  # from the source to its other neighbour
    time_offset_NK: Tensor  # the source's time minus the target's
    interval_NK: Tensor  # the partner's time minus the source's
    outer_interval_NK: Tensor  # the same for the other neighbour, and 0 if there is none
    time_features_ND: Tensor  # ratios of the times, so they do not depend on the unit of time


class SourceFlows(NamedTuple):
    """At `FLOW_LEVEL`, on each source frame's grid."""

    pair_flow_NK2HW: Tensor  # to the partner
    motion_features_NKDHW: Tensor
    linear_flow_NK2HW: Tensor  # to the target's time, at a constant velocity
    acceleration_flow_NK2HW: Tensor  # what a constant acceleration adds to the linear flow
    time_scale_NK: Tensor  # the time offset in units of the pair's interval


class ContextEncoding(NamedTuple):
    """Everything that does not depend on the target times."""

    pyramid: FeaturePyramid
    flows: FlowEstimate
    frame_size: tuple[int, ...]  # without the padding


class TargetEncoding(NamedTuple):
    sources: SourceFrameIndices
    flows: SourceFlows
    time_embedding_ND: Tensor

    def repeat_targets(self, count: int) -> TargetEncoding:
        """Concatenate `count` copies along N, one for each sample."""
        sources, flows = ([torch.cat([field] * count) for field in part] for part in self[:2])
        time_embedding_ND = self.time_embedding_ND.repeat(count, 1)
        return TargetEncoding(SourceFrameIndices(*sources), SourceFlows(*flows), time_embedding_ND)


def gather_rows(x_M: Tensor, index_NK: Tensor) -> Tensor:
    """Equal to `x_M[index_NK]`, with a faster backward pass."""
    return x_M.index_select(0, index_NK.flatten()).unflatten(0, index_NK.shape)


def select_source_frames(
    times_BT: Tensor, target_times_BU: Tensor, pair_count: int, valid_count: int
) -> SourceFrameIndices:
    """`times_BT` is sorted, with T >= 2. Its entries from `valid_count` on are padding."""
    (clip_count, frame_count), device, last_pair = times_BT.shape, times_BT.device, max(valid_count - 2, 0)
    earlier_count_BU1 = (times_BT[:, None, :valid_count] < target_times_BU[:, :, None]).sum(-1, keepdim=True)
    is_past_BU1, is_gap_BU1 = earlier_count_BU1 == 0, (earlier_count_BU1 > 0) & (earlier_count_BU1 < valid_count)
    rank_3 = torch.arange(3, device=device)
    gap_offset_3, outside_offset_BU3 = torch.where(rank_3 == 2, 1, -rank_3), torch.where(is_past_BU1, rank_3, -rank_3)
    pair_offset_BU3 = torch.where(is_gap_BU1, gap_offset_3, outside_offset_BU3)
    pair_BU3 = ((earlier_count_BU1 - 1).clamp(0, last_pair) + pair_offset_BU3).clamp(0, last_pair)
    is_later_BU6 = (torch.arange(6, device=device) + is_past_BU1) % 2
    frame_BU6 = pair_BU3.repeat_interleave(2, -1) + is_later_BU6
    partner_BU6 = frame_BU6 + 1 - 2 * is_later_BU6
    outer_BU6 = (frame_BU6 - 1 + 2 * is_later_BU6).clamp(*frame_BU6.aminmax(dim=-1, keepdim=True))
    clip_B11 = torch.arange(clip_count, device=device)[:, None, None]

    def get_time_offset(index_BU6: Tensor) -> Tensor:
        offset_BU6 = times_BT.gather(1, index_BU6.flatten(1)).view_as(index_BU6) - target_times_BU[:, :, None]
        return torch.where(is_past_BU1, -offset_BU6, offset_BU6)

    def get_flow_index(other_BU6: Tensor) -> Tensor:
        forward_BU6 = torch.minimum(frame_BU6, other_BU6).clamp(max=frame_count - 2) + clip_B11 * (frame_count - 1)
        return forward_BU6 + (other_BU6 < frame_BU6) * clip_count * (frame_count - 1)

    offset_BU6 = get_time_offset(frame_BU6)
    interval_BU6, outer_interval_BU6 = (get_time_offset(other) - offset_BU6 for other in (partner_BU6, outer_BU6))
    interval_BU6 = torch.where(interval_BU6 == 0, offset_BU6.abs().clamp(min=1e-3), interval_BU6)  # a single frame
    unit_BU1 = interval_BU6.abs().amin(-1, keepdim=True)
    nearest_BU1 = offset_BU6[..., :2].abs().amin(-1, keepdim=True)
    gap_fraction_BU1 = offset_BU6[..., :1] / interval_BU6[..., :1] * is_gap_BU1
    features = [(offset_BU6 / unit_BU1).asinh(), (nearest_BU1 / unit_BU1).asinh(), is_gap_BU1, is_past_BU1]
    features_BUD = torch.cat([*features, outer_interval_BU6[..., :2] == 0, gap_fraction_BU1], -1)
    indices = frame_BU6 + clip_B11 * frame_count, get_flow_index(partner_BU6), get_flow_index(outer_BU6)
    times = offset_BU6, interval_BU6, outer_interval_BU6
    fields = [field.flatten(0, 1)[:, : 2 * pair_count] for field in (*indices, *times)]
    return SourceFrameIndices._make([*fields, features_BUD.flatten(0, 1)])


def gather_source_flows(flows: FlowEstimate, sources: SourceFrameIndices) -> SourceFlows:
    """A source without an outer neighbour has no acceleration flow."""
    pair_NK2HW = gather_rows(flows.flow_N2HW, sources.flow_NK)
    outer_NK2HW = gather_rows(flows.flow_N2HW, sources.outer_flow_NK)
    offset, interval, outer_interval = (time_NK[..., None, None, None] for time_NK in sources[3:6])
    has_outer = outer_interval != 0
    linear_NK2HW, acceleration_NK2HW = evaluate_quadratic_motion(
        pair_NK2HW, interval, outer_NK2HW, outer_interval.where(has_outer, -interval), -offset
    )
    time_scale_NK = sources.time_offset_NK / sources.interval_NK[:, ::2].repeat_interleave(2, 1)
    motion_features_NKDHW = gather_rows(flows.motion_features_NDHW, sources.flow_NK)
    return SourceFlows(pair_NK2HW, motion_features_NKDHW, linear_NK2HW, acceleration_NK2HW * has_outer, time_scale_NK)
