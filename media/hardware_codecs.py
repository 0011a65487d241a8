"""NVIDIA's decoder (NVDEC) and encoder (NVENC), for `predict --hardware-codecs`. Each is probed before it is used."""

from dataclasses import replace
from fractions import Fraction

import av
import av.logging
from av.error import FFmpegError

from ..core.errors import UserError
from ..core.frames import FrameShape
from .encoding import NVENC_CODEC, Encoding
from .frame_sources import FrameSource, VideoFile
from .video import NVDEC_FORMAT


def enable_hardware_decoding(source: FrameSource) -> VideoFile | None:
    """None unless `source` is 8-bit 4:2:0 video, and NVDEC decodes its first frame."""
    if not isinstance(source, VideoFile):
        return None
    try:
        with av.logging.Capture(), source.open(uses_nvdec=True) as video:
            frame = next(video.container.decode(video.stream), None)
    except FFmpegError, RuntimeError, UserError:  # software decoding reports a damaged file
        return None
    return replace(source, uses_nvdec=True) if frame and frame.format.name == NVDEC_FORMAT else None


def enable_hardware_encoding(encoding: Encoding, frame: FrameShape) -> Encoding | None:
    """None unless `encoding` is lossy H.264, and NVENC opens at this size. Its quality level takes the CRF's value."""
    if encoding.codec != "libx264" or "crf" not in encoding.options:
        return None
    limits = {name: value for name, value in encoding.options.items() if name in ("bf", "maxrate", "bufsize")}
    options = limits | {"rc": "vbr", "cq": encoding.options["crf"], "profile": "high"}
    try:
        codec = av.VideoCodecContext.create(NVENC_CODEC, "w")
        assert isinstance(codec, av.VideoCodecContext)
        codec.height, codec.width = (side + side % 2 for side in frame[:2])
        codec.pix_fmt, codec.time_base, codec.options = encoding.format, Fraction(1, 30), dict(options)
        with av.logging.Capture():
            codec.open()
    except FFmpegError, ValueError:  # ValueError: this build of PyAV has no NVENC
        return None
    return encoding._replace(codec=NVENC_CODEC, options=options)
