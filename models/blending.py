"""Weighted sums of context frames, for the baselines and as the base of residual models."""

import torch
from torch import Tensor

from .layers import disable_autocast


def compute_cross_fade_weights(context_times_BT: Tensor, target_times_BU: Tensor) -> Tensor:
    """`[B,U,T]`: linear interpolation between the two context frames around each target time.

    Outside the context, the nearest frame has weight 1.
    """
    offsets_BUT = context_times_BT[:, None, :] - target_times_BU[:, :, None]
    weights_BUT = torch.zeros_like(offsets_BUT)
    for distances_BUT in (
        offsets_BUT.where(offsets_BUT > 0, torch.inf),
        -offsets_BUT.where(offsets_BUT <= 0, -torch.inf),
    ):
        distance, index = distances_BUT.min(-1, keepdim=True)
        weights_BUT.scatter_add_(-1, index, 1 / distance.clamp(min=1e-9))
    return weights_BUT / weights_BUT.sum(-1, keepdim=True)


def blend_frames(weights_BUT: Tensor, frames_BTHWC: Tensor) -> Tensor:
    with disable_autocast(frames_BTHWC):  # bfloat16 would lose the last bits of a pixel
        return torch.einsum("but,bthwc->buhwc", weights_BUT.float(), frames_BTHWC.float())
