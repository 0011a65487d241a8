"""Camera pans beyond the flow estimator's search range, found by cross-correlating whole frames."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..correlation import cross_correlate
from ..filters import blur_binomial, compute_laplacian
from ..layers import disable_autocast
from ..resampling import downsample, resize_bilinear
from .warping import backward_warp, compute_out_of_frame_mask

_MIN_CORRELATION = 0.15  # of the frames' edge maps at the best translation; unrelated frames stay below it
_MIN_TRANSLATION = 6  # in the images' pixels; the flow estimator finds smaller ones


def apply_global_translation(flow_N2HW: Tensor, images_NCHW: Tensor, stride: int) -> Tensor:
    """Replace the flow by the global translation where that has the lower photometric error or leaves the frame.

    The first half of N is paired with the second. `stride` is the size of the images' pixels in the flow's units.
    """
    pair_count, flow_stride = len(flow_N2HW) // 2, stride * images_NCHW.shape[2] // flow_N2HW.shape[2]
    shift_P2, correlation_P = _estimate_translation(*images_NCHW.chunk(2))
    is_valid_P = (correlation_P > _MIN_CORRELATION) & (shift_P2.abs().amax(1) > _MIN_TRANSLATION)
    global_N2HW = stride * torch.cat([shift_P2, -shift_P2])[..., None, None].to(flow_N2HW).expand_as(flow_N2HW)
    coarse_NCHW = downsample(images_NCHW)

    def compute_photometric_error(candidate_N2HW: Tensor) -> Tensor:
        fine_N12HW = resize_bilinear(candidate_N2HW.contiguous(), coarse_NCHW.shape[2:])[:, None]
        warped_NCHW = backward_warp(coarse_NCHW.roll(pair_count, 0)[:, None], fine_N12HW, 2 * stride)[:, 0]
        return blur_binomial(downsample((warped_NCHW - coarse_NCHW).abs().mean(1, keepdim=True)), 2)

    frame_size = tuple(side * stride for side in images_NCHW.shape[2:])
    is_outside_N1HW = compute_out_of_frame_mask(global_N2HW[:, None], flow_stride, frame_size)
    is_better_N1HW = compute_photometric_error(global_N2HW) < compute_photometric_error(flow_N2HW)
    is_valid_N111 = is_valid_P.repeat(2).view(-1, 1, 1, 1)
    return torch.where(is_valid_N111 & (is_better_N1HW | is_outside_N1HW), global_N2HW, flow_N2HW)


def _estimate_translation(first_PCHW: Tensor, second_PCHW: Tensor) -> tuple[Tensor, Tensor]:
    """The best translation `[P,2]` in whole pixels, and its normalised cross-correlation."""
    height, width = first_PCHW.shape[2:]
    edges_2PHW = F.softsign(50 * compute_laplacian(torch.stack([first_PCHW.mean(1), second_PCHW.mean(1)])))
    with disable_autocast(edges_2PHW):
        correlation_PHW = cross_correlate(*edges_2PHW)
    peak_P, index_P = correlation_PHW.flatten(1).max(1)
    shift_P2 = torch.stack([index_P % (2 * width) - width, index_P // (2 * width) - height], 1)
    return shift_P2, peak_P / (edges_2PHW.square().sum((2, 3)).prod(0).sqrt() + 1e-6)
