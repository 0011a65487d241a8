"""Writing a video file. Frames are encoded into a packet log, which is muxed with the other tracks at the end.

A container that was not closed cannot be continued, but a packet log can: a new encoder starts with a key frame.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from itertools import chain, pairwise
from math import ceil
from pathlib import Path
from typing import IO, Any

import av
import numpy as np
from av.container import OutputContainer
from av.error import FFmpegError
from av.video.reformatter import VideoReformatter

from .colour import FULL_RANGE, RGB, convert_from_rgb, is_pixel_format
from .frame_sources import VideoFile
from .images import composite_over_black
from .metadata import copy_attachments, copy_chapters, copy_tags, copy_timecode
from .output_format import Output
from .packet_log import append_packet, read_packets
from .reader import Pixels
from .side_data import add_video_stream, read_side_data
from .tracks import TrackCopier
from .writer import WriterCheckpoint, sync_stream

_VARIABLE_RATE_TIME_BASE, _MIN_TICKS_PER_SECOND = Fraction(1, 90_000), 10_000


@contextmanager
def open_container(path: Path, container_format: str | None) -> Iterator[OutputContainer]:
    # `faststart` puts the index first, for progressive playback. `unofficial` enables 360° and 3D boxes.
    options = {"movflags": "+faststart", "strict": "unofficial"} if container_format in ("mp4", "mov") else {}
    container = av.open(f"file:{path}", "w", container_format, container_options=options)
    try:
        yield container
    except BaseException:
        path.unlink(missing_ok=True)  # `faststart` would otherwise rewrite the whole aborted file on close
        with av.logging.Capture(), suppress(FFmpegError):
            container.close()
        raise
    container.close()


class VideoWriter:
    def __init__(
        self,
        container: OutputContainer,
        packet_log: IO[bytes],
        output: Output,
        checkpoint: WriterCheckpoint,
        stack: ExitStack,
    ) -> None:
        assert output.encoding
        self.container, self.output, self.encoding = container, output, output.encoding
        (height, width, _), rate = output.video_format.frame, output.rate
        self.padding = (height % 2, width % 2) if self.encoding.needs_even_sides else (0, 0)
        self.time_base = (
            Fraction(1, rate.numerator * ceil(_MIN_TICKS_PER_SECOND / rate.numerator))
            if output.has_constant_rate
            else _VARIABLE_RATE_TIME_BASE
        )
        self.reformatter, self.packet_log, self.packet_count = VideoReformatter(), packet_log, checkpoint.frame_count
        self.last_frame_pts = self.last_packet_pts = checkpoint.state[0] if checkpoint.state else -1
        self.track_copier: TrackCopier | None = None
        self.cover_packets: list[av.Packet] = []
        self.notes: list[str] = []
        side_data = {}
        if isinstance(output.source, VideoFile):
            with output.source.open() as video:
                side_data = read_side_data(video.container, video.stream)
        self.stream = add_video_stream(container, self.encoding.codec, side_data)
        self._configure_encoder(self.stream.codec_context)  # which only provides the container's header
        self.encoder: Any = av.CodecContext.create(self.encoding.codec, "w")
        self.encoder.flags = self.stream.codec_context.flags
        self._configure_encoder(self.encoder)
        if isinstance(output.source, VideoFile):
            self._copy_source_contents(output.source, stack)
        self.stream.codec_context.open()  # the muxer does not open a stream that was created from a template

    def _configure_encoder(self, codec: Any) -> None:
        video_format, encoding = self.output.video_format, self.encoding
        codec.options, codec.framerate, codec.pix_fmt = dict(encoding.options), self.output.rate, encoding.format
        codec.height, codec.width = (
            video_format.frame.height + self.padding[0],
            video_format.frame.width + self.padding[1],
        )
        codec.time_base = self.stream.time_base = self.time_base
        codec.sample_aspect_ratio = video_format.pixel_aspect
        # Frame threading would buffer one frame per thread.
        codec.bit_rate, codec.thread_type = encoding.bit_rate, "SLICE"
        codec.colorspace, codec.color_range = (
            video_format.colour[:2] if encoding.format.startswith("yuv") else (RGB, FULL_RANGE)
        )
        codec.color_primaries, codec.color_trc = video_format.colour[2:]
        if encoding.codec == "libx265" and self.container.format.name != "matroska":
            codec.codec_tag = "hvc1"  # Apple's players accept no other tag

    def _copy_source_contents(self, source: VideoFile, stack: ExitStack) -> None:
        video, output = stack.enter_context(source.open()), self.output
        self.track_copier = TrackCopier(source, video.container, self.container, output.retiming, output.lossless_audio)
        copy_tags(video.container, video.stream, self.container, self.stream)
        copy_timecode(video.container, self.stream, Fraction(video.rate), output.rate, output.retiming)
        copy_chapters(video.container, self.container, self.track_copier.origin, output.retiming)
        self.cover_packets = copy_attachments(source, self.container)

    def write(self, time: float, pixels: Pixels, native: av.VideoFrame | None = None) -> None:
        frame = self._build_video_frame(pixels, native)
        frame.pts = self.last_frame_pts = max(self.last_frame_pts + 1, self._convert_to_pts(time))
        frame.time_base = self.time_base
        self._encode_frame(frame)

    def save_checkpoint(self) -> WriterCheckpoint:
        """No encoder reorders frames, so each packet is one frame. Those in the encoder's lookahead are not counted."""
        return WriterCheckpoint(self.packet_count, sync_stream(self.packet_log), (self.last_packet_pts,))

    def end(self, time: float) -> None:
        self._encode_frame(None)
        del self.encoder
        self.container.mux(self.cover_packets)
        for packet, next_packet in pairwise(chain(read_packets(self.packet_log), [None])):
            assert packet is not None and packet.pts is not None
            end_pts = self._convert_to_pts(time) if next_packet is None else next_packet.pts or 0
            packet.stream, packet.time_base, packet.duration = self.stream, self.time_base, max(1, end_pts - packet.pts)
            self.container.mux(packet)
            if self.track_copier:
                self.track_copier.advance(float(end_pts * self.time_base))
        if self.track_copier:
            self.notes += self.track_copier.finish()

    def _convert_to_pts(self, time: float) -> int:
        return round(time / self.output.rate / self.time_base)

    def _encode_frame(self, frame: av.VideoFrame | None) -> None:
        for packet in self.encoder.encode(frame):
            append_packet(self.packet_log, packet)
            self.packet_count, self.last_packet_pts = self.packet_count + 1, packet.pts

    def _build_video_frame(self, pixels: Pixels, native: av.VideoFrame | None) -> av.VideoFrame:
        if native and is_pixel_format(native.format.name, self.encoding.format) and not any(self.padding):
            # Copy the planes: the decoder and other writers share `native`, and it carries the input's picture type.
            frame = av.VideoFrame(native.width, native.height, self.encoding.format)
            for target_plane, source_plane in zip(frame.planes, native.planes, strict=True):
                target_rows, source_rows = (
                    np.asarray(plane, np.uint8).reshape(plane.height, -1) for plane in (target_plane, source_plane)
                )
                row_bytes = min(target_rows.shape[1], source_rows.shape[1])
                target_rows[:, :row_bytes] = source_rows[:, :row_bytes]
            return frame
        pixels_HWC = pixels()
        if pixels_HWC.shape[2] == 1:
            pixels_HWC = pixels_HWC.repeat(3, 2)
        if pixels_HWC.shape[2] == 4 and not self.encoding.has_alpha:
            pixels_HWC = composite_over_black(pixels_HWC)
        if any(self.padding):
            pixels_HWC = np.pad(pixels_HWC, [*((0, pad_size) for pad_size in self.padding), (0, 0)], "edge")
        return convert_from_rgb(
            self.reformatter, np.ascontiguousarray(pixels_HWC), self.encoding.format, self.output.video_format.colour
        )
