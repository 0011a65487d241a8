"""A stack of ConvLSTM cells that predicts each next frame from the one before."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...core.frames import FrameShape
from ..custom.adapter import TrainingBatch
from ..custom.rollout_network import RolloutModel, get_step_indices, select_steps
from ..spec import ClipSpec
from .settings import ConvLstmSettings

type State = tuple[Tensor, Tensor]  # the hidden state and the cell state


class Cell(nn.Module):
    def __init__(self, input_width: int, width: int, kernel_size: int) -> None:
        super().__init__()
        self.width = width
        self.gates = nn.Conv2d(input_width + width, 4 * width, kernel_size, padding=kernel_size // 2, bias=False)

    def forward(self, x_BDHW: Tensor, state: State | None) -> State:
        hidden, cell = state or [x_BDHW.new_zeros(len(x_BDHW), self.width, *x_BDHW.shape[2:])] * 2
        inputs_BDHW = torch.cat([x_BDHW, hidden], 1).contiguous(memory_format=torch.channels_last)
        input_gate, forget_gate, candidate, output_gate = self.gates(inputs_BDHW).float().chunk(4, 1)
        cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
        return output_gate.sigmoid() * cell.tanh(), cell


class ConvLstm(nn.Module):
    def __init__(self, frame: FrameShape, settings: ConvLstmSettings) -> None:
        super().__init__()
        self.settings, patch_width = settings, frame.channels * settings.patch_size**2
        self.cells = nn.ModuleList(
            Cell(*widths, settings.kernel_size) for widths in pairwise([patch_width, *settings.widths])
        )
        self.readout = nn.Conv2d(settings.widths[-1], patch_width, 1, bias=False)

    def predict_next_frames(self, frames_BTCHW: Tensor, step_count: int, is_fed_BT: Tensor | None = None) -> Tensor:
        """The prediction after each of `step_count` steps.

        A step reads its frame if there is one and `is_fed_BT` allows it, and otherwise the previous prediction.
        """
        patches_BTDHW, outputs = F.pixel_unshuffle(frames_BTCHW, self.settings.patch_size), []
        states: list[State | None] = [None] * len(self.cells)
        for step in range(step_count):
            x_BDHW = patches_BTDHW[:, step] if step < patches_BTDHW.shape[1] else outputs[-1]
            if is_fed_BT is not None and outputs:
                x_BDHW = x_BDHW.where(is_fed_BT[:, step, None, None, None], outputs[-1])
            for index, cell in enumerate(self.cells):
                states[index] = state = cell(x_BDHW, states[index])
                x_BDHW = state[0]
            outputs.append(self.readout(x_BDHW).float())
        return F.pixel_shuffle(torch.stack(outputs, 1), self.settings.patch_size)

    def forward(self, context_BTCHW: Tensor, times_BT: Tensor, target_times_BU: Tensor) -> Tensor:
        indices_BU = get_step_indices(times_BT, target_times_BU) + context_BTCHW.shape[1] - 1
        return select_steps(self.predict_next_frames(context_BTCHW, int(indices_BU.max()) + 1), indices_BU)

    def compute_loss(self, batch: TrainingBatch) -> Tensor:
        """The mean squared error of every next frame, those of the context included."""
        frames_BTCHW, context_count = torch.cat([batch.context, batch.target], 1), batch.context.shape[1]
        fed_probability = 1 - (batch.progress + 1e-9) / max(self.settings.teacher_forcing, 1e-9)
        is_fed_BT = torch.rand(frames_BTCHW.shape[:2], device=frames_BTCHW.device) < fed_probability
        is_fed_BT[:, :context_count] = True
        errors_BTCHW = (
            self.predict_next_frames(frames_BTCHW, frames_BTCHW.shape[1] - 1, is_fed_BT) - frames_BTCHW[:, 1:]
        )
        if batch.known is not None:
            errors_BTCHW = errors_BTCHW * F.pad(batch.known, (0,) * 6 + (context_count - 1, 0), value=True)
        return errors_BTCHW.square().mean()


class ConvLstmModel(RolloutModel):
    def __init__(self, settings: ConvLstmSettings, clip: ClipSpec) -> None:
        super().__init__(settings, clip, ConvLstm(clip.frame, settings))
