"""All that a GPU computes for one batch of `predict`: from the input's bytes to the output's bytes."""

import torch
from torch import Tensor, nn

from ..media.colour import Colour
from ..models.network import INTERPOLATION_CONTEXT, Network
from .device_colour import convert_rgb_to_yuv, convert_yuv_to_rgb, quantize_to_bytes


class DeviceGraph(nn.Module):
    """Frames are packed YUV 4:2:0 in `colour`, or `[H,W,3]` RGB if `colour` is None."""

    def __init__(self, network: Network, colour: Colour | None) -> None:
        super().__init__()
        self.network, self.colour = network, colour

    def forward(self, frames_T: Tensor, times_T: Tensor, target_times_U: Tensor) -> tuple[Tensor, Tensor]:
        """The targets, and whether the network's output was finite. Each target has two frames on each side."""
        pixels_T3HW = convert_yuv_to_rgb(frames_T, self.colour) if self.colour else frames_T.permute(0, 3, 1, 2)
        predicted_U3HW = self.network.interpolate(pixels_T3HW[None] / 255, times_T[None], target_times_U[None])
        first_index_U = (times_T < target_times_U[:, None]).sum(1) - INTERPOLATION_CONTEXT // 2
        context_index_U4 = first_index_U[:, None] + torch.arange(INTERPOLATION_CONTEXT, device=times_T.device)
        output_U3HW = _keep_exact_channels(predicted_U3HW.clamp(0, 1), pixels_T3HW, context_index_U4)
        output_U = convert_rgb_to_yuv(output_U3HW, self.colour) if self.colour else output_U3HW.permute(0, 2, 3, 1)
        return output_U.contiguous(), predicted_U3HW.sum().isfinite()


def _keep_exact_channels(predicted_U3HW: Tensor, pixels_T3HW: Tensor, context_index_U4: Tensor) -> Tensor:
    """Quantize. As in `VideoPredictor`, a grey context gives a grey frame, and a constant channel is copied."""
    is_grey_T = (pixels_T3HW[:, :2] == pixels_T3HW[:, 1:]).flatten(1).all(1)
    is_grey_U111 = is_grey_T[context_index_U4].all(1)[:, None, None, None]
    output_U3HW = quantize_to_bytes(255 * predicted_U3HW.where(~is_grey_U111, predicted_U3HW.mean(1, keepdim=True)))
    is_unchanged_P3 = (pixels_T3HW[:-1] == pixels_T3HW[1:]).flatten(2).all(2)
    is_constant_U311 = is_unchanged_P3[context_index_U4[:, :-1]].all(1)[..., None, None]
    return torch.where(is_constant_U311, pixels_T3HW[context_index_U4[:, 0]], output_U3HW)
