"""Keeping a video stream's side data: its 360° projection, stereo 3D layout and static HDR metadata.

PyAV cannot set side data on an output stream, but copies it from a template stream. So this module serializes the
side data as a Matroska header, and FFmpeg's demuxer turns that into the template.
"""

import io
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import av
from av.codec.context import Flags
from av.container import InputContainer, OutputContainer
from av.error import FFmpegError

# The encoders that PyAV selects for a template, and their Matroska codec IDs.
_CODEC_IDS = {"libx264": b"V_MPEG4/ISO/AVC", "libx265": b"V_MPEGH/ISO/HEVC", "libvpx-vp9": b"V_VP9", "ffv1": b"V_FFV1"}
# AVStereo3DType (side by side, top and bottom) and whether the views are inverted, to Matroska's StereoMode.
_STEREO_MODES = {(1, False): 1, (1, True): 11, (2, False): 3, (2, True): 2}
_EQUIRECTANGULAR, _CUBEMAP, _EQUIRECTANGULAR_TILE = range(3)  # AVSphericalProjection


def read_side_data(container: InputContainer, stream: Any) -> dict[str, bytes]:
    """The side data of `stream` and of its first frame, by FFmpeg's type name in lower case without underscores."""
    if not stream.codec_context:
        return {}
    side_data = dict(stream.codec_context.coded_side_data)
    if stream.type == "video":
        with av.logging.Capture(), suppress(FFmpegError):  # the frame reader reports damage
            if frame := next(container.decode(stream), None):
                side_data |= {kind.name: bytes(data) for kind, data in frame.side_data.items()}
    return {name.lower().replace("_", ""): data for name, data in side_data.items()}


def add_video_stream(container: OutputContainer, encoder_name: str, side_data: Mapping[str, bytes]) -> Any:
    """Add an encoded stream with as much of `side_data` as Matroska can describe."""
    video_elements = b"".join(_serialize_side_data(side_data))
    if not video_elements or encoder_name not in _CODEC_IDS:
        return container.add_stream(encoder_name)
    size = _pack_element(0xB0, 16) + _pack_element(0xBA, 16)  # PixelWidth, PixelHeight: the caller replaces them
    track_fields = {
        0xD7: 1,
        0x83: 1,
        0x86: _CODEC_IDS[encoder_name],
        0xE0: size + video_elements,
    }  # number, type, codec
    tracks = _pack_element(0x1654AE6B, _pack_element(0xAE, _pack_elements(track_fields)))
    empty_cluster = _pack_element(0x1F43B675, _pack_element(0xE7, 0))
    header = _pack_elements({0x1A45DFA3: _pack_element(0x4282, b"matroska"), 0x18538067: tracks + empty_cluster})
    with av.logging.Capture(), av.open(io.BytesIO(header), "r", "matroska") as template:
        stream: Any = container.add_stream_from_template(template.streams.video[0])
    stream.codec_context.flags |= Flags.global_header
    return stream


def _serialize_side_data(side_data: Mapping[str, bytes]) -> Iterator[bytes]:
    """Children of Matroska's Video element, from FFmpeg's structs."""
    if stereo := side_data.get("stereo3d"):
        stereo_type, flags = struct.unpack_from("2i", stereo)
        if stereo_mode := _STEREO_MODES.get((stereo_type, bool(flags & 1))):
            yield _pack_element(0x53B8, stereo_mode)
    if spherical := side_data.get("spherical"):
        projection, yaw, pitch, roll, left, top, right, bottom, padding = struct.unpack_from("4i5I", spherical)
        pose = {0x7673: yaw / 2**16, 0x7674: pitch / 2**16, 0x7675: roll / 2**16}
        if projection in (_EQUIRECTANGULAR, _EQUIRECTANGULAR_TILE):
            bounds = struct.pack(">5I", 0, top, bottom, left, right)
            yield _pack_element(0x7670, _pack_elements({0x7671: 1, 0x7672: bounds} | pose))
        elif projection == _CUBEMAP:
            yield _pack_element(0x7670, _pack_elements({0x7671: 2, 0x7672: struct.pack(">3I", 0, 0, padding)} | pose))
    colour_fields: dict[int, Any] = {}
    if mastering := side_data.get("masteringdisplaymetadata"):
        *chromaticities, min_luminance, max_luminance = (
            numerator / (denominator or 1) for numerator, denominator in struct.iter_unpack("2i", mastering[:80])
        )
        colour_fields[0x55D0] = _pack_elements(dict(enumerate([*chromaticities, max_luminance, min_luminance], 0x55D1)))
    if light_level := side_data.get("contentlightlevel"):
        colour_fields[0x55BC], colour_fields[0x55BD] = struct.unpack_from("2I", light_level)  # MaxCLL, MaxFALL
    if colour_fields:
        yield _pack_element(0x55B0, _pack_elements(colour_fields))


def _pack_elements(values: Mapping[int, Any]) -> bytes:
    return b"".join(_pack_element(element_id, value) for element_id, value in values.items())


def _pack_element(element_id: int, value: bytes | int | float) -> bytes:
    """One EBML element, with an 8-byte size field."""
    payload = value if isinstance(value, bytes) else struct.pack(">Q" if isinstance(value, int) else ">d", value)
    return element_id.to_bytes((element_id.bit_length() + 7) // 8) + (1 << 56 | len(payload)).to_bytes(8) + payload
