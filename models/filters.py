"""Fixed image filters. Rows and columns are the last two axes."""

import torch.nn.functional as F
from torch import Tensor


def blur_binomial(x: Tensor, radius: int) -> Tensor:
    """A binomial window of `2 * radius + 1` pixels a side, with zero padding."""
    x = F.pad(x, (radius,) * 4)
    for _ in range(2 * radius):
        x = x[..., 1:, :] + x[..., :-1, :]
        x = x[..., 1:] + x[..., :-1]
    return x.div_(16**radius)


def compute_laplacian(x: Tensor) -> Tensor:
    """Each pixel minus the mean of its four neighbours, with replicate padding."""
    padded = F.pad(x.flatten(1, -3), (1, 1, 1, 1), "replicate").unflatten(1, x.shape[1:-2])
    return x - (padded[..., 1:-1, 2:] + padded[..., 1:-1, :-2] + padded[..., 2:, 1:-1] + padded[..., :-2, 1:-1]) / 4
