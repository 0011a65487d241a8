"""Warp1Model: estimate the target's flows coarse to fine, add a random flow, and synthesise."""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ...network import Batch, Network, draw_seeded_noise
from ...resampling import pad_to_size
from ...spec import ClipSpec
from ..settings import Warp1Settings
from .motion import MotionEstimator
from .sources import select_sources
from .synthesis import SynthesisNetwork

_PIXELS_PER_PASS = 2**20
_LATENT_SIDE = 3  # cells of the random flow along the frame's shorter side
_MIN_SIDE, _MIN_LEVELS, _MAX_LEVELS = 8, 3, 7  # of the image pyramid


class Warp1Model(Network):
    def __init__(self, settings: Warp1Settings, clip: ClipSpec) -> None:
        super().__init__(settings, clip)
        self.motion = MotionEstimator(settings)
        self.synthesis = SynthesisNetwork(settings, clip.frame.channels)

    @property
    def stochastic(self) -> bool:
        return self.stage == "stochastic"

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        raise NotImplementedError("A legacy model supports only inference.")

    def get_max_targets(self, pixel_count: int) -> int:
        return max(1, _PIXELS_PER_PASS // pixel_count)

    def sample(
        self,
        context: Sequence[Tensor],
        context_times_T: Tensor,
        target_times_T: Tensor,
        seed_groups: Sequence[Sequence[int]],
        temperature: float,
    ) -> Iterator[Tensor]:
        context_TCHW = torch.stack([*context]).movedim(-1, 1)
        height, width = context_TCHW.shape[2:]
        level_count = min(max((min(height, width) // _MIN_SIDE).bit_length(), _MIN_LEVELS), _MAX_LEVELS)
        context_TCHW = pad_to_size(context_TCHW, [side + -side % 2**level_count for side in (height, width)])
        sources = select_sources(context_TCHW[None], context_times_T[None], target_times_T[None])
        estimate = self.motion(sources, level_count)
        for seeds in seed_groups:
            latents = (self._sample_latent(estimate.hidden_NDHW, seed, temperature) for seed in seeds)
            samples_SUCHW = torch.stack([self.synthesis(estimate, latent) for latent in latents])
            yield samples_SUCHW[..., :height, :width].movedim(2, -1)

    def _sample_latent(self, like_NDHW: Tensor, seed: int, temperature: float) -> Tensor | None:
        """`[N,2,H,W]`: a smooth random flow that all targets share."""
        if not (self.stochastic and temperature):
            return None
        target_count, _, *size = like_NDHW.shape
        grid = [round(_LATENT_SIDE * side / min(size)) for side in size]
        latent_12HW = F.interpolate(draw_seeded_noise([seed], (2, *grid), like_NDHW.device), size, mode="bilinear")
        return temperature * latent_12HW.repeat_interleave(target_count, 0)
