"""Step 2, once for each pair of adjacent context frames: bidirectional optical flow, coarse to fine.

As in RAFT, an update block reads a local correlation volume and passes on a hidden state. As in PWC-Net, each level has
its own block, and the volume is computed from warped features.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..filters import compute_laplacian
from ..resampling import resize_bilinear, upsample
from .backbone import Backbone, project_outputs
from .encoder import FeaturePyramid, get_feature_widths
from .global_motion import apply_global_translation
from .lucas_kanade import solve_lucas_kanade
from .settings import FLOW_LEVEL, LEVEL_COUNT, WarpSettings
from .warping import backward_warp

MOTION_FEATURE_CHANNELS = 16  # learned; channel 0 is the importance metric for softmax splatting
_KEY_CHANNELS, _SEARCH_RADIUS, _INVERSE_TEMPERATURE = 24, 2, 10


class FlowEstimate(NamedTuple):
    flow_N2HW: Tensor
    motion_features_NDHW: Tensor


class FlowPrediction(NamedTuple):
    """One update block's output: refined flow, initial flow, and log-probabilities over the 5x5 correlation window."""

    estimate: FlowEstimate
    initial_flow_N2HW: Tensor
    log_probabilities_NDHW: Tensor

    def compute_matching_nll(self, true_flow_N2HW: Tensor, stride: int) -> Tensor:
        """The cross-entropy of the true offset, where it is inside the window. It supervises the features directly."""
        initial_N2HW, offsets_D11 = self.initial_flow_N2HW, _get_window_offsets(true_flow_N2HW.device)
        offset_N2HW = (resize_bilinear(true_flow_N2HW, initial_N2HW.shape[2:]) - initial_N2HW) / stride
        x_NDHW, y_NDHW = ((1 - (offset - offsets_D11).abs()).relu() for offset in offset_N2HW.split(1, 1))
        return -((y_NDHW[:, :, None] * x_NDHW[:, None]).flatten(1, 2) * self.log_probabilities_NDHW).sum(1).mean()


def _get_window_offsets(device: torch.device) -> Tensor:
    return torch.arange(-_SEARCH_RADIUS, _SEARCH_RADIUS + 1, device=device)[:, None, None]


def compute_local_correlation(first_NDHW: Tensor, second_NDHW: Tensor) -> Tensor:
    """`[N,25,H,W]`: the dot product of each cell of the first with a 5x5 window of the second."""
    height, width = first_NDHW.shape[2:]
    padded_NDHW, offsets = F.pad(second_NDHW, (_SEARCH_RADIUS,) * 4), range(2 * _SEARCH_RADIUS + 1)
    rows = (torch.stack([padded_NDHW[..., y : y + height, x : x + width] for x in offsets], 1) for y in offsets)
    return torch.cat([(row_NKDHW * first_NDHW[:, None]).sum(2) for row_NKDHW in rows], 1)


def _compute_soft_argmax(probabilities_NDHW: Tensor) -> Tensor:
    offsets_D11 = _get_window_offsets(probabilities_NDHW.device)
    probabilities_NYXHW = probabilities_NDHW.unflatten(1, (len(offsets_D11), -1))
    return torch.stack([(probabilities_NYXHW.sum(axis) * offsets_D11).sum(1) for axis in (1, 2)], 1)


class FlowUpdateBlock(nn.Module):
    def __init__(self, settings: WarpSettings, level: int, hidden_width: int, width: int, is_last: bool) -> None:
        super().__init__()
        feature_width, self.stride = get_feature_widths(settings)[level], settings.stride << level
        self.initial_gate = 0.5 * (level == FLOW_LEVEL)  # of the Lucas-Kanade step
        self.key_projection = nn.Conv2d(feature_width, _KEY_CHANNELS, 1)
        # Correlation and probabilities, soft argmax, features, Lucas-Kanade step, and three flow features.
        input_count = 2 * (2 * _SEARCH_RADIUS + 1) ** 2 + 2 + feature_width + 4 + 3 * 2
        self.output_sizes = [2, 2, 2, MOTION_FEATURE_CHANNELS * is_last]
        self.backbone = Backbone(input_count, hidden_width, width, (1, 2), sum(self.output_sizes))

    def forward(
        self, images_NCHW: Tensor, features_NDHW: Tensor, flow_N2HW: Tensor, hidden_NDHW: Tensor | None
    ) -> tuple[FlowPrediction, Tensor]:
        """Frame i is paired with frame i + N/2, in both directions. Also returns the hidden state."""
        pair_count, initial_N12HW = len(flow_N2HW) // 2, flow_N2HW.detach()[:, None]
        keys_NDHW = project_outputs(self.key_projection, features_NDHW, _KEY_CHANNELS)
        keys_NDHW = keys_NDHW * keys_NDHW.square().sum(1, keepdim=True).clamp(min=1e-4).rsqrt()
        partner_N1DHW = torch.cat([keys_NDHW, initial_N12HW[:, 0]], 1).roll(pair_count, 0)[:, None]
        warped_NDHW = backward_warp(partner_N1DHW, initial_N12HW, self.stride)[:, 0]
        warped_keys_NDHW, reverse_flow_N2HW = warped_NDHW.split(_KEY_CHANNELS, 1)
        with torch.no_grad():
            gray_N1HW = images_NCHW.mean(1, keepdim=True)
            partner_N11HW = gray_N1HW.roll(pair_count, 0)[:, None]
            warped_N11HW = backward_warp(partner_N11HW, upsample(initial_N12HW), self.stride / 2)
            lucas_kanade = solve_lucas_kanade(gray_N1HW, warped_N11HW[:, 0])
            cycle_error_N12HW = initial_N12HW + reverse_flow_N2HW[:, None]
            flows = torch.cat([compute_laplacian(initial_N12HW), initial_N12HW / 4, cycle_error_N12HW], 1)
            flow_features = [*lucas_kanade.to_features(), F.softsign(flows * (2 / self.stride))]
        correlation_NDHW = compute_local_correlation(keys_NDHW, warped_keys_NDHW)
        log_probabilities_NDHW = (_INVERSE_TEMPERATURE * correlation_NDHW).log_softmax(1)
        probabilities_NDHW = log_probabilities_NDHW.exp()
        soft_argmax_N2HW = _compute_soft_argmax(probabilities_NDHW)

        inputs = [2 * correlation_NDHW, 4 * probabilities_NDHW, soft_argmax_N2HW, features_NDHW, *flow_features]
        outputs_NDHW, next_hidden_NDHW = self.backbone(inputs, hidden_NDHW)
        resampling_offset, residual, gates, motion_features = outputs_NDHW.split(self.output_sizes, 1)
        # Resampling the flow at a learned offset sharpens the motion boundaries that upsampling has blurred.
        flow_N2HW = backward_warp(flow_N2HW[:, None], resampling_offset[:, None] / 2)[:, 0]
        gated_step_N2HW = (self.initial_gate + gates[:, :1] / 2) * lucas_kanade.flow_NP2HW[:, 0]
        update_N2HW = residual / 4 + gated_step_N2HW + gates[:, 1:] * soft_argmax_N2HW
        estimate = FlowEstimate(flow_N2HW + update_N2HW * (self.stride / 2), motion_features)
        return FlowPrediction(estimate, initial_N12HW[:, 0].clone(), log_probabilities_NDHW), next_hidden_NDHW


class FlowEstimator(nn.Module):
    def __init__(self, settings: WarpSettings) -> None:
        super().__init__()
        self.levels = [*range(LEVEL_COUNT - 1, FLOW_LEVEL - 1, -1), FLOW_LEVEL]
        self.blocks, self.image_stride, hidden_width = nn.ModuleList(), settings.stride << FLOW_LEVEL - 1, 0
        for number, level in enumerate(self.levels, 1):
            width = settings.matcher_width if level == FLOW_LEVEL else settings.matcher_width * 3 // 2
            self.blocks.append(FlowUpdateBlock(settings, level, hidden_width, width, number == len(self.levels)))
            hidden_width = width

    def forward(self, pairs: FeaturePyramid) -> list[FlowPrediction]:
        """Each block's flow from the first half of the frames to the second half, and back. The finest is last."""
        coarsest_NDHW, hidden_NDHW, predictions = pairs.features[-1], None, []
        flow_N2HW = torch.zeros(len(coarsest_NDHW), 2, *coarsest_NDHW.shape[2:], device=coarsest_NDHW.device)
        for level, block in zip(self.levels, self.blocks, strict=True):
            flow_N2HW = resize_bilinear(flow_N2HW, pairs.features[level].shape[2:])
            if len(predictions) == 1 and not self.training:  # in training it would mask the coarsest block's errors
                flow_N2HW = apply_global_translation(flow_N2HW, pairs.images[FLOW_LEVEL], self.image_stride)
            prediction, hidden_NDHW = block(pairs.images[level], pairs.features[level], flow_N2HW, hidden_NDHW)
            predictions.append(prediction)
            flow_N2HW = prediction.estimate.flow_N2HW
        return predictions
