"""A flow-matching model (Lipman et al., 2023) as a custom network. `flow-matching.yaml` is its recipe."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PATCH_SIDE = 4


class ResidualBlock(nn.Module):
    """Its normalised input is scaled and shifted by an embedding of the flow's time."""

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.modulation = nn.Linear(width, 2 * width)
        self.layers = nn.Sequential(
            *(nn.SiLU(), nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation)),
            *(nn.SiLU(), nn.Conv2d(width, width, 3, padding=1)),
        )

    def forward(self, x_BDHW: Tensor, embedding_BD: Tensor) -> Tensor:
        scale, shift = self.modulation(embedding_BD)[..., None, None].chunk(2, 1)
        return x_BDHW + self.layers(F.group_norm(x_BDHW, 1) * (1 + scale) + shift)


class FlowMatching(nn.Module):
    """Moves noise to the next `length` frames along straight lines, given the last `length` frames."""

    def __init__(self, frame: tuple[int, int, int], length: int = 10, width: int = 64, steps: int = 8) -> None:
        super().__init__()
        self.length, self.steps, patch_width = length, steps, length * frame[2] * PATCH_SIDE**2
        self.embed_time = nn.Sequential(nn.Linear(1, width), nn.SiLU(), nn.Linear(width, width))
        self.stem = nn.Conv2d(2 * length * frame[2], width, PATCH_SIDE, PATCH_SIDE)
        self.blocks = nn.ModuleList(ResidualBlock(width, dilation) for dilation in (1, 2, 4, 1))
        self.head = nn.Sequential(nn.Conv2d(width, patch_width, 1), nn.PixelShuffle(PATCH_SIDE))

    def denoise(self, noisy_BUCHW: Tensor, flow_time_B: Tensor, context_BTCHW: Tensor) -> Tensor:
        """The estimate of the clean frames. A narrow network learns those more easily than the velocity."""
        x_BDHW = self.stem(torch.cat([noisy_BUCHW, context_BTCHW[:, -self.length :]], 1).flatten(1, 2))
        for block in self.blocks:
            x_BDHW = block(x_BDHW, self.embed_time(flow_time_B[:, None]))
        return self.head(x_BDHW).view_as(noisy_BUCHW)

    def compute_loss(self, batch: Any) -> Tensor:
        flow_time_B = torch.rand_like(batch.times[:, 0])
        noisy_BUCHW = torch.lerp(torch.randn_like(batch.target), batch.target, flow_time_B.view(-1, 1, 1, 1, 1))
        return F.mse_loss(self.denoise(noisy_BUCHW, flow_time_B, batch.context), batch.target)

    def sample(self, context: Tensor, times: Tensor, target_times: Tensor, generator: torch.Generator) -> Tensor:
        shape = len(context), self.length, *context.shape[2:]
        x_BUCHW = torch.randn(shape, generator=generator, device=context.device)
        for step in range(self.steps):  # Euler's method
            clean_BUCHW = self.denoise(x_BUCHW, torch.full_like(times[:, 0], step / self.steps), context)
            x_BUCHW = x_BUCHW + (clean_BUCHW - x_BUCHW) / (self.steps - step)
        return x_BUCHW[:, (target_times[0] - times[0, -1]).round().long() - 1]
