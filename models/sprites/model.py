"""SpritesModel: decompose the context, sample the sprites' trajectories, and render them."""

from collections.abc import Iterator, Sequence
from itertools import chain

import torch
from torch import Tensor

from ..network import Batch, Network
from ..spec import ClipSpec
from .decomposition import decompose_frames
from .settings import SpritesSettings
from .trajectories import sample_training_transitions, sample_trajectories
from .trajectory_prior import TrajectoryPrior

_INACCURATE_WEIGHT = 0.1  # of the loss of a clip whose decomposition is not accurate


class SpritesModel(Network):
    supports_cuda_graphs = True
    settings: SpritesSettings

    def __init__(self, settings: SpritesSettings, clip: ClipSpec) -> None:
        super().__init__(settings, clip)
        self.trajectory_prior = TrajectoryPrior(settings.prior_width, settings.prior_depth)

    @property
    def stochastic(self) -> bool:
        return True

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """The trajectory labels come from decomposing the context and the targets together."""
        times_BT, order_BT = torch.cat([batch.context_times_BT, batch.target_times_BT], 1).sort(stable=True)
        clip_B1 = torch.arange(len(order_BT), device=order_BT.device)[:, None]
        frames_BTCHW = torch.cat([batch.context_BTHWC, batch.target_BTHWC], 1)[clip_B1, order_BT].movedim(-1, 2)
        _, positions_BLT2, is_accurate_B = decompose_frames(frames_BTCHW, self.settings.sprite_count)
        transitions, velocity_N2 = sample_training_transitions(positions_BLT2, times_BT, batch.seeds_B)
        nll_N = self.trajectory_prior.compute_nll(transitions, frames_BTCHW.shape[3:], velocity_N2)
        loss = (nll_N.view(len(times_BT), -1).mean(1) * torch.where(is_accurate_B, 1, _INACCURATE_WEIGHT)).mean()
        return {"loss": loss, "decomposed_fraction": is_accurate_B.float().mean()}

    def sample(
        self,
        context: Sequence[Tensor],
        context_times_T: Tensor,
        target_times_T: Tensor,
        seed_groups: Sequence[Sequence[int]],
        temperature: float,
    ) -> Iterator[Tensor]:
        frames_1TCHW = torch.stack([*context]).movedim(-1, 1)[None]
        decomposition = decompose_frames(frames_1TCHW, self.settings.sprite_count)
        positions_SLU2 = sample_trajectories(
            self.trajectory_prior,
            decomposition.positions_BLT2[0],
            context_times_T.tolist(),
            target_times_T.tolist(),
            frames_1TCHW.shape[3:],
            [*chain(*seed_groups)],
            temperature,
        )
        for group_SLU2 in positions_SLU2.split([*map(len, seed_groups)]):
            yield decomposition.render_frames(group_SLU2).movedim(2, -1)
