"""The error measures that `loss.py` combines."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..filters import blur_binomial
from ..layers import compute_frame_error
from ..resampling import resize_bilinear
from .warping import backward_warp

_ERROR_FLOOR = 0.005  # about one 8-bit level; below it, `compute_log_error` is nearly linear
_POOLING_SIDE = 8
_SPREAD_WEIGHT = 0.98  # at 1 (the fair CRPS), two samples on opposite sides of the truth score 0 at any distance


def compute_log_error(errors: Tensor) -> Tensor:
    """The mean logarithm of per-frame errors. As in PSNR, each frame contributes its relative improvement."""
    return (errors / _ERROR_FLOOR).log1p().mean()


def compute_saturation_masked_error(predicted: Tensor, true: Tensor) -> Tensor:
    """`predicted - true`, or 0 where clamping the prediction to [0,1] makes it exact."""
    return torch.where(((true == 0) & (predicted < 0)) | ((true == 1) & (predicted > 1)), 0, predicted - true)


def compute_reconstruction_loss(error_N: Tensor, absolute_weight: float) -> Tensor:
    return compute_log_error(compute_frame_error(error_N[None], absolute_weight, rms_weight=1))


def compute_ssim_loss(predicted_NCHW: Tensor, true_NCHW: Tensor) -> Tensor:
    """The logarithm of each frame's structural dissimilarity, over binomial windows of 9 pixels."""
    x, y = predicted_NCHW, true_NCHW
    mean_x, mean_y, mean_squares, mean_product = blur_binomial(torch.stack([x, y, x * x + y * y, x * y]), 4)
    squared_means, product_of_means = mean_x.square() + mean_y.square(), mean_x * mean_y
    luminance = (2 * product_of_means + 1e-4) / (squared_means + 1e-4)
    structure = (2 * (mean_product - product_of_means) + 9e-4) / (mean_squares - squared_means + 9e-4)
    return compute_log_error((1 - luminance * structure).mean((1, 2, 3)))


def compute_crps_loss(error_N: Tensor) -> Tensor:
    """The log CRPS of two samples, which are the two halves of N. A logarithm for each frame would bias the spread."""
    first, second = error_N.chunk(2)
    return (error_N.abs().mean() - _SPREAD_WEIGHT * (first - second).abs().mean() / 2 + 1e-6).log()


def compute_texture_crps_loss(error_NCHW: Tensor) -> Tensor:
    """The log CRPS of image gradients and of local means. The pixelwise CRPS is blind to spatial correlation."""
    padded_NCHW = F.pad(error_NCHW, (0, 1, 0, 1), "replicate")
    gradients_NCHW = torch.cat([padded_NCHW[..., 1:, :-1] - error_NCHW, padded_NCHW[..., :-1, 1:] - error_NCHW], 1)
    means_NCHW = F.avg_pool2d(error_NCHW, _POOLING_SIDE, ceil_mode=True)
    # With a logarithm of its own, the gradient term would suppress all spread on a very smooth field.
    return compute_crps_loss(2 * gradients_NCHW).logaddexp(compute_crps_loss(means_NCHW))


def compute_endpoint_loss(flow_NK2HW: Tensor, true_NK2HW: Tensor, stride: int) -> Tensor:
    """A generalised Charbonnier penalty, which is robust to occluded cells."""
    squared_error_NKHW = (resize_bilinear(flow_NK2HW, true_NK2HW.shape[-2:]) - true_NK2HW).square().sum(2)
    return (squared_error_NKHW / stride**2 + 1e-3).pow(0.3).mean()


def compute_photometric_error(first_NKCHW: Tensor, second_NKCHW: Tensor, flow_NK2HW: Tensor, stride: float) -> Tensor:
    """`[N,K]`, of the second images warped onto the first. `stride` is their pixel size in the flow's units."""
    warped_NKCHW = backward_warp(second_NKCHW, resize_bilinear(flow_NK2HW, first_NKCHW.shape[-2:]), stride)
    return (warped_NKCHW - first_NKCHW).abs().mean((2, 3, 4))
