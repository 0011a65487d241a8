"""Lucas-Kanade optical flow, without parameters. Learning to gate it is much faster than learning to match pixels."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..filters import blur_binomial
from ..resampling import downsample, resize_bilinear, upsample
from .warping import backward_warp

MIN_TEXTURE = 3e-5  # the squared image gradient below which an area does not constrain the flow


class LucasKanadeStep(NamedTuple):
    """For P pairs of images, at half their resolution."""

    flow_NP2HW: Tensor  # from the first image to the second, in their pixels
    texture_NPHW: Tensor  # the trace of the structure tensor
    residual_NPHW: Tensor  # the squared brightness error

    def resize(self, size: Sequence[int]) -> LucasKanadeStep:
        return LucasKanadeStep(*(resize_bilinear(part, size) for part in self))

    def to_features(self) -> list[Tensor]:
        return [F.softsign(2 * self.flow_NP2HW), (torch.cat(self[1:], 1) / MIN_TEXTURE + 1).log() / 4]


def solve_lucas_kanade(
    first_NPHW: Tensor, second_NPHW: Tensor, radius: int = 1, initial_NP2HW: Tensor | None = None
) -> LucasKanadeStep:
    """One damped iteration. With an initial flow it solves for the total flow, not for an increment."""
    fine_NP2HW = None if initial_NP2HW is None else upsample(initial_NP2HW)
    if fine_NP2HW is not None:
        second_NPHW = backward_warp(second_NPHW[:, :, None], fine_NP2HW)[:, :, 0]
    total, difference = F.pad(first_NPHW + second_NPHW, (1, 1, 1, 1), "replicate"), first_NPHW - second_NPHW
    dx = (total[..., 1:-1, 2:] - total[..., 1:-1, :-2]).div_(4)
    dy = (total[..., 2:, 1:-1] - total[..., :-2, 1:-1]).div_(4)
    dt = difference if fine_NP2HW is None else difference + dx * fine_NP2HW[:, :, 0] + dy * fine_NP2HW[:, :, 1]
    # The windowed normal equations.
    products = [(dx, dx), (dx, dy), (dy, dy), (dx, dt), (dy, dt), (difference, difference)]
    xx, xy, yy, xt, yt, tt = blur_binomial(torch.stack([downsample(a * b) for a, b in products]), radius)
    texture = xx + yy
    damping = MIN_TEXTURE + 0.02 * (texture + tt)
    xx, yy = xx + damping, yy + damping
    if initial_NP2HW is not None:
        xt, yt = xt + damping * initial_NP2HW[:, :, 0], yt + damping * initial_NP2HW[:, :, 1]
    flow_NP2HW = torch.stack([yy * xt - xy * yt, xx * yt - xy * xt], 2) / (xx * yy - xy * xy)[:, :, None]
    return LucasKanadeStep(flow_NP2HW, texture, tt)
