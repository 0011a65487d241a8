"""Dropout that is fast on a CPU."""

from functools import cache

import torch
from torch import Tensor, nn


@cache
def _get_mask_buffer(size: int, rate: float, dtype: torch.dtype) -> Tensor:
    return (torch.rand(size, generator=torch.Generator().manual_seed(size)) >= rate).to(dtype) / (1 - rate)


class Dropout(nn.Dropout):
    """Each CPU mask is a slice of one cached buffer at a random offset. Drawing new masks takes 10% of a step."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or self.p == 0 or not input.is_cpu or torch.compiler.is_compiling():
            return super().forward(input)
        offset_limit = max(2 ** input.numel().bit_length(), 2**20)
        offset = int(torch.randint(offset_limit, ()))
        return input * _get_mask_buffer(2 * offset_limit, self.p, input.dtype)[offset : offset + input.numel()].view(
            input.shape
        )
