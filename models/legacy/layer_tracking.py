"""Layers in frames that sprites do not reconstruct: flow cells are tracked, and clustered by k-medians."""

from collections.abc import Sequence
from math import ceil

import torch
from torch import Tensor

from ..layers import disable_autocast
from ..warp.source_frames import TargetEncoding
from ..warp.warping import backward_warp

_ITERATIONS = 4
_SEED_QUANTILE = 0.9  # of the tracks' distance from the centres; the furthest tracks are flow errors
_MIN_DISTANCE = 0.5  # in pixels; it bounds a track's weight in Weiszfeld's iteration
_ASSIGNMENT_TEMPERATURE = 0.5  # in pixels


def track_layers(flows_2G2HW: Tensor, frame_size: Sequence[int], stride: int, layer_count: int) -> Tensor:
    """Each layer's positions `[L,G+1,2]`, from the forward and backward flows of G pairs of adjacent frames."""
    forward_G2HW, backward_G2HW = flows_2G2HW

    def advect_cells(displacement_112HW: Tensor, flow_2HW: Tensor) -> Tensor:
        return displacement_112HW + backward_warp(flow_2HW[None, None], displacement_112HW, stride)

    rows, columns = (ceil(side / stride) for side in frame_size)
    middle, displacements = (len(forward_G2HW) + 1) // 2, [torch.zeros_like(forward_G2HW[None, :1])]
    with disable_autocast(flows_2G2HW):
        for flow_2HW in forward_G2HW[middle:]:
            displacements.append(advect_cells(displacements[-1], flow_2HW))
        for flow_2HW in backward_G2HW[:middle].flip(0):
            displacements.insert(0, advect_cells(displacements[0], flow_2HW))
        tracks_PD = torch.cat(displacements, 1)[0, ..., :rows, :columns].flatten(0, 1).flatten(1).T
        weights_LP = _cluster_tracks(tracks_PD, layer_count)
        cells_P2 = torch.cartesian_prod(*(torch.arange(side, device=weights_LP.device) for side in (rows, columns)))
        centroids_L2 = weights_LP @ (stride * (cells_P2.flip(1) + 0.5))
        return centroids_L2[:, None] + (weights_LP @ tracks_PD).unflatten(1, (-1, 2))


def _cluster_tracks(tracks_PD: Tensor, cluster_count: int) -> Tensor:
    """Each cluster's weights over the tracks, `[L,P]`, which sum to 1."""
    centres_LD = tracks_PD.median(0, keepdim=True).values
    for _ in range(cluster_count - 1):
        order_P = torch.cdist(centres_LD, tracks_PD).amin(0).argsort(stable=True)
        centres_LD = torch.cat([centres_LD, tracks_PD[order_P[int(_SEED_QUANTILE * len(order_P))]][None]])

    def compute_weights() -> Tensor:
        distances_LP = torch.cdist(centres_LD, tracks_PD)
        weights_LP = ((distances_LP == distances_LP.amin(0)) + 1e-9) / (distances_LP + _MIN_DISTANCE)
        return weights_LP / weights_LP.sum(1, keepdim=True)

    for _ in range(_ITERATIONS):
        centres_LD = compute_weights() @ tracks_PD
    return compute_weights()


def compute_layer_residual_flow(targets: TargetEncoding, source_NKL2: Tensor, target_NL2: Tensor) -> Tensor:
    """Each cell's deviation from linear motion: that of the layer whose motion is nearest to the cell's flow.

    `source_NKL2` and `target_NL2` are the layers' positions in the source frames and in the targets.
    """
    sources, pair_flow_NK12HW = targets.sources, targets.flows.pair_flow_NK2HW[:, :, None]
    motion_NKL2 = source_NKL2.unflatten(1, (-1, 2)).flip(2).flatten(1, 2) - source_NKL2
    linear_NKL2 = source_NKL2 - motion_NKL2 * (sources.time_offset_NK / sources.interval_NK)[..., None, None]
    distances_NKLHW = (pair_flow_NK12HW - motion_NKL2[..., None, None]).abs().sum(3)
    weights_NKL1HW = (-distances_NKLHW / _ASSIGNMENT_TEMPERATURE).softmax(2)[:, :, :, None]
    return (weights_NKL1HW * (target_NL2[:, None] - linear_NKL2)[..., None, None]).sum(2)
