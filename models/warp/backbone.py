"""The convolutional network inside each flow update block and each refiner."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..layers import to_autocast_dtype

TIME_EMBEDDING_WIDTH = 64


def align_channels(channel_count: int) -> int:
    """Round up to a multiple of 8, which tensor cores require."""
    return channel_count + -channel_count % 8


def project_inputs(layer: nn.Conv2d, inputs: Sequence[Tensor]) -> Tensor:
    """Apply a 1x1 convolution to the concatenated, zero-padded inputs. The result is in channels-last layout."""
    parts = [to_autocast_dtype(x.flatten(1, -3)) for x in inputs]
    parts.append(parts[0].new_zeros(len(parts[0]), -sum(part.shape[1] for part in parts) % 8, *parts[0].shape[2:]))
    x_NDHW = torch.cat(parts, 1)
    if not x_NDHW.is_cpu:
        return layer(x_NDHW.contiguous(memory_format=torch.channels_last))
    # On a CPU a layout conversion costs more than the matrix product, which transposes at no cost.
    weight_NDD = to_autocast_dtype(layer.weight).flatten(1).T.expand(len(x_NDHW), -1, -1)
    y_NPD = torch.bmm(x_NDHW.flatten(2).mT, weight_NDD).add_(to_autocast_dtype(layer.get_parameter("bias")))
    return y_NPD.unflatten(1, x_NDHW.shape[2:]).permute(0, 3, 1, 2)


def project_outputs(layer: nn.Conv2d, x_NDHW: Tensor, output_count: int) -> Tensor:
    """The first `output_count` channels of a 1x1 convolution, in float32 and channels-first layout."""
    if not x_NDHW.is_cpu:
        return layer(x_NDHW)[:, :output_count].to(torch.float32, memory_format=torch.contiguous_format)
    weight_NDD = to_autocast_dtype(layer.weight[:output_count]).flatten(1).expand(len(x_NDHW), -1, -1)
    y_NDP = torch.bmm(weight_NDD, x_NDHW.flatten(2)).float().add_(layer.get_parameter("bias")[:output_count, None])
    return y_NDP.unflatten(2, x_NDHW.shape[2:])


class ResidualBlock(nn.Module):
    def __init__(self, width: int, dilation: int = 1) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1, bias=False)

    def forward(self, x_NDHW: Tensor) -> Tensor:
        return self.conv2(F.leaky_relu_(self.conv1(x_NDHW), 0.1)).add_(x_NDHW)


class Backbone(nn.Module):
    """Residual blocks with a zero-initialised head. It may be conditioned on a hidden state, and on time (FiLM)."""

    def __init__(
        self,
        input_count: int,
        hidden_width: int,
        width: int,
        dilations: Sequence[int],
        output_count: int,
        uses_time: bool = False,
    ) -> None:
        super().__init__()
        self.input_count, self.output_count = input_count, output_count
        self.input_projection = nn.Conv2d(align_channels(input_count), width, 1)
        self.hidden_projection = nn.Conv2d(hidden_width, width, 1, bias=False) if hidden_width else None
        self.modulation = nn.Linear(TIME_EMBEDDING_WIDTH, 2 * width) if uses_time else None
        self.layers = nn.Sequential(*(ResidualBlock(width, dilation) for dilation in dilations))
        self.head = nn.Conv2d(width, align_channels(output_count), 1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(
        self, inputs: Sequence[Tensor], hidden_NDHW: Tensor | None, time_embedding_ND: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Returns the outputs, and the hidden state for the next block."""
        x_NDHW = project_inputs(self.input_projection, inputs)
        if self.hidden_projection:
            x_NDHW = x_NDHW + F.interpolate(self.hidden_projection(hidden_NDHW), x_NDHW.shape[2:]).to(x_NDHW.dtype)
        if self.modulation:
            scale, shift = self.modulation(time_embedding_ND)[:, :, None, None].chunk(2, 1)
            x_NDHW = torch.addcmul(shift, x_NDHW, 1 + scale)
        x_NDHW = self.layers(F.leaky_relu_(x_NDHW, 0.1))
        return project_outputs(self.head, x_NDHW, self.output_count), x_NDHW
