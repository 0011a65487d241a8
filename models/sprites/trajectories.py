"""Sampling trajectories autoregressively, and splitting known trajectories into training transitions."""

from bisect import bisect_left
from collections.abc import Sequence
from math import ceil

import numpy as np
import torch
from torch import Tensor

from ..noise import draw_uniform
from ..windows import mirror_times
from .trajectory_prior import TrajectoryPrior, Transition

_MAX_STEPS = 256  # a longer interval is crossed in steps of more than one frame
_TRANSITIONS_PER_STEP = 4  # each with other conditioning positions


def sample_trajectories(
    prior: TrajectoryPrior,
    positions_LT2: Tensor,
    context_times: list[float],
    target_times: list[float],
    frame_size: Sequence[int],
    seeds: Sequence[int],
    temperature: float,
) -> Tensor:
    """`[S,L,U,2]`, linear between whole frames. All the targets are in one gap, or beyond one end of the context."""
    if is_reversed := target_times[0] < context_times[0]:
        positions_LT2, context_times = positions_LT2.flip(1), mirror_times(context_times)
        target_times = [-time for time in target_times]
    next_index = bisect_left(context_times, target_times[0])
    is_gap, start = next_index < len(context_times), context_times[next_index - 1]
    span = (context_times[next_index] if is_gap else max(target_times)) - start
    duration = max(1, span / _MAX_STEPS)
    step_count = max(1, ceil(span / duration - 1e-3)) - is_gap  # a gap's last step ends at a known position
    knot_times = [start + duration * step for step in range(step_count + 1)] + context_times[
        next_index : next_index + 1
    ]

    # Each keyframe is a time, and the positions at that time as [S*L,2].
    keyframes = [(time, positions_LT2[:, index].repeat(len(seeds), 1)) for index, time in enumerate(context_times)]
    history, upcoming = [keyframes[0]] * 2 + keyframes[:next_index], keyframes[next_index : next_index + 2]
    # NumPy's first values do not depend on how many are drawn, so a trajectory does not depend on the last target.
    noise_shape = step_count, len(positions_LT2), 2, 2
    noise = np.concatenate([np.random.default_rng(seed).standard_normal(noise_shape, np.float32) for seed in seeds], 1)
    ones_N1 = positions_LT2.new_ones(len(seeds) * len(positions_LT2), 1)
    for time, noise_N22 in zip(knot_times[1:], torch.from_numpy(noise).to(ones_N1), strict=False):
        known = history[-3:] + upcoming
        times, positions = zip(*known, *known[-1:] * (5 - len(known)), strict=True)
        times_N5 = ones_N1 * ones_N1.new_tensor(times)
        transition = Transition(torch.stack(positions, 1), times_N5, ones_N1 * duration, ones_N1 * is_reversed)
        velocity_N2 = prior.sample_velocity(transition, frame_size, noise_N22, temperature)
        history.append((time, positions[2] + duration * velocity_N2))

    knots_NK2 = torch.stack([position for _, position in history[-step_count - 1 :] + upcoming[:1]], 1)
    weights_UK = np.stack([np.interp(target_times, knot_times, basis) for basis in np.eye(len(knot_times))], 1)
    return (knots_NK2[:, None] * knots_NK2.new_tensor(weights_UK)[..., None]).sum(2).unflatten(0, (len(seeds), -1))


def sample_training_transitions(positions_BLT2: Tensor, times_BT: Tensor, seeds_B: Tensor) -> tuple[Transition, Tensor]:
    """Every step of each trajectory, conditioned on random other positions, and the true velocities `[N,2]`."""
    clip_count, sprite_count, frame_count = positions_BLT2.shape[:3]
    uniform_BLRT5 = draw_uniform(seeds_B, (sprite_count, _TRANSITIONS_PER_STEP, frame_count - 1, 5))
    task, gap_fraction, *spacing_values = uniform_BLRT5.unbind(-1)
    # 85% of the conditioning positions are adjacent frames. The others are up to 8 frames apart, or missing.
    spacings = [torch.where(value < 0.85, 1, ((value - 0.85) * 60).long()) for value in spacing_values]
    current = torch.arange(frame_count - 1, device=positions_BLT2.device).expand_as(task)
    is_gap, is_reversed = (task < 0.75) & (current + 2 < frame_count), task > 0.9
    destination = torch.where(is_gap, current + 2 + (gap_fraction * (frame_count - current - 2)).long(), current)
    last, following = current - spacings[0], destination + spacings[2] * is_gap
    indices = [last - spacings[1] * (spacings[0] > 0), last, current, destination, following, current + 1]
    index_BLRT6 = torch.stack(indices, -1).clamp(0, frame_count - 1)
    index_BLN = torch.where(is_reversed[..., None], frame_count - 1 - index_BLRT6, index_BLRT6).flatten(2)
    positions_N62 = positions_BLT2.gather(2, index_BLN[..., None].expand(-1, -1, -1, 2)).view(-1, 6, 2)
    is_reversed_N1 = is_reversed.reshape(-1, 1).float()
    times_N6 = times_BT.gather(1, index_BLN.view(clip_count, -1)).view(-1, 6) * (1 - 2 * is_reversed_N1)
    duration_N1 = (times_N6[:, 5:] - times_N6[:, 2:3]).clamp(min=1e-3)
    velocity_N2 = (positions_N62[:, 5] - positions_N62[:, 2]) / duration_N1
    return Transition(positions_N62[:, :5], times_N6[:, :5], duration_N1, is_reversed_N1), velocity_N2
