"""Forward warping of the nearest source on each side to the target's time, at constant velocity.

A backward flow is defined at the target, which is unknown. These proposals initialise it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ...filters import blur_binomial
from ...resampling import build_pyramid, upsample
from ...warp.lucas_kanade import MIN_TEXTURE, LucasKanadeStep, solve_lucas_kanade
from ...warp.warping import forward_warp
from .sources import SOURCE_COUNT, Sources


class Proposals(NamedTuple):
    """For sources 0 and 2. The lists hold one for each level, at half its size, finest first."""

    images_N2CHW: Tensor
    velocities: list[Tensor]  # [N,2,2,H,W], in that size's pixels
    weights: list[Tensor]  # [N,2,H,W]: the splatting density


def _estimate_pyramidal_flow(firsts: Sequence[Tensor], seconds: Sequence[Tensor]) -> LucasKanadeStep:
    step = solve_lucas_kanade(firsts[-1], seconds[-1], radius=2)
    for first_NPHW, second_NPHW in zip(firsts[-2::-1], seconds[-2::-1], strict=True):
        step = solve_lucas_kanade(first_NPHW, second_NPHW, radius=2, initial_NP2HW=upsample(2 * step.flow_NP2HW))
    return step


def compute_proposals(sources: Sources, grays: Sequence[Tensor]) -> Proposals:
    """`grays` is the sources' pyramid, `[N,K,H,W]` at each level."""
    offsets_N2, outer_N2 = sources.offsets_NK[:, ::2], sources.offsets_NK[:, 1::2]
    # A source without an outer neighbour is paired with the source across the gap.
    index_2 = torch.arange(0, SOURCE_COUNT, 2, device=offsets_N2.device)
    partner_N2 = torch.where(offsets_N2 != outer_N2, index_2 + 1, 2 - index_2)
    targets_N1 = torch.arange(len(partner_N2), device=partner_N2.device)[:, None]
    estimate = _estimate_pyramidal_flow(
        [gray[:, ::2] for gray in grays], [gray[targets_N1, partner_N2] for gray in grays]
    )
    interval_N2 = sources.offsets_NK.gather(1, partner_N2) - offsets_N2
    velocity_N22HW = estimate.flow_NP2HW * (interval_N2 / (interval_N2.square() + 1e-6) / 2)[..., None, None, None]
    flow_N22HW = velocity_N22HW * -offsets_N2[..., None, None, None]

    # The splatting weight is high for textured cells with a low residual.
    weight_N21HW = (
        estimate.texture_NPHW.square() / (estimate.texture_NPHW + 2 * estimate.residual_NPHW + MIN_TEXTURE)
    )[:, :, None]
    splatted = forward_warp(torch.cat([velocity_N22HW * weight_N21HW, weight_N21HW], 2), flow_N22HW)
    velocities, weights = [], []
    for sums_N23HW in reversed(build_pyramid(splatted, len(grays))):  # a hole takes the coarser level's velocity
        sums_N23HW, coarser = blur_binomial(sums_N23HW, 1), upsample(velocities[0]) if velocities else 0
        velocities.insert(0, (sums_N23HW[:, :, :2] + MIN_TEXTURE * coarser) / (sums_N23HW[:, :, 2:] + MIN_TEXTURE))
        weights.insert(0, sums_N23HW[:, :, 2])
    images_N2CHW = forward_warp(sources.frames_NKCHW[:, ::2], upsample(2 * flow_N22HW))
    return Proposals(images_N2CHW, [velocity / 2**level for level, velocity in enumerate(velocities)], weights)
