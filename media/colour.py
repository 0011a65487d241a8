"""Conversion between a video's colour space and RGB. HDR keeps its transfer curve, and is never tone-mapped."""

import re
from typing import NamedTuple

import av
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter
from numpy.typing import NDArray

from ..core.errors import require
from .images import composite_over_black

# FFmpeg's enum values. Matrices, primaries and transfers follow ITU-T H.273.
RGB, BT709, UNTAGGED, BT601 = 0, 1, 2, 6
LIMITED_RANGE, FULL_RANGE = 1, 2
PREVIEW_FACTOR = 4
_HDR_TRANSFERS = (16, 18)  # PQ and HLG
_MEASURED_FORMAT = re.compile(r"gray(12|14|16|f32)[lb]e")  # 10 bits is a delivery format for ordinary footage
_UNSUPPORTED_MATRICES = {  # by libswscale
    8: "YCgCo",
    10: "BT.2020-CL",
    11: "SMPTE 2085",
    12: "chromaticity-derived NCL",
    13: "chromaticity-derived CL",
    14: "ICtCp",
    15: "IPT-C2",
    16: "YCgCo-Re",
    17: "YCgCo-Ro",
}
# With the default flags, a conversion darkens by one level, so predicted frames would flicker next to input frames.
_ACCURATE_CONVERSION = (
    Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT | Interpolation.FULL_CHR_H_INP
)


class Colour(NamedTuple):
    matrix: int
    range: int = LIMITED_RANGE
    primaries: int = UNTAGGED
    transfer: int = UNTAGGED

    @property
    def is_hdr(self) -> bool:
        return self.transfer in _HDR_TRANSFERS


def get_default_colour(height: int, width: int) -> Colour:
    """The colour space that players assume for an untagged frame of this size."""
    return Colour(BT709, LIMITED_RANGE, BT709, BT709) if width >= 1280 or height > 576 else Colour(BT601)


def _is_yuv(frame: av.VideoFrame) -> bool:
    """Whether `frame` is YUV: planar, semi-planar or packed."""
    return not frame.format.is_rgb and len(frame.format.components) >= 3


def require_convertible_matrix(frame: av.VideoFrame) -> None:
    name = _UNSUPPORTED_MATRICES.get(frame.colorspace)
    require(
        not (name and _is_yuv(frame)),
        f"its colour matrix is {name}, which cannot be converted to RGB; re-encode it with BT.709 or BT.2020-NCL",
    )


def get_frame_colour(frame: av.VideoFrame) -> Colour:
    default_colour = get_default_colour(frame.height, frame.width)
    is_yuv = _is_yuv(frame)
    tags_and_defaults = zip((frame.color_primaries, frame.color_trc), default_colour[2:], strict=True)
    return Colour(
        frame.colorspace if is_yuv and frame.colorspace not in (RGB, UNTAGGED) else default_colour.matrix,
        FULL_RANGE if is_yuv and (frame.color_range == FULL_RANGE or "yuvj" in frame.format.name) else LIMITED_RANGE,
        *(default if tag in (0, UNTAGGED) else tag for tag, default in tags_and_defaults),
    )


def get_bit_depth(frame: av.VideoFrame) -> int:
    return max(component.bits for component in frame.format.components)


def has_measured_values(frame: av.VideoFrame) -> bool:
    """Whether `frame` is grey with over 10 bits, as scientific and thermal cameras record."""
    return bool(_MEASURED_FORMAT.fullmatch(frame.format.name))


def extract_measured_values(frame: av.VideoFrame) -> NDArray:
    """`[H,W,1]` in uint16 or float32, with no range conversion. 12 and 14 bits are left-shifted to 16."""
    values_HW1: NDArray = frame.to_ndarray()[..., None]
    return np.left_shift(values_HW1, 16 - get_bit_depth(frame)) if values_HW1.dtype.kind == "u" else values_HW1.copy()


def encode_srgb(linear_HWC: NDArray) -> NDArray:
    """From linear light to sRGB's transfer curve, clipped to [0,1]. A fourth channel is premultiplied alpha."""
    alpha_HWC = linear_HWC[..., 3:].clip(0, 1)
    colour_HWC = (linear_HWC[..., :3] / (np.maximum(alpha_HWC, 1e-6) if alpha_HWC.size else 1)).clip(0, 1)
    encoded_HWC = np.where(colour_HWC <= 0.0031308, 12.92 * colour_HWC, 1.055 * colour_HWC ** (1 / 2.4) - 0.055)
    return np.dstack([encoded_HWC, alpha_HWC])


def get_rgb_format(is_16_bit: bool, has_alpha: bool) -> str:
    if is_16_bit:
        return "rgba64le" if has_alpha else "rgb48le"
    return "rgba" if has_alpha else "rgb24"


def convert_to_rgb(reformatter: VideoReformatter, frame: av.VideoFrame, preserve_format: bool) -> NDArray:
    """`[H,W,3]` in uint8, composited over black.

    With `preserve_format`, alpha is kept, and a depth over 8 bits gives uint16.
    """
    has_alpha = frame.format.has_palette or any(component.is_alpha for component in frame.format.components)
    pixel_format = get_rgb_format(preserve_format and get_bit_depth(frame) > 8, has_alpha)
    pixel_format = "gbrp" if pixel_format == "rgb24" else pixel_format  # the same pixels, three times faster
    matrix = get_frame_colour(frame).matrix
    rgb = reformatter.reformat(
        frame, format=pixel_format, src_colorspace=matrix, interpolation=_ACCURATE_CONVERSION, threads=1
    )
    return composite_over_black(rgb.to_ndarray()) if has_alpha and not preserve_format else rgb.to_ndarray()


def convert_to_preview(reformatter: VideoReformatter, frame: av.VideoFrame) -> NDArray:
    """`[H,W,3]` in uint8, where each pixel is the mean of a square of `PREVIEW_FACTOR` pixels a side."""
    size, matrix = (frame.width // PREVIEW_FACTOR, frame.height // PREVIEW_FACTOR), get_frame_colour(frame).matrix
    flags = _ACCURATE_CONVERSION & ~Interpolation.BICUBIC | Interpolation.AREA
    return reformatter.reformat(frame, *size, "rgb24", matrix, interpolation=flags, threads=1).to_ndarray()


def convert_from_rgb(
    reformatter: VideoReformatter, pixels_HWC: NDArray, pixel_format: str, colour: Colour
) -> av.VideoFrame:
    rgb = av.VideoFrame.from_ndarray(
        pixels_HWC, get_rgb_format(pixels_HWC.dtype == np.uint16, pixels_HWC.shape[2] == 4)
    )
    if not pixel_format.startswith("yuv"):
        return reformatter.reformat(rgb, format=pixel_format, threads=1)
    return reformatter.reformat(
        rgb,
        format=pixel_format,
        dst_colorspace=colour.matrix,
        dst_color_range=colour.range,
        interpolation=_ACCURATE_CONVERSION,
        threads=1,
    )


def is_pixel_format(name: str | None, expected: str) -> bool:
    """A `yuvj` format has the layout of the `yuv` one. It differs only in its range, which is tagged separately."""
    return (name or "").replace("yuvj", "yuv") == expected
