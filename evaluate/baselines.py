"""Baselines: predictions that need no training."""

import numpy as np
import torch
from torch import Tensor

from ..models.blending import blend_frames, compute_cross_fade_weights
from .motion import FlowBaseline


def predict_baselines(
    context_THWC: Tensor, times_T: Tensor, target_times_U: Tensor, has_gaps: bool
) -> dict[str, Tensor]:
    """Each baseline's frames, `[U,H,W,C]`. `times_T` is sorted, so `nearest` resolves a tie to the earlier frame."""
    nearest_UHWC = context_THWC[(times_T - target_times_U[:, None]).abs().argmin(1)]
    frames = {"nearest": nearest_UHWC, "black": torch.zeros_like(nearest_UHWC)}
    if has_gaps:
        frames["blend"] = blend_frames(
            compute_cross_fade_weights(times_T[None], target_times_U[None]), context_THWC[None]
        )[0]
    flow = FlowBaseline(context_THWC.numpy(), times_T.tolist())
    flow_UHWC = np.stack([flow.predict_frame(time) for time in target_times_U.tolist()])
    frames["flow"] = torch.from_numpy(flow_UHWC).clamp_(0, 1)
    return frames
