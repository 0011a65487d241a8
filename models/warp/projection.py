"""Step 4: flow projection. Softmax splatting turns flows on the sources' grids into flows on the target's grid."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..resampling import downsample, upsample
from .source_frames import SourceFlows
from .warping import backward_warp, forward_warp

_FALLBACK_WEIGHT = 0.03  # of the coarser level's flow, which fills the holes that splatting leaves


class ProjectedFlow(NamedTuple):
    flow_NK2HW: Tensor  # from the target to each source
    # Candidate updates, which the first refiner gates: the difference between the projections from a pair's two
    # frames, and the acceleration flow of each.
    flow_corrections: list[Tensor]
    features_NKDHW: Tensor  # the warped motion features, and the log splatting density


def project_flows(flows: SourceFlows, stride: int) -> ProjectedFlow:
    """Each frame of a pair yields the target's flows to both frames. The two are averaged by splatting density."""
    linear_NK2HW = flows.linear_flow_NK2HW
    importance_NK1HW = (4 * (flows.motion_features_NKDHW[:, :, :1] / 2).tanh()).exp()  # resolves occlusions
    flows_NK4HW = torch.cat([-linear_NK2HW, flows.pair_flow_NK2HW - linear_NK2HW], 2)
    sums_NK5HW = forward_warp(torch.cat([flows_NK4HW * importance_NK1HW, importance_NK1HW], 2), linear_NK2HW / stride)
    coarse_NK4HW = _normalize_sums(downsample(downsample(sums_NK5HW)), downsample(downsample(flows_NK4HW)))
    projected_NK4HW = _normalize_sums(sums_NK5HW, upsample(upsample(coarse_NK4HW)))

    first, second = (projected_NK4HW[:, side::2].unflatten(2, (2, 2)) for side in (0, 1))  # [N,P,2,2,H,W]
    second, density_NK1HW = second.flip(2), sums_NK5HW[:, :, 4:] + _FALLBACK_WEIGHT
    weight_NP11HW = (density_NK1HW[:, 1::2] / (density_NK1HW[:, ::2] + density_NK1HW[:, 1::2]))[:, :, None]
    flow_NK2HW = torch.lerp(first, second, weight_NP11HW).flatten(1, 2)
    source_NKDHW = torch.cat([flows.acceleration_flow_NK2HW, flows.motion_features_NKDHW], 2)
    warped_NKDHW = backward_warp(source_NKDHW, flow_NK2HW.detach(), stride)
    accelerations = [-warped_NKDHW[:, side::2, :2].repeat_interleave(2, 1) for side in (0, 1)]
    features_NKDHW = torch.cat([warped_NKDHW[:, :, 2:], density_NK1HW.log() / 2], 2)
    return ProjectedFlow(flow_NK2HW, [(second - first).flatten(1, 2), *accelerations], features_NKDHW)


def _normalize_sums(sums_NK5HW: Tensor, fallback_NK4HW: Tensor) -> Tensor:
    return (sums_NK5HW[:, :, :4] + _FALLBACK_WEIGHT * fallback_NK4HW) / (sums_NK5HW[:, :, 4:] + _FALLBACK_WEIGHT)
