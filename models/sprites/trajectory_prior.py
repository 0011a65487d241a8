"""A mixture density network for a sprite's next velocity, given its last three and its next two known positions."""

from collections.abc import Sequence
from math import asinh, log
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..layers import disable_autocast

_FIXED_COMPONENTS, _MAX_SPEED = 44, 24.0  # their means span this many pixels a frame in each direction
_PROPOSED_COMPONENTS = 4  # their means are computed from the known positions
_MIN_SCALE, _SCALE_RANGE = 0.02, 0.5  # of a component; the minimum is the decomposition's position error
_MIN_ODDS = 0.02  # relative to the likeliest component. Rarer components mostly model decomposition failures
_INITIAL_LOGIT = 4.0  # of the component that keeps the last velocity
_FREQUENCY_COUNT = 5  # of the positions' Fourier features
_FEATURE_COUNT = 8 * (1 + 2 * _FREQUENCY_COUNT) + 4 * 9 + 11  # of four positions, nine velocities and the times


class Transition(NamedTuple):
    """The condition of one step. A missing position repeats its neighbour, with that neighbour's time."""

    positions_N52: Tensor  # the last three, and the next two
    times_N5: Tensor
    duration_N1: Tensor
    is_reversed_N1: Tensor  # whether time is reversed, to predict the past


class CauchyMixture(NamedTuple):
    """The heavy tails make its likelihood robust to wrongly located sprites."""

    logits_NM: Tensor
    means_NM: Tensor
    scales_NM: Tensor

    def compute_nll(self, values_N: Tensor) -> Tensor:
        distances_NM = (values_N[:, None] - self.means_NM) / self.scales_NM
        return -(self.logits_NM.log_softmax(1) - self.scales_NM.log() - distances_NM.square().log1p()).logsumexp(1)

    def sample_values(self, noise_N2: Tensor, temperature: float) -> Tensor:
        """One standard normal value selects the component. The other is a Gaussian offset, without the heavy tails."""
        logits_NM = (self.logits_NM - self.logits_NM.amax(1, keepdim=True)) / max(temperature, 1e-4)
        probabilities_NM = logits_NM.where(logits_NM > log(_MIN_ODDS), -torch.inf).softmax(1)
        quantile_N1 = torch.special.ndtr(noise_N2[:, :1] * (temperature > 0)).clamp(1e-5, 1 - 1e-5)
        index_N1 = (probabilities_NM.cumsum(1)[:, :-1] < quantile_N1).sum(1, keepdim=True)
        mean_N1, scale_N1 = (part.gather(1, index_N1) for part in self[1:])
        return (mean_N1 + temperature * (scale_N1 - _MIN_SCALE) * noise_N2[:, 1:])[:, 0]


def _build_mlp(width: int) -> nn.Sequential:
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))


def _encode_velocities(x_ND: Tensor) -> Tensor:
    """Encode `x_ND` as magnitude (asinh) and soft sign (tanh) features."""
    return torch.cat([(x_ND / 4).asinh() * 2, (4 * x_ND).tanh()], 1)


class TrajectoryPrior(nn.Module):
    """It factorises as p(velocity x) p(velocity y | velocity x), in float32: bfloat16 is too coarse for positions."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.input_projection = nn.Linear(_FEATURE_COUNT, width)
        self.x_projection = nn.Linear(2 * (1 + _PROPOSED_COMPONENTS), width)
        self.blocks = nn.ModuleList(_build_mlp(width) for _ in range(depth + 1))
        self.heads = nn.ModuleList(nn.Linear(width, 3 * (_PROPOSED_COMPONENTS + _FIXED_COMPONENTS)) for _ in range(2))
        for parameter in self.heads.parameters():
            nn.init.zeros_(parameter)
        for head in self.heads:
            head.get_parameter("bias").data[0] = _INITIAL_LOGIT

    def compute_nll(self, transition: Transition, frame_size: Sequence[int], velocity_N2: Tensor) -> Tensor:
        x_N, y_N = velocity_N2.unbind(1)
        with disable_autocast(velocity_N2):
            encoding = self._encode_transition(transition, frame_size)
            return self._decode_mixture(*encoding).compute_nll(x_N) + self._decode_mixture(*encoding, x_N).compute_nll(
                y_N
            )

    def sample_velocity(
        self, transition: Transition, frame_size: Sequence[int], noise_N22: Tensor, temperature: float
    ) -> Tensor:
        with disable_autocast(noise_N22):
            encoding = self._encode_transition(transition, frame_size)
            x_N = self._decode_mixture(*encoding).sample_values(noise_N22[:, 0], temperature)
            y_N = self._decode_mixture(*encoding, x_N).sample_values(noise_N22[:, 1], temperature)
            return torch.stack([x_N, y_N], 1)

    def _encode_transition(self, transition: Transition, frame_size: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Features `[N,D]`, and the proposed components' velocities `[N,2,4]`."""
        positions_N52, times_N5, duration_N1, is_reversed_N1 = transition
        intervals_N41 = times_N5.diff()[..., None]
        is_known_N41, gap_N1 = intervals_N41 > 0, intervals_N41[:, 2]
        velocities_N42 = positions_N52.diff(dim=1) / intervals_N41.clamp(min=1e-3) * is_known_N41
        previous, last, chord, following = velocities_N42.unbind(1)
        current, destination = positions_N52[:, 2], positions_N52[:, 3]
        backtracked = destination - following * (gap_N1 - duration_N1)  # the motion after the gap, at this step's end
        joining = (backtracked - current) / duration_N1 * is_known_N41[:, 2]
        x_N4, y_N4 = torch.stack([current, current + last * duration_N1, backtracked, destination], 1).unbind(2)
        coordinates_N8 = (2 * torch.cat([x_N4 / frame_size[1], y_N4 / frame_size[0]], 1) - 1).clamp(-2, 2)
        octaves_F = 2 ** torch.arange(_FREQUENCY_COUNT, device=current.device)
        phases_N8F = coordinates_N8[..., None] * (torch.pi / 2) * octaves_F
        differences = [last - previous, following - last, (chord - last) * gap_N1, (chord - following) * gap_N1]
        features = [
            *(coordinates_N8, phases_N8F.sin(), phases_N8F.cos()),
            _encode_velocities(torch.stack([previous, last, chord, following, joining, *differences], 1)),
            *(intervals_N41.log1p(), is_known_N41, (gap_N1 / 6).clamp(max=4), duration_N1.log(), is_reversed_N1),
        ]
        x_ND = self.input_projection(torch.cat([feature.flatten(1) for feature in features], 1))
        for block in self.blocks[:-1]:
            x_ND = x_ND + block(x_ND)
        return x_ND, torch.stack([last, chord, joining, following], 2)

    def _decode_mixture(self, x_ND: Tensor, proposals_N24: Tensor, velocity_x_N: Tensor | None = None) -> CauchyMixture:
        """The distribution of velocity x or, if that is given, of velocity y."""
        axis = int(velocity_x_N is not None)
        if velocity_x_N is not None:
            condition_ND = torch.cat([velocity_x_N[:, None], velocity_x_N[:, None] - proposals_N24[:, 0]], 1)
            x_ND = x_ND + self.x_projection(_encode_velocities(condition_ND))
            x_ND = x_ND + self.blocks[-1](x_ND)
        logits_NM, offsets_NM, scales_NM = self.heads[axis](F.layer_norm(x_ND, x_ND.shape[1:])).chunk(3, 1)
        fixed_M = 2 * (torch.linspace(-1, 1, _FIXED_COMPONENTS, device=x_ND.device) * asinh(_MAX_SPEED / 2)).sinh()
        means_NM = torch.cat([proposals_N24[:, axis], fixed_M.expand(len(x_ND), -1)], 1) + offsets_NM / 8
        return CauchyMixture(logits_NM, means_NM, _MIN_SCALE + _SCALE_RANGE * (scales_NM - 2).sigmoid())
