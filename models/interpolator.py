"""A network behind the interface of an exported graph."""

import torch
from torch import Tensor, nn

from .network import INTERPOLATION_CONTEXT, Network


class Interpolator(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, frames_TCHW: Tensor, target_time: Tensor) -> Tensor:
        """`[C,H,W]` from four evenly spaced frames. `target_time` is 0 at the second frame and 1 at the third."""
        times_1T = torch.arange(INTERPOLATION_CONTEXT, device=target_time.device)[None] - 1.0
        return self.network.interpolate(frames_TCHW[None], times_1T, target_time.view(1, 1))[0].clamp(0, 1)
