"""The synthesis network, at full size: it blends the warped sources and the proposals, and adds a residual."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...resampling import upsample
from ...warp.warping import backward_warp
from ..settings import Warp1Settings
from .backbone import Backbone
from .motion import MotionEstimate, blend_images, normalize_differences
from .sources import PROPOSAL_COUNT, SOURCE_COUNT

_LATENT_CHANNELS = 2


class SynthesisNetwork(nn.Module):
    def __init__(self, settings: Warp1Settings, channels: int) -> None:
        super().__init__()
        width, images = settings.width, 4 * (1 + SOURCE_COUNT + PROPOSAL_COUNT) * channels
        self.output_sizes = [SOURCE_COUNT, PROPOSAL_COUNT, 1, channels]  # mask logits, proposal gates, gain, residual
        self.backbone = Backbone(images + _LATENT_CHANNELS, width, 2 * width, 1, 4 * sum(self.output_sizes))
        self.noise_scale = nn.Conv2d(width, 1, 1)  # the scale of the random flow at each pixel

    def forward(self, estimate: MotionEstimate, latent_N2HW: Tensor | None) -> Tensor:
        (frames_NKCHW, offsets_NK), proposed_N2CHW = estimate.sources, estimate.proposals.images_N2CHW
        flow_NK2HW, logits_NKHW = estimate.field.upsample_field()
        if latent_N2HW is not None:
            scale_N1HW = F.softplus(4 * self.noise_scale(estimate.hidden_NDHW).float() - 2)
            noise_flow_N12HW = upsample(latent_N2HW * scale_N1HW)[:, None]
            flow_NK2HW = flow_NK2HW + noise_flow_N12HW
            proposed_N2CHW = backward_warp(proposed_N2CHW.flatten(1, 2)[:, None], noise_flow_N12HW).view_as(
                proposed_N2CHW
            )
        warped_NKCHW = backward_warp(frames_NKCHW, flow_NK2HW)
        with torch.no_grad():
            first_blend_N1CHW = blend_images(warped_NKCHW, logits_NKHW)[:, None]
            differences_NDHW = (torch.cat([warped_NKCHW, proposed_N2CHW], 1) - first_blend_N1CHW).flatten(1, 2)
            inputs = [
                2 * first_blend_N1CHW[:, 0] - 0.5,
                normalize_differences(differences_NDHW, estimate.activity_N1HW),
            ]
            latent_N2HW = torch.zeros_like(estimate.field.flow_NK2HW[:, 0]) if latent_N2HW is None else latent_N2HW
            inputs_NDHW = torch.cat([F.pixel_unshuffle(torch.cat(inputs, 1), 2), latent_N2HW], 1)
        outputs_NDHW = F.pixel_shuffle(self.backbone(inputs_NDHW, estimate.hidden_NDHW, offsets_NK)[0], 2)
        extra_logits_NKHW, gate_N2HW, gain_N1HW, residual_NCHW = outputs_NDHW.split(self.output_sizes, 1)
        blended_NCHW = blend_images(warped_NKCHW, logits_NKHW + extra_logits_NKHW)
        gated_NCHW = (gate_N2HW[:, :, None] * (proposed_N2CHW - blended_NCHW[:, None])).sum(1)
        return blended_NCHW + 2 * estimate.activity_N1HW * (2 * gated_NCHW + blended_NCHW * gain_N1HW + residual_NCHW)
