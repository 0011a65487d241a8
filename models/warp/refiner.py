"""Step 5: coarse-to-fine refinement of the target's flows and blend mask from the warped sources, as in IFRNet."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..filters import compute_laplacian
from ..resampling import resize_bilinear, unshuffle_pixels
from .backbone import Backbone
from .encoder import get_feature_widths
from .flow_estimator import MOTION_FEATURE_CHANNELS
from .lucas_kanade import solve_lucas_kanade
from .projection import ProjectedFlow
from .settings import WarpSettings
from .warping import backward_warp, compute_out_of_frame_mask

_INITIAL_GATES = (0.5, 0.0, 0.3, 0.3)  # of the Lucas-Kanade step, and of the projection's three flow corrections


class IntermediateFlow(NamedTuple):
    """On the target's grid. The last mask channel selects the first pair's unwarped mean, for static overlays."""

    flow_NK2HW: Tensor
    mask_logits_NKHW: Tensor  # K + 1 channels

    def resize(self, size: Sequence[int]) -> IntermediateFlow:
        return IntermediateFlow(*(resize_bilinear(part, size) for part in self))


class RefinerOutput(NamedTuple):
    state: IntermediateFlow
    hidden_NDHW: Tensor
    synthesis_NDHW: Tensor  # the last refiner's full-resolution outputs, for `decode_synthesis_parameters`
    input_blend_NCHW: Tensor  # the prediction before this refiner; in inference, just the warped sources' mean


class FlowRefiner(nn.Module):
    def __init__(self, settings: WarpSettings, channel_count: int, index: int, hidden_width: int) -> None:
        super().__init__()
        level, pair_count, source_count = settings.refiner_levels[index], settings.pairs, 2 * settings.pairs
        is_first, is_last = index == 0, index == len(settings.refiner_levels) - 1
        self.stride = settings.stride << level
        self.patch_side = min(self.stride, 2)  # input image pixels along the side of a cell
        self.gate_count = len(_INITIAL_GATES) if is_first else 1
        pixel_count = self.patch_side**2
        input_count = pixel_count * (source_count + 1) * (channel_count + 1) + 4 * pair_count + 6 * source_count + 1
        input_count += source_count * get_feature_widths(settings)[level] * (level > 0)
        input_count += source_count * (MOTION_FEATURE_CHANNELS + 7) * is_first
        self.output_sizes = [2 * pair_count, 2 * pair_count, 2 * source_count, self.gate_count * pair_count]
        self.output_sizes += [source_count + 1, pixel_count * (source_count + 3 + channel_count) * is_last]
        dilations = [2 ** (block % 3) if level else 1 for block in range(settings.refiner_depths[index])]
        width = settings.refiner_widths[index]
        self.backbone = Backbone(input_count, hidden_width, width, dilations, sum(self.output_sizes), uses_time=True)

    def forward(
        self,
        images_NKCHW: Tensor,
        features_NKDHW: Tensor | None,
        state: IntermediateFlow,
        time_scale_NK: Tensor,
        time_embedding_ND: Tensor,
        hidden_NDHW: Tensor | None,
        projection: ProjectedFlow | None,
        frame_size: tuple[int, ...],
    ) -> RefinerOutput:
        """`time_scale_NK` converts a change in a pair's flow into changes in the target's flows to its two frames."""
        size, image_stride = [side // self.patch_side for side in images_NKCHW.shape[3:]], self.stride / self.patch_side
        fine, state = state.resize(images_NKCHW.shape[3:]), state.resize(size)
        time_scale = time_scale_NK[..., None, None, None]

        # Warp the sources, together with a mask of the pixels that are static in the first pair.
        unwarped_N1CHW = (images_NKCHW[:, :1] + images_NKCHW[:, 1:2]) / 2
        difference_N11HW = (images_NKCHW[:, :1] - unwarped_N1CHW).abs().mean(2, keepdim=True)
        static_NK1HW = (-100 * difference_N11HW).exp().expand(-1, images_NKCHW.shape[1], -1, -1, -1)
        warped_NKDHW = backward_warp(torch.cat([images_NKCHW, static_NK1HW], 2), fine.flow_NK2HW, image_stride)
        warped_NKCHW = warped_NKDHW[:, :, :-1]
        mean_N1CHW = warped_NKCHW.detach().mean(1, keepdim=True)
        blend_NCHW = mean_N1CHW[:, 0]
        if self.training:
            mask_NK1HW = fine.mask_logits_NKHW.softmax(1)[:, :, None]
            blend_NCHW = (torch.cat([warped_NKCHW, unwarped_N1CHW], 1) * mask_NK1HW).sum(1)

        # Build the backbone's inputs, and the candidate flow corrections that it gates.
        with torch.no_grad():
            gray_NKHW, flow_NK2HW = warped_NKCHW.mean(2), state.flow_NK2HW
            deviation_NKCHW = 2 * F.softsign(5 * (torch.cat([warped_NKCHW[:, 1:], unwarped_N1CHW], 1) - mean_N1CHW))
            pixels = [4 * mean_N1CHW - 2, deviation_NKCHW, warped_NKDHW[:, :, -1:], static_NK1HW[:, :1]]
            lucas_kanade = solve_lucas_kanade(gray_NKHW[:, ::2], gray_NKHW[:, 1::2]).resize(size)
            corrections = [lucas_kanade.flow_NP2HW.repeat_interleave(2, 1) * (time_scale * image_stride)]
            inputs = [
                *(unshuffle_pixels(part.flatten(1, 2), self.patch_side) for part in pixels),
                *lucas_kanade.to_features(),
                F.softsign(torch.cat([compute_laplacian(flow_NK2HW) * (4 / self.stride), flow_NK2HW / 8], 1)),
                compute_out_of_frame_mask(flow_NK2HW, self.stride, frame_size).float(),
                state.mask_logits_NKHW.softmax(1),
            ]
        if features_NKDHW is not None:
            inputs.append(backward_warp(features_NKDHW, flow_NK2HW.detach(), self.stride))
        if projection:
            corrections += projection.flow_corrections
            inputs += [projection.features_NKDHW, F.softsign(torch.cat(projection.flow_corrections, 1).detach() / 2)]

        outputs_NDHW, next_hidden_NDHW = self.backbone(inputs, hidden_NDHW, time_embedding_ND)
        outputs = outputs_NDHW.split(self.output_sizes, 1)
        resampling_offset, pair_residual, source_residual, gates_NDHW, mask_residual, synthesis_NDHW = outputs
        # Resampling the flows at a learned offset sharpens the motion boundaries that upsampling has blurred.
        flow_NP4HW = flow_NK2HW.unflatten(1, (-1, 2)).flatten(2, 3)
        flow_NK2HW = backward_warp(flow_NP4HW, resampling_offset.unflatten(1, (-1, 2)) / 2).view_as(flow_NK2HW)
        residual_NK2HW = pair_residual.unflatten(1, (-1, 2)).repeat_interleave(2, 1) * time_scale.clamp(-2, 2)
        flow_NK2HW = flow_NK2HW + (residual_NK2HW + source_residual.unflatten(1, (-1, 2)) / 2) * (self.stride / 8)
        gates = gates_NDHW.chunk(self.gate_count, 1)
        for correction, gate, initial in zip(corrections, gates, _INITIAL_GATES, strict=False):
            flow_NK2HW = flow_NK2HW + (initial + gate / 2).repeat_interleave(2, 1)[:, :, None] * correction
        if self.output_sizes[-1]:
            synthesis_NDHW = F.pixel_shuffle(synthesis_NDHW, self.patch_side)
        state = IntermediateFlow(flow_NK2HW, state.mask_logits_NKHW + mask_residual)
        return RefinerOutput(state, next_hidden_NDHW, synthesis_NDHW, blend_NCHW)
