"""A model's size, and the arithmetic and the time of one prediction."""

from functools import partial
from statistics import median
from timeit import repeat
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..core.clips import Clips
from .tasks import Task

if TYPE_CHECKING:
    from ..models.model import Model

_TIMED_CALLS = 5


class Cost(NamedTuple):
    parameters: float
    flops: float  # of convolutions, matrix products and attention; a multiply-add counts as 2
    seconds: float


def measure_cost(model: Model, clips: Clips, task: Task) -> Cost:
    """For one sample of the first clip of `task`, through `Model.predict`."""
    from torch.utils.flop_counter import FlopCounterMode

    context_indices, target_indices = task.select_indices(np.random.default_rng(0))
    context_THWC = clips.read(clips.list_disjoint_clips(task.length, 1)[0], task.length).frames_THWC[context_indices]
    step, action_size = task.get_frames_per_step(model.clip), model.clip.action_size
    actions_LA = np.zeros((int(np.ceil((task.length - 1) * step)) + 1, action_size)) if action_size else None
    predict = partial(model.predict, context_THWC, context_indices * step, target_indices * step, actions=actions_LA)
    predict()  # a warm-up, which may also probe a custom network
    with FlopCounterMode(display=False) as counter:
        predict()
    parameter_count = sum(parameter.numel() for parameter in model.network.parameters())
    return Cost(parameter_count, counter.get_total_flops(), median(repeat(predict, number=1, repeat=_TIMED_CALLS)))
