"""Choosing the codec, the pixel format and the rate control of a video file."""

import struct
from typing import Literal, NamedTuple

import av

from ..core.errors import require
from .colour import get_rgb_format
from .reader import VideoFormat

Quality = Literal["small", "standard", "high", "lossless"]
CONTAINERS = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska", ".webm": "webm", ".gif": "gif"}
NVENC_CODEC = "h264_nvenc"
_CRF = {
    "libx264": {"small": 26, "standard": 17, "high": 12},
    "libx265": {"small": 27, "standard": 18, "high": 12},
    "libvpx-vp9": {"small": 38, "standard": 22, "high": 12},
}
# Without B-frames, the file's duration is correct for any frame spacing.
# The lookahead is short because the encoder keeps several copies of each lookahead frame.
_X264_OPTIONS = {"preset": "veryfast", "bf": "0", "rc-lookahead": "3"}
_VP9_OPTIONS = {"deadline": "good", "cpu-used": "5", "row-mt": "1", "auto-alt-ref": "0"}
_ALPHA_CODECS = {"mov": "prores_ks", "matroska": "ffv1", "webm": "libvpx-vp9"}


class Encoding(NamedTuple):
    codec: str
    format: str
    options: dict[str, str] = {}
    bit_rate: int = 0

    @property
    def has_alpha(self) -> bool:
        return any(component.is_alpha for component in av.VideoFormat(self.format).components)

    @property
    def depth(self) -> int:
        return av.VideoFormat(self.format).components[0].bits

    @property
    def needs_even_sides(self) -> bool:
        return self.codec in ("libx264", "libx265", NVENC_CODEC) and self.format.startswith(("yuv420", "yuv422"))


def choose_encoding(
    container_format: str, video_format: VideoFormat, quality: Quality, max_bit_rate: float | None, seconds: float
) -> Encoding:
    """`max_bit_rate` caps `small` and `standard`, which would otherwise spend bits on the input's artefacts."""
    is_high_depth, has_alpha = (
        video_format.depth > 8,
        video_format.frame.channels == 4 and container_format in _ALPHA_CODECS,
    )
    require(
        container_format != "webm" or not is_high_depth,
        f"The video has {video_format.depth} bits a channel, and a .webm is written with 8. "
        "Name an .mp4, a .mov or an .mkv.",
    )
    codec = (
        _ALPHA_CODECS[container_format]
        if has_alpha or container_format == "webm"
        else "libx265"
        if is_high_depth
        else "libx264"
    )
    if quality == "lossless" or codec == "ffv1":
        return _choose_lossless_encoding(container_format, codec, video_format, has_alpha)
    if codec == "prores_ks":
        return Encoding(codec, "yuva444p10le", {"profile": "4444"})
    options, bit_rate_limit = {"crf": str(_CRF[codec][quality])}, int(max_bit_rate or 0) if quality != "high" else 0
    if codec == "libvpx-vp9":
        return Encoding(codec, "yuva420p" if has_alpha else "yuv420p", options | _VP9_OPTIONS, bit_rate_limit)
    if bit_rate_limit:
        options |= {
            "maxrate": str(bit_rate_limit),
            "bufsize": str(min(int(bit_rate_limit * min(max(seconds / 3, 0.5), 4)), 2**31 - 1)),
        }
    return Encoding(
        codec,
        "yuv420p10le" if is_high_depth else "yuv420p",
        options | (_build_x265_options(video_format) if is_high_depth else _X264_OPTIONS),
    )


def _choose_lossless_encoding(
    container_format: str, codec: str, video_format: VideoFormat, has_alpha: bool
) -> Encoding:
    """A lossless encoding, in the input's pixel format if the codec supports it, and otherwise in RGB."""
    if codec == "prores_ks":
        return Encoding("png", get_rgb_format(video_format.depth > 8, has_alpha=True).replace("le", "be"))
    if container_format == "matroska":
        codec = "ffv1"
    pixel_format = (video_format.native_format or "").replace("yuvj", "yuv")
    supported_formats = [supported.name for supported in av.Codec(codec, "w").video_formats or []]
    if not (
        pixel_format.startswith("yuv") and pixel_format in supported_formats and ("yuva" in pixel_format) == has_alpha
    ):
        require(
            codec != "libx265" or video_format.depth <= 12,
            f"Only an .mkv or a directory of PNGs holds {video_format.depth} bits a channel without loss.",
        )
        require(
            codec != "libvpx-vp9" or not has_alpha,
            "A .webm stores alpha only with 4:2:0 chroma, which is lossy for this input. Name a .mov or an .mkv.",
        )
        pixel_format = {
            "ffv1": ("gbrap16le" if has_alpha else "gbrp16le")
            if video_format.depth > 8
            else "bgra"
            if has_alpha
            else "bgr0",
            "libx264": "rgb24",
            "libx265": "gbrp12le",
            "libvpx-vp9": "gbrp",
        }[codec]
    options = {
        "libx264": _X264_OPTIONS | {"qp": "0"},
        "libx265": _build_x265_options(video_format, "lossless=1"),
        "libvpx-vp9": _VP9_OPTIONS | {"lossless": "1"},
    }
    return Encoding("libx264rgb" if pixel_format == "rgb24" else codec, pixel_format, options.get(codec, {}))


def _build_x265_options(video_format: VideoFormat, *extra_parameters: str) -> dict[str, str]:
    parameters = ["log-level=none", "bframes=0", *extra_parameters]
    if mastering := video_format.hdr_metadata.get("MASTERING_DISPLAY_METADATA"):
        values = [numerator / (denominator or 1) for numerator, denominator in struct.iter_unpack("2i", mastering[:80])]
        red, green, blue, white = (
            "({:.0f},{:.0f})".format(*(50_000 * coordinate for coordinate in values[index : index + 2]))
            for index in (0, 2, 4, 6)
        )
        parameters.append(
            f"master-display=G{green}B{blue}R{red}WP{white}L({1e4 * values[9]:.0f},{1e4 * values[8]:.0f})"
        )
    if light_level := video_format.hdr_metadata.get("CONTENT_LIGHT_LEVEL"):
        parameters.append("max-cll={},{}".format(*struct.unpack_from("2I", light_level)))
    return {"preset": "superfast", "x265-params": ":".join(parameters)}
