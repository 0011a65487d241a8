"""Ensemble forecast metrics for one clip: errors in the data's units, and calibration of the spread."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..core.values import ValueRange
from .metrics import compute_crps_map, compute_masked_mean


def compute_spread_and_error(samples_SUHWC: Tensor, true_UHWC: Tensor) -> NDArray:
    """The squared spread and the squared error of the ensemble mean.

    Their expectations are equal for any sample count if the truth has the same distribution as the samples.
    """
    sample_count, true_UHWC = len(samples_SUHWC), true_UHWC.cpu()
    maps = (samples_SUHWC.var(0) * (sample_count + 1) / sample_count, (samples_SUHWC.mean(0) - true_UHWC).square())
    return np.array([compute_masked_mean(values_UHWC, true_UHWC).nanmean().item() for values_UHWC in maps])


def compute_errors_in_units(samples_SUHWC: Tensor, true_UHWC: Tensor, value_range: ValueRange) -> NDArray:
    """`[4,C]`: a sample's mean absolute and mean squared error, the CRPS, and the absolute error of their mean."""
    true_UHWC, span_C = true_UHWC.cpu(), np.diff(value_range)[:, 0]
    errors_SUHWC = samples_SUHWC - true_UHWC
    maps = [errors_SUHWC.abs().mean(0), errors_SUHWC.square().mean(0), compute_crps_map(samples_SUHWC, true_UHWC)]
    maps.append(errors_SUHWC.mean(0).abs())
    return compute_masked_mean(torch.stack(maps), true_UHWC, (-4, -3, -2)).numpy() * [span_C, span_C**2, span_C, span_C]
