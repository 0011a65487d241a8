"""Pixel metrics. Frames are `[...,H,W,C]` in [0,1]. Values where the truth is NaN are excluded."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from .conventions import CONVENTIONS, Convention

_LUMA_WEIGHTS = (19595, 38470, 7471)  # ITU-R 601 in units of 1/65,536, as in Pillow
_STRIP_ROWS = 32


def compute_masked_mean(values: Tensor, true: Tensor, axes: tuple[int, ...] = (-3, -2, -1)) -> Tensor:
    if not true.isnan().any():
        return values.mean(axes)
    return values.masked_fill(true.isnan(), 0).sum(axes) / (~true.isnan()).sum(axes)


def compute_psnr(predicted: Tensor, true: Tensor) -> Tensor:
    # The clamp gives an exact frame 80 dB instead of infinity.
    return -10 * compute_masked_mean((predicted - true).square(), true).clamp(min=1e-8).log10()


def compute_pixel_error(predicted: Tensor, true: Tensor, power: int, convention: Convention) -> Tensor:
    """MAE if `power` is 1, and MSE if it is 2."""
    mean = compute_masked_mean((predicted - true).abs().pow(power), true)
    return mean * (~true.isnan()).sum((-3, -2, -1)) if convention.summed_errors else mean


def compute_crps_map(samples_S: Tensor, true: Tensor) -> Tensor:
    """The fair continuous ranked probability score of each value. For one sample it is the absolute error."""
    sample_count = len(samples_S)
    # A sorted sample exceeds as many others as its rank, so these weights give the sum over all pairs.
    weights_S = (2 * torch.arange(sample_count, device=true.device) - sample_count + 1) / max(
        sample_count * (sample_count - 1), 1
    )
    return (samples_S - true).abs().mean(0) - samples_S.movedim(0, -1).sort().values @ weights_S


@cache
def _build_window_matrix(positions: int, convention: Convention, device: torch.device) -> Tensor:
    """The banded matrix, `[pixels, positions]`, that applies the SSIM window along one axis."""
    radius = convention.window_side // 2
    offsets = torch.arange(positions + 2 * radius)[:, None] - radius - torch.arange(positions)
    weights = (offsets.abs() <= radius).double()
    if convention.window == "gaussian":
        weights *= torch.exp(-offsets.double().square() / (2 * 1.5**2))
    return (weights / weights.sum(0)).to(device)


def _apply_window(image_HW: Tensor, convention: Convention) -> Tensor:
    """Apply the SSIM window by matrix products, which are faster than a convolution. Strips avoid a cubic cost."""
    overlap = convention.window_side - 1

    def filter_and_transpose(x: Tensor) -> Tensor:
        strips = (x[..., top : top + _STRIP_ROWS + overlap, :] for top in range(0, x.shape[-2] - overlap, _STRIP_ROWS))
        return torch.cat(
            [strip.mT @ _build_window_matrix(strip.shape[-2] - overlap, convention, x.device) for strip in strips], -1
        )

    return filter_and_transpose(
        filter_and_transpose(F.pad(image_HW, (overlap // 2,) * 4) if convention.padded else image_HW)
    )


def _compute_luma(frames: Tensor, binary: bool) -> Tensor:
    levels = ((frames.round() if binary else frames).double() * 255 + 1e-3).floor()
    if levels.shape[-1] == 3:
        levels = ((levels * levels.new_tensor(_LUMA_WEIGHTS)).sum(-1, keepdim=True) / 2**16 + 0.5).floor()
    return levels / 255


def compute_ssim(
    predicted: Tensor, true: Tensor, convention: Convention = CONVENTIONS["standard"], source: str | None = None
) -> Tensor:
    is_valid = valid_fraction = None
    if true.isnan().any():
        is_valid = ~true.isnan()
        predicted, true = predicted.where(is_valid, 0), true.where(is_valid, 0)
    if convention.luma:
        predicted, true = (_compute_luma(frames, source in convention.binary_sources) for frames in (predicted, true))
    # In float64, because variances are small differences of large numbers.
    x, y = predicted.movedim(-1, -3).double(), true.movedim(-1, -3).double()
    if is_valid is not None:  # each window uses only its valid pixels, and is weighted by their fraction
        mask = (is_valid[..., :1] if convention.luma and x.shape[-3] == 1 else is_valid).movedim(-1, -3).double()
        valid_fraction = _apply_window(mask, convention)

    def compute_local_mean(image: Tensor) -> Tensor:
        return (
            _apply_window(image, convention)
            if valid_fraction is None
            else _apply_window(image, convention) / valid_fraction.clamp(min=1e-12)
        )

    c1, c2 = ((constant * convention.value_range) ** 2 for constant in (0.01, 0.03))
    if convention.window == "box":  # equivalent to scaling both variances by n / (n - 1)
        c2 *= 1 - 1 / convention.window_side**2
    mean_x, mean_y = compute_local_mean(x), compute_local_mean(y)
    product, squares = mean_x * mean_y, torch.addcmul(mean_y.square(), mean_x, mean_x)
    structure = compute_local_mean(x * y).sub_(product).add_(c2 / 2) / compute_local_mean(
        torch.addcmul(y.square(), x, x)
    ).sub_(squares).add_(c2)
    luminance = product.add_(c1 / 2).div_(squares.add_(c1))
    scores = luminance.mul_(structure)
    if valid_fraction is not None:
        scores *= valid_fraction / valid_fraction.mean((-3, -2, -1), keepdim=True)
    return 4 * scores.mean((-3, -2, -1)).float()  # each numerator was halved


def compute_diversity(samples_STHWC: Tensor) -> float:
    """The mean absolute difference between each sample and the next."""
    return samples_STHWC.diff(dim=0).abs().nanmean().item()
