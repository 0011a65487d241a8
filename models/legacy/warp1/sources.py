"""The four source frames of each target. N counts targets, over all clips.

They are the nearest frame, the one beyond it, the nearest on the target's other side, and the one beyond that. Time is
mirrored and scaled so that the nearest is in the past and the furthest is 1 away: the input is only ratios.
"""

from typing import NamedTuple

import torch
from torch import Tensor

SOURCE_COUNT = 4
PROPOSAL_COUNT = 2  # sources 0 and 2, forward-warped
_EXCLUDED_DISTANCE = 1e9


class Sources(NamedTuple):
    frames_NKCHW: Tensor
    offsets_NK: Tensor


def select_sources(context_BTCHW: Tensor, times_BT: Tensor, target_times_BU: Tensor) -> Sources:
    """With too few frames on a side, it selects the nearest unused frames, and then repeats the last selection."""
    offsets_BUT = times_BT[:, None] - target_times_BU[:, :, None]
    offsets_BUT = offsets_BUT * -offsets_BUT.gather(-1, offsets_BUT.abs().argmin(-1, keepdim=True)).sign()
    is_unused_BUT, indices = torch.ones_like(offsets_BUT, dtype=torch.bool), []
    for side in (-1, -1, 1, 1):
        on_side_BUT = offsets_BUT * side > 0
        if len(indices) == 1:  # the far side's nearest frame is reserved for source 2
            allowed_BUT = is_unused_BUT & on_side_BUT
        else:
            allowed_BUT = is_unused_BUT & (on_side_BUT | ~(is_unused_BUT & on_side_BUT).any(-1, keepdim=True))
        distance_BU1, index_BU1 = offsets_BUT.abs().where(allowed_BUT, _EXCLUDED_DISTANCE).min(-1, keepdim=True)
        indices.append(index_BU1.where(distance_BU1 < _EXCLUDED_DISTANCE, indices[-1]) if indices else index_BU1)
        is_unused_BUT = is_unused_BUT.scatter(-1, indices[-1], False)
    index_BUK = torch.cat(indices, -1)
    offsets_NK = offsets_BUT.gather(-1, index_BUK).flatten(0, 1)
    clips_B11 = torch.arange(len(index_BUK), device=index_BUK.device)[:, None, None]
    scale_N1 = offsets_NK.abs().amax(1, keepdim=True).clamp(min=1e-6)
    return Sources(context_BTCHW[clips_B11, index_BUK].flatten(0, 1), offsets_NK / scale_N1)
