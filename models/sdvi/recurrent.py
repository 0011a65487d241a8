"""The ConvLSTMs. Features are `[B,T,H,W,D]`. A state has T = 1, or one entry per step."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from ..layers import Gaussian, apply_per_frame
from .frames import FrameEncoder
from .settings import SdviSettings


class LstmState(NamedTuple):
    hidden: Tensor
    cell: Tensor

    def get_last_step(self) -> LstmState:
        return LstmState(self.hidden[:, -1:], self.cell[:, -1:])


class ConvLstm(nn.Module):
    def __init__(self, in_channels: int, width: int) -> None:
        super().__init__()
        # Separate convolutions, so that the inputs of all steps are convolved in one call.
        self.from_input = nn.Conv2d(in_channels, 4 * width, 3, padding=1, bias=False)
        self.from_hidden = nn.Conv2d(width, 4 * width, 3, padding=1, bias=False)
        self.norm = nn.GroupNorm(4, 4 * width)  # a layer norm for each gate

    def forward(self, x_BTHWD: Tensor, state: LstmState | None = None) -> LstmState:
        """The state after each step."""
        states: list[LstmState] = []
        for gates_B1HWD in apply_per_frame(self.from_input, x_BTHWD).split(1, 1):
            state = self._update_state(gates_B1HWD, state)
            states.append(state)
        return LstmState(*(torch.cat(parts, 1) for parts in zip(*states, strict=True)))

    def compute_lookahead(self, x_BTHWD: Tensor, states: LstmState) -> Tensor:
        """The output of one further step from each of `states`. The resulting states are discarded."""
        return self._update_state(apply_per_frame(self.from_input, x_BTHWD), states).hidden

    def _update_state(self, gates_BTHWD: Tensor, state: LstmState | None) -> LstmState:
        if state is None:
            state = LstmState(*[torch.zeros_like(gates_BTHWD.chunk(4, -1)[0])] * 2)
        gates_BTHWD = apply_per_frame(
            self.norm, (gates_BTHWD + apply_per_frame(self.from_hidden, state.hidden)).float()
        )
        input_gate, forget_gate, output_gate, candidate = gates_BTHWD.chunk(4, -1)
        cell = (forget_gate + 1).sigmoid() * state.cell + input_gate.sigmoid() * candidate.tanh()
        return LstmState(output_gate.sigmoid() * cell.tanh(), cell)


class Bidirectional(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.forwards, self.backwards = ConvLstm(width, width), ConvLstm(width, width)
        self.join = nn.Conv2d(2 * width, width, 3, padding=1)

    def forward(self, x_BTHWD: Tensor, cells: Sequence[Tensor]) -> Tensor:
        start, end = (LstmState(torch.zeros_like(cell), cell) for cell in cells)
        directions = [self.forwards(x_BTHWD, start).hidden, self.backwards(x_BTHWD.flip(1), end).hidden.flip(1)]
        return x_BTHWD + apply_per_frame(self.join, torch.cat(directions, -1))


class Reference(nn.Module):
    """The paper's Reference module: a reference vector for each missing frame, from the context frames only."""

    def __init__(self, settings: SdviSettings, channels: int) -> None:
        super().__init__()
        self.gap, width = settings.gap, settings.feature_width
        self.extractor = FrameEncoder(channels * 2 * (settings.extension + 1), settings.widths, 2 * width)
        self.layers = nn.ModuleList(Bidirectional(width) for _ in range(settings.reference_layers))

    def forward(self, references_BTHWC: Tensor, ends_B2HWD: Tensor) -> Tensor:
        cells = self.extractor(rearrange(references_BTHWC, "b t h w c -> b 1 h w (t c)"))[0].chunk(2, -1)
        start_B1HWD, end_B1HWD = ends_B2HWD.split(1, 1)
        x_BTHWD = torch.cat([F.pad(start_B1HWD, (0, 0, 0, 0, 0, 0, 0, self.gap)), end_B1HWD], 1)
        for layer in self.layers:
            x_BTHWD = layer(x_BTHWD, cells)
        return x_BTHWD[:, 1:-1]


class LatentModule(nn.Module):
    """A ConvLSTM with linear heads for the mean and log-variance of a Gaussian."""

    def __init__(self, settings: SdviSettings) -> None:
        super().__init__()
        self.spatial = settings.spatial_sampling
        self.lstm = ConvLstm(settings.feature_width, settings.feature_width)
        self.heads = nn.Linear(settings.feature_width, 2 * settings.latent_width)

    def compute_distribution(self, hidden_BTHWD: Tensor) -> Gaussian:
        hidden_BTHWD = hidden_BTHWD if self.spatial else hidden_BTHWD.mean((2, 3), keepdim=True)
        return Gaussian(*self.heads(hidden_BTHWD).float().chunk(2, -1))


class Inference(LatentModule):
    def forward(
        self, previous_BTHWD: Tensor, reference_BTHWD: Tensor, state: LstmState | None = None
    ) -> tuple[Gaussian, LstmState]:
        """The step on each reference vector is rolled back: only frame features update the returned state."""
        states = self.lstm(previous_BTHWD, state)
        return self.compute_distribution(self.lstm.compute_lookahead(reference_BTHWD, states)), states.get_last_step()


class Posterior(LatentModule):
    def forward(self, true_BTHWD: Tensor) -> Gaussian:
        """From the features of the start frame and the gap's frames, a distribution for each frame of the gap."""
        return self.compute_distribution(self.lstm(true_BTHWD).hidden[:, 1:])


class Dynamics(nn.Module):
    def __init__(self, settings: SdviSettings) -> None:
        super().__init__()
        self.lstm = ConvLstm(settings.feature_width + settings.latent_width, settings.feature_width)

    def forward(self, previous_BTHWD: Tensor, z_BTHWD: Tensor, state: LstmState | None = None) -> LstmState:
        return self.lstm(torch.cat([previous_BTHWD, z_BTHWD.expand(*previous_BTHWD.shape[:-1], -1)], -1), state)
