"""The convolutional network inside each refiner and the synthesis network."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .sources import SOURCE_COUNT


class Backbone(nn.Module):
    """Residual blocks, conditioned on the sources' time offsets (FiLM) and on the coarser level's hidden state."""

    def __init__(self, input_count: int, hidden_width: int, width: int, depth: int, output_count: int) -> None:
        super().__init__()
        self.input_projection = nn.Conv2d(input_count, width, 1)
        self.hidden_projection = nn.Conv2d(hidden_width, width, 1, bias=False)
        self.modulation = nn.Sequential(nn.Linear(SOURCE_COUNT, 32), nn.SiLU(), nn.Linear(32, 2 * width))
        self.layers = nn.ModuleList(
            nn.Sequential(nn.Conv2d(width, width, 3, padding=1), nn.ReLU(True), nn.Conv2d(width, width, 3, padding=1))
            for _ in range(depth)
        )
        self.head = nn.Conv2d(width, output_count, 1)

    def forward(self, x_NDHW: Tensor, hidden_NDHW: Tensor, offsets_NK: Tensor) -> tuple[Tensor, Tensor]:
        x_NDHW = self.input_projection(x_NDHW.contiguous(memory_format=torch.channels_last))
        projected = self.hidden_projection(hidden_NDHW)
        x_NDHW = x_NDHW + (projected if projected.shape == x_NDHW.shape else F.interpolate(projected, scale_factor=2))
        scale, shift = self.modulation(2 * offsets_NK)[:, :, None, None].chunk(2, 1)
        x_NDHW = torch.addcmul(shift, x_NDHW, 1 + scale).relu()
        for layer in self.layers:
            x_NDHW = x_NDHW + layer(x_NDHW)
        return self.head(x_NDHW).float().contiguous(), x_NDHW
