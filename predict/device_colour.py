"""Conversion between 8-bit YUV 4:2:0 and RGB in torch, so that a GPU receives and returns a codec's own bytes.

A packed frame is `[H*3/2,W]`, as in PyAV: the luma plane, and then both chroma planes.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..media.colour import BT601, BT709, FULL_RANGE, Colour

# The weights of red and blue in luma, by ITU-T H.273's matrix number. 5 is PAL's BT.601, and 9 is BT.2020-NCL.
LUMA_WEIGHTS = {BT709: (0.2126, 0.0722), 5: (0.299, 0.114), BT601: (0.299, 0.114), 9: (0.2627, 0.0593)}


def _get_levels(colour: Colour) -> tuple[int, int, int]:
    """The black level, and the spans of luma and of chroma."""
    return (0, 255, 255) if colour.range == FULL_RANGE else (16, 219, 224)


def quantize_to_bytes(levels: Tensor) -> Tensor:
    return levels.round().clamp(0, 255).to(torch.uint8)


def convert_yuv_to_rgb(packed_NHW: Tensor, colour: Colour) -> Tensor:
    """`[N,3,H,W]` in uint8."""
    (red_weight, blue_weight), (black, luma_span, chroma_span) = LUMA_WEIGHTS[colour.matrix], _get_levels(colour)
    height, width = packed_NHW.shape[1] * 2 // 3, packed_NHW.shape[2]
    luma = (packed_NHW[:, :height].float() - black) / luma_span
    chroma_N2HW = (packed_NHW[:, height:].reshape(-1, 2, height // 2, width // 2).float() - 128) / chroma_span
    blue_difference, red_difference = F.interpolate(chroma_N2HW, (height, width), mode="bicubic").unbind(1)
    red, blue = luma + 2 * (1 - red_weight) * red_difference, luma + 2 * (1 - blue_weight) * blue_difference
    green = (luma - red_weight * red - blue_weight * blue) / (1 - red_weight - blue_weight)
    return quantize_to_bytes(255 * torch.stack([red, green, blue], 1))


def convert_rgb_to_yuv(pixels_N3HW: Tensor, colour: Colour) -> Tensor:
    """Packed frames, from uint8."""
    (red_weight, blue_weight), (black, luma_span, chroma_span) = LUMA_WEIGHTS[colour.matrix], _get_levels(colour)
    red, green, blue = (pixels_N3HW / 255).unbind(1)
    luma = red_weight * red + (1 - red_weight - blue_weight) * green + blue_weight * blue
    chroma_N2HW = torch.stack([(blue - luma) / (2 - 2 * blue_weight), (red - luma) / (2 - 2 * red_weight)], 1)
    chroma_NHW = F.avg_pool2d(chroma_N2HW, 2).reshape(len(luma), -1, luma.shape[2])
    return quantize_to_bytes(torch.cat([black + luma_span * luma, 128 + chroma_span * chroma_NHW], 1))
