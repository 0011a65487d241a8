"""Coarse-to-fine estimation of the backward flow from each target to each of its sources."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...filters import blur_binomial
from ...resampling import build_pyramid, upsample
from ...warp.lucas_kanade import MIN_TEXTURE, solve_lucas_kanade
from ...warp.warping import backward_warp
from ..settings import Warp1Settings
from .backbone import Backbone
from .proposals import Proposals, compute_proposals
from .sources import PROPOSAL_COUNT, SOURCE_COUNT, Sources

_PAIR_COUNT = 3  # of sources, between which the remaining flow is measured
# A refiner's channels, in order.
_INPUTS = {
    "images": 4 * (1 + SOURCE_COUNT + PROPOSAL_COUNT),  # the sources' mean, and each image's difference from it
    "activity": 1,
    "flows": 2 * (_PAIR_COUNT + SOURCE_COUNT + PROPOSAL_COUNT),
    "confidences": 2 * _PAIR_COUNT + PROPOSAL_COUNT,
    "blending weights": SOURCE_COUNT,
}
_OUTPUTS = {
    "pair weights": SOURCE_COUNT * _PAIR_COUNT,
    "residual velocities": SOURCE_COUNT * 2,
    "proposal gates": SOURCE_COUNT,
    "static gate": 1,
    "blending logits": SOURCE_COUNT,
}


class FlowField(NamedTuple):
    """At one level of the pyramid."""

    flow_NK2HW: Tensor  # in pixels of this scale
    logits_NKHW: Tensor  # of the sources' blending weights

    def upsample_field(self) -> FlowField:
        return FlowField(upsample(2 * self.flow_NK2HW), upsample(self.logits_NKHW))


class MotionEstimate(NamedTuple):
    """What the samples of a clip share."""

    sources: Sources
    proposals: Proposals
    field: FlowField  # at half size
    hidden_NDHW: Tensor
    activity_N1HW: Tensor


def compute_activity(grays: list[Tensor]) -> list[Tensor]:
    """The sources' local standard deviation, `[N,1,H,W]` at each level. It normalises image differences."""
    variance_N1HW = (grays[0] - grays[0].mean(1, keepdim=True)).square().mean(1, keepdim=True)
    coarse_N1HW = build_pyramid(variance_N1HW, 4)[-1]
    deviation_N1HW = (blur_binomial(coarse_N1HW, 4) / blur_binomial(torch.ones_like(coarse_N1HW[:1]), 4)).sqrt() + 1e-3
    return build_pyramid(F.interpolate(deviation_N1HW, scale_factor=8, mode="bilinear"), len(grays))


def blend_images(images_NKCHW: Tensor, logits_NKHW: Tensor) -> Tensor:
    return (images_NKCHW * logits_NKHW.softmax(1)[:, :, None]).sum(1)


def normalize_differences(differences_NDHW: Tensor, activity_N1HW: Tensor) -> Tensor:
    return 2 * F.softsign(differences_NDHW / (2 * activity_N1HW))


def _split_pairs(x_NK: Tensor) -> tuple[Tensor, Tensor]:
    """Sources 0, 0 and 2 are matched with 1, 2 and 3."""
    return torch.cat([x_NK[:, :1], x_NK[:, :SOURCE_COUNT:2]], 1), x_NK[:, 1:SOURCE_COUNT]


class Refiner(nn.Module):
    """Reads the sources as warped so far, and updates a flow field of half their size."""

    def __init__(self, hidden_width: int, width: int, depth: int) -> None:
        super().__init__()
        self.backbone = Backbone(sum(_INPUTS.values()), hidden_width, width, depth, sum(_OUTPUTS.values()))

    def forward(
        self,
        images_NKHW: Tensor,
        activity_N1HW: Tensor,
        field: FlowField,
        proposed: tuple[Tensor, Tensor],
        coarser_NDHW: Tensor,
        offsets_NK: Tensor,
    ) -> tuple[FlowField, Tensor]:
        """The images are the warped sources, then the proposals."""
        offsets_NK111 = offsets_NK[..., None, None, None]
        to_proposed_NK2HW = proposed[0].repeat_interleave(2, 1) * offsets_NK111 - field.flow_NK2HW
        with torch.no_grad():
            remaining = solve_lucas_kanade(*_split_pairs(images_NKHW))
            interval_NP111 = -torch.sub(*_split_pairs(offsets_NK111))
            velocities_NP2HW = remaining.flow_NP2HW * (interval_NP111 / (interval_NP111.square() + 1e-3) / 2)
            flows = [remaining.flow_NP2HW, field.flow_NK2HW / 2, to_proposed_NK2HW[:, ::2]]
            mean_N1HW = images_NKHW[:, :SOURCE_COUNT].mean(1, keepdim=True)
            inputs = [
                F.pixel_unshuffle(
                    torch.cat([2 * mean_N1HW - 0.5, normalize_differences(images_NKHW - mean_N1HW, activity_N1HW)], 1),
                    2,
                ),
                activity_N1HW[..., ::2, ::2].log() / 2 + 2,
                F.softsign(torch.cat(flows, 1)).flatten(1, 2),
                torch.cat([remaining.texture_NPHW, remaining.residual_NPHW, proposed[1]], 1)
                .div_(MIN_TEXTURE)
                .add_(1)
                .log_()
                .div_(4),
                field.logits_NKHW.softmax(1),
            ]
        outputs_NDHW, hidden_NDHW = self.backbone(torch.cat(inputs, 1), coarser_NDHW, offsets_NK)
        weights_NDHW, residual_NDHW, gate_NKHW, static_N1HW, logits_NKHW = outputs_NDHW.split(
            list(_OUTPUTS.values()), 1
        )
        weights_NKPHW = weights_NDHW.unflatten(1, (SOURCE_COUNT, _PAIR_COUNT))
        velocities_NK2HW = residual_NDHW.unflatten(1, (SOURCE_COUNT, 2))
        for weights_NKHW, velocity_N2HW in zip(weights_NKPHW.unbind(2), velocities_NP2HW.unbind(1), strict=True):
            velocities_NK2HW = torch.addcmul(velocities_NK2HW, weights_NKHW[:, :, None], velocity_N2HW[:, None])
        refined_NK2HW = velocities_NK2HW * offsets_NK111
        update_NK2HW = torch.lerp(refined_NK2HW, to_proposed_NK2HW, (2 * gate_NKHW).sigmoid()[:, :, None])
        flow_NK2HW = (field.flow_NK2HW + update_NK2HW) * (1 - static_N1HW.tanh()[:, None])
        return FlowField(flow_NK2HW, field.logits_NKHW + logits_NKHW), hidden_NDHW


class MotionEstimator(nn.Module):
    """The two finest levels have their own weights. All coarser levels share one refiner."""

    def __init__(self, settings: Warp1Settings) -> None:
        super().__init__()
        width, depth = settings.width, settings.depth
        sizes = [(3 * width, width, 1), (4 * width, 3 * width, depth), (4 * width, 4 * width, depth)]
        self.max_width = 4 * width
        self.refiners = nn.ModuleList(Refiner(*size) for size in sizes)

    def forward(self, sources: Sources, level_count: int) -> MotionEstimate:
        grays, offsets_NK = build_pyramid(sources.frames_NKCHW.mean(2), level_count), sources.offsets_NK
        proposals, activities = compute_proposals(sources, grays), compute_activity(grays)
        proposed_grays = build_pyramid(proposals.images_N2CHW.mean(2), level_count)
        flow_NK2HW = proposals.velocities[-1].repeat_interleave(2, 1) * offsets_NK[..., None, None, None]
        logits_NK11 = -2 * (offsets_NK.abs() + 0.01).log()[..., None, None]
        field = FlowField(flow_NK2HW, logits_NK11.expand_as(flow_NK2HW[:, :, 0]))
        hidden_NDHW = flow_NK2HW.new_zeros(len(offsets_NK), self.max_width, *flow_NK2HW.shape[-2:])
        for level in reversed(range(level_count)):
            warped_NKHW = backward_warp(grays[level][:, :, None], upsample(2 * field.flow_NK2HW.detach()))[:, :, 0]
            field, hidden_NDHW = self.refiners[min(level, len(self.refiners) - 1)](
                torch.cat([warped_NKHW, proposed_grays[level]], 1),
                activities[level],
                field,
                (proposals.velocities[level], proposals.weights[level]),
                hidden_NDHW,
                offsets_NK,
            )
            if level:
                field = field.upsample_field()
        return MotionEstimate(sources, proposals, field, hidden_NDHW, activities[0])
