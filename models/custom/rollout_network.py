"""The network side of `RolloutSettings`."""

import torch
from torch import Tensor

from ..windows import MAX_TARGET_DISTANCE
from .adapter import ModuleAdapter


class RolloutModel(ModuleAdapter):
    has_fixed_shapes = has_independent_targets = True

    def get_max_targets(self, pixel_count: int) -> int:
        return MAX_TARGET_DISTANCE  # a second pass would repeat the rollout


def get_step_indices(times_BT: Tensor, target_times_BU: Tensor) -> Tensor:
    """`[B,U]`: each target's index among the frames that follow the context."""
    return (target_times_BU - times_BT[:, -1:]).round().long().clamp(min=1) - 1


def select_steps(frames_BLCHW: Tensor, indices_BU: Tensor) -> Tensor:
    return frames_BLCHW[torch.arange(len(indices_BU), device=indices_BU.device)[:, None], indices_BU]
