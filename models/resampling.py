"""Resizing and padding of images and flow fields. Rows and columns are the last two axes."""

from collections.abc import Sequence

import cv2
import torch
import torch.nn.functional as F
from torch import Tensor

from .layers import disable_autocast

_MIN_OPENCV_PIXELS = 3000  # below this, one OpenCV call for each channel is slower than torch


def downsample(x: Tensor) -> Tensor:
    """2x2 average pooling."""
    x = x[..., ::2, :] + x[..., 1::2, :]
    return (x[..., ::2] + x[..., 1::2]) / 4


def upsample(x: Tensor) -> Tensor:
    """Bilinear, by a factor of 2."""
    return F.interpolate(x.flatten(1, -3), scale_factor=2, mode="bilinear").unflatten(1, x.shape[1:-2])


def build_pyramid(x: Tensor, level_count: int) -> list[Tensor]:
    """The finest level is first."""
    return [x] if level_count == 1 else [x, *build_pyramid(downsample(x), level_count - 1)]


def unshuffle_pixels(x_NDHW: Tensor, factor: int) -> Tensor:
    """Equal to `F.pixel_unshuffle`, and faster on a CPU."""
    phases = [x_NDHW[..., row::factor, column::factor] for row in range(factor) for column in range(factor)]
    return torch.stack(phases, 2).flatten(1, 2)


def resize_bilinear(x: Tensor, size: Sequence[int]) -> Tensor:
    """In CPU inference it uses OpenCV, which gives the same result several times faster."""
    if tuple(x.shape[-2:]) == tuple(size):
        return x
    is_inference = not (x.requires_grad or torch.compiler.is_compiling())
    if is_inference and x.is_cpu and x.dtype == torch.float32 and x.shape[-2:].numel() >= _MIN_OPENCV_PIXELS:
        output_NHW = x.new_empty(x.shape[:-2].numel(), *size)
        for input_HW, output_HW in zip(x.flatten(0, -3).numpy(), output_NHW.numpy(), strict=True):
            cv2.resize(input_HW, (size[1], size[0]), output_HW)
        return output_NHW.unflatten(0, x.shape[:-2])
    return F.interpolate(x.flatten(1, -3), tuple(size), mode="bilinear").unflatten(1, x.shape[1:-2])


def resize_area(x: Tensor, size: tuple[int, ...]) -> Tensor:
    """OpenCV's `INTER_AREA`, as two matrix products. torch's `area` mode differs for a fractional factor."""
    if tuple(x.shape[-2:]) == size:
        return x

    def compute_overlaps(output_side: int, input_side: int) -> Tensor:
        factor = input_side / output_side
        starts_O1 = torch.arange(output_side, device=x.device)[:, None] * factor
        pixels_I = torch.arange(input_side, device=x.device)
        return ((starts_O1 + factor - pixels_I).clamp(0, 1) - (starts_O1 - pixels_I).clamp(0, 1)) / factor

    with disable_autocast(x):
        return compute_overlaps(size[0], x.shape[-2]) @ (x @ compute_overlaps(size[1], x.shape[-1]).T)


def pad_to_size(x_NDHW: Tensor, size: Sequence[int]) -> Tensor:
    """Replicate padding at the bottom and on the right."""
    return F.pad(x_NDHW, (0, size[1] - x_NDHW.shape[3], 0, size[0] - x_NDHW.shape[2]), "replicate").contiguous()
