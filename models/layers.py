"""Layers and loss terms that several families share."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


class Gaussian(NamedTuple):
    """A distribution over a latent z, `[B,T,H,W,D]`."""

    mean: Tensor
    log_variance: Tensor

    def draw(self, noise: Tensor) -> Tensor:
        return self.mean + (self.log_variance / 2).exp() * noise

    def compute_kl_divergence(self, other: Gaussian) -> Tensor:
        """KL(self || other), summed over z and averaged over clips."""
        log_ratio = self.log_variance - other.log_variance
        distance = (self.mean - other.mean).square() / other.log_variance.exp()
        return (log_ratio.exp() - log_ratio - 1 + distance).sum() / (2 * len(self.mean))


def select_best_sample(samples_BS: Tensor, errors_BS: Tensor) -> Tensor:
    """Each clip's sample with the lowest error. Training only on it (best-of-N) keeps the samples diverse."""
    return samples_BS[torch.arange(len(samples_BS), device=samples_BS.device), errors_BS.argmin(1)]


def _get_autocast_device_type(x: Tensor) -> str:
    return "cpu" if x.is_meta else x.device.type  # autocast does not support the meta device


def disable_autocast(like: Tensor) -> torch.autocast:
    """Disable autocast on the device of `like`."""
    return torch.autocast(_get_autocast_device_type(like), enabled=False)


def to_autocast_dtype(x: Tensor) -> Tensor:
    """Cast `x` to the autocast dtype if autocast is enabled, which would otherwise cast it for each operation."""
    device_type = _get_autocast_device_type(x)
    return x.to(torch.get_autocast_dtype(device_type)) if torch.is_autocast_enabled(device_type) else x


def apply_per_frame(convolutions: Callable[[Tensor], Tensor], x_BTHWD: Tensor) -> Tensor:
    """Apply 2D convolutions to channels-last frames. The permutes are views, so nothing is copied."""
    y_NDHW = convolutions(x_BTHWD.flatten(0, -4).permute(0, 3, 1, 2))
    return y_NDHW.permute(0, 2, 3, 1).unflatten(0, x_BTHWD.shape[:-3])


def compute_frame_error(difference_BTHWC: Tensor, l1_weight: float | Tensor, rms_weight: float) -> Tensor:
    """`[B,T]`: a weighted sum of the mean absolute error and the root mean square error.

    The first keeps flat regions free of noise, and the second corresponds to PSNR.
    """
    errors = difference_BTHWC.flatten(2)
    error_BT = l1_weight * errors.abs().mean(2)
    return error_BT + rms_weight * (errors.square().mean(2) + 1e-8).sqrt() if rms_weight else error_BT
