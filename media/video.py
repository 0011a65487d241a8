"""Decoding video files: every frame once, in presentation order, upright, with its timestamp."""

import logging
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import groupby, islice, pairwise
from threading import Lock
from typing import IO, Any

import av
import av.logging
import numpy as np
from av.codec.hwaccel import HWAccel
from av.container import InputContainer
from av.error import FFmpegError
from av.format import Flags
from av.sidedata.sidedata import Type as SideDataType
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from ..core.errors import UserError
from ..core.frames import MAX_SOURCE_PIXELS, require_source_size
from .colour import convert_to_rgb, extract_measured_values, require_convertible_matrix
from .deinterlace import deinterlace_frames
from .gif_disposal import build_clearing_packet
from .telecine import Cadence, Picture, find_cadence, may_have_hard_pulldown, remove_hard_pulldown, remove_soft_pulldown
from .truncation import TRUNCATED

NVDEC_FORMAT = "nv12"  # yuv420p with interleaved chroma
_FALLBACK_RATE = 25
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
_AVI_CHUNK_HEADER_BYTES = 8  # bytes from an AVI index entry's position to the packet data
_REORDERED_FRAMES = 16  # a decoder may output this many earlier frames after an error
_MAX_FINAL_FAILURES = 2  # undecodable packets at the end, as in a broadcast capture that stops within a frame

# Damage is reported in `Video.damage`. Without a handler, Python would also print FFmpeg's messages.
logging.getLogger("libav").addHandler(logging.NullHandler())


class Video:
    def __init__(self, container: InputContainer) -> None:
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream):
            raise UserError("it has no video stream")
        if not stream.codec_context:
            raise UserError("its video is in a codec that FFmpeg cannot decode")
        require_source_size(stream.codec_context.width, stream.codec_context.height)
        self.container, self.stream, self.reformatter = container, stream, VideoReformatter()
        # A frame may be converted by any thread, and after the container has closed.
        self.pixel_aspect, self._reformatter_lock = float(stream.sample_aspect_ratio or 1), Lock()
        # FFmpeg's native decoders omit WebM's alpha.
        has_alpha = {key.lower(): value for key, value in stream.metadata.items()}.get("alpha_mode") == "1"
        decoder_name = _ALPHA_DECODERS.get(stream.codec_context.name) if has_alpha else None
        self.decoder: Any = av.CodecContext.create(decoder_name, "r") if decoder_name else stream.codec_context
        # With threads, error concealment is not deterministic.
        self.decoder.thread_count = 1
        self.decoder.options = {"max_pixels": str(MAX_SOURCE_PIXELS)}
        # A raw stream's average_rate is the demuxer's default of 25, whatever the bitstream states.
        is_raw = container.format.flags & Flags.no_timestamps.value
        bitstream_rate = stream.codec_context.framerate if is_raw else None
        self.rate = float(bitstream_rate or stream.average_rate or stream.guessed_rate or _FALLBACK_RATE)
        self.is_avi = container.format.name == "avi"
        self.damage: list[str] = []  # appended to during decoding
        self.can_seek = container.format.name.startswith(("mov", "matroska"))  # exactly, by an index of key frames
        self._demuxed_seconds, self._index_position = 0.0, 0
        self._origin: float | None = None  # set by a seek: the first frame's timestamp in seconds
        # Timestamps of the frames inside the decoder.
        self._pending_timestamps: deque[int] | None = deque() if self.can_seek else None
        self._skipped_count = 0  # the approximate number of frames before the seek target
        self._failure_count = 0  # consecutive packets that did not decode

    @property
    def expected_frames(self) -> int:
        """The frame count, estimated from the header."""
        return self.stream.frames or round((self.container.duration or 0) / av.time_base * self.rate)

    @property
    def has_implicit_alpha(self) -> bool:
        """Whether FFmpeg's frames have an alpha channel even if the file has no transparency."""
        codec = self.stream.codec_context
        return codec.name in ("gif", "webp_anim") or bool(codec.format and codec.format.has_palette)

    def scan_timestamps(self) -> tuple[list[float], float, int]:
        """The sorted frame times in seconds, the last frame's duration, and the video packets' total bytes.

        It demuxes the whole file without decoding, and appends any truncation to `damage`.
        """
        time_base, packet_timings, byte_count, last_dts = float(self.stream.time_base or 0), [], 0, 0
        with suppress(FFmpegError):  # decoding reports the damage
            for packet in self._demux_video_packets():
                if not packet.is_discard:
                    packet_timings.append((packet.dts if self.is_avi else packet.pts, packet.duration or 0))
                    byte_count += packet.size
                    if self.is_avi:
                        self._apply_index_timestamp(packet)
                        last_dts = packet.dts or 0
        if not packet_timings or any(timestamp is None for timestamp, _ in packet_timings):
            return [number / self.rate for number in range(len(packet_timings))], 0, byte_count
        packet_timings.sort()
        seconds = [timestamp * time_base for timestamp, _ in packet_timings]
        max_step = max([1 / self.rate, *(later - earlier for earlier, later in pairwise(seconds))])
        self._detect_truncation(len(seconds), last_dts * time_base, max_step)
        return seconds, packet_timings[-1][1] * time_base, byte_count

    def iterate_packet_times(self) -> Iterator[tuple[float, bool]]:
        """Each packet's time in seconds, and whether it is a key frame.

        Empty unless the container is MP4, Matroska or AVI.
        """
        if self.can_seek or self.is_avi:
            with suppress(FFmpegError):  # decoding reports the damage
                for packet in self.container.demux(self.stream):
                    if packet.size and not packet.is_discard:
                        timestamp = packet.dts if self.is_avi else packet.pts
                        yield float((timestamp or 0) * (self.stream.time_base or 0)), packet.is_keyframe

    def seek(self, seconds: float) -> None:
        """Seek to the last key frame at or before `seconds`. Times still count from the video's first frame."""
        self._origin = min(time for time, _ in islice(self.iterate_packet_times(), 2 * _REORDERED_FRAMES))
        self._skipped_count, time_base = round(seconds * self.rate), float(self.stream.time_base or 1)
        self.container.seek(round((self._origin + seconds) / time_base), stream=self.stream)

    def find_cadence(self) -> Cadence | None:
        """The cadence of hard pulldown, if the video opens with one. It consumes the frames that it examines."""
        return (
            find_cadence(self._decode_with_times())
            if may_have_hard_pulldown(self.rate, self.stream.codec_context.height)
            else None
        )

    def decode_pictures(self, cadence: Cadence | None = None) -> Iterator[Picture]:
        """Progressive frames. Soft pulldown is removed, and so is hard pulldown if its `cadence` is given."""
        timed_pictures = remove_soft_pulldown((picture.seconds, picture) for picture in self._decode_with_times())
        pictures = (picture._replace(seconds=seconds) for seconds, picture in timed_pictures)
        flagged_pictures = (
            remove_hard_pulldown(pictures, cadence) if cadence else ((picture, False) for picture in pictures)
        )
        for is_film, run in groupby(flagged_pictures, lambda pair: pair[1]):
            frames = ((picture.frame, picture[:2]) for picture, _ in run)
            yield from (
                Picture(*timing, frame) for frame, timing in (frames if is_film else deinterlace_frames(frames))
            )

    def _decode_with_times(self) -> Iterator[Picture]:
        """Each decoded frame with its time. Missing, repeated and decreasing timestamps are extrapolated."""
        frame_count, seconds, offset = 0, 0.0, None if self._origin is None else -self._origin
        step = max_step = 1 / self.rate
        for frame, after_damage in self._decode():
            require_convertible_matrix(frame)
            # AVI has no presentation times; its pts are out of order.
            timestamp = frame.dts if self.is_avi else frame.pts
            stated_seconds = None if timestamp is None else float(timestamp * (self.stream.time_base or 0))
            previous_seconds, lost_count = seconds, 0
            seconds += step if frame_count else 0
            if stated_seconds is not None:
                if offset is not None and stated_seconds + offset < previous_seconds:
                    self.damage.append(f"its clock jumps back at frame {frame_count}, so the footage is divided there")
                    offset, lost_count = None, 1
                offset = seconds - stated_seconds if offset is None else offset
                if stated_seconds + offset > previous_seconds:  # a repeated timestamp advances by one step
                    seconds = stated_seconds + offset
            if frame_count and after_damage and seconds - previous_seconds > 1.5 * step:
                lost_count = round((seconds - previous_seconds) / step) - 1
            if frame_count and not lost_count:
                step = seconds - previous_seconds
                max_step = max(max_step, step)
            yield Picture(round(seconds, 9), lost_count, frame)
            frame_count += 1
        self._detect_truncation(self._skipped_count + frame_count, seconds, max_step)

    def to_upright_rgb(self, frame: av.VideoFrame, preserve_format: bool = False) -> tuple[NDArray, float]:
        """The output of `convert_to_rgb` in display orientation, and the pixel aspect ratio."""
        with self._reformatter_lock:
            pixels_HWC = convert_to_rgb(self.reformatter, frame, preserve_format)
        return self._apply_display_matrix(frame, pixels_HWC)

    def to_upright_values(self, frame: av.VideoFrame) -> tuple[NDArray, float]:
        """`to_upright_rgb` for a frame that `has_measured_values`."""
        return self._apply_display_matrix(frame, extract_measured_values(frame))

    def _apply_display_matrix(self, frame: av.VideoFrame, pixels_HWC: NDArray) -> tuple[NDArray, float]:
        pixel_aspect = self.pixel_aspect
        matrix = frame.side_data.get(SideDataType.DISPLAYMATRIX)
        if matrix is None:
            return pixels_HWC, pixel_aspect
        # x' = scale_x * x + skew_x * y, and y' = skew_y * x + scale_y * y. This also covers mirrored videos.
        scale_x, skew_y, _, skew_x, scale_y = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        if abs(skew_y) > abs(scale_x):
            pixels_HWC, pixel_aspect, scale_x, scale_y = pixels_HWC.swapaxes(0, 1), 1 / pixel_aspect, skew_x, skew_y
        return pixels_HWC[:: -1 if scale_y < 0 else 1, :: -1 if scale_x < 0 else 1], pixel_aspect

    def _decode(self) -> Iterator[tuple[av.VideoFrame, bool]]:
        """Each frame, and whether it is within `_REORDERED_FRAMES` of damage.

        Much damage appears only in FFmpeg's log.
        """
        av.logging.set_level(av.logging.ERROR)
        av.logging.set_skip_repeated(False)
        packets, frame_count, damage_index = self._demux_video_packets(), 0, None
        while True:
            with av.logging.Capture() as log:
                frames, failure, has_ended = self._decode_next_packet(packets)
            if failure or log or any(frame.is_corrupt for frame in frames):
                if damage_index is None or frame_count - damage_index > _REORDERED_FRAMES:
                    cause = log[0][2].strip() if log else failure or "part of the picture is lost"
                    self.damage.append(f"it is damaged near frame {self._skipped_count + frame_count} ({cause})")
                damage_index = frame_count
            for frame in frames:
                yield frame, damage_index is not None and frame_count - damage_index <= _REORDERED_FRAMES
                frame_count += 1
            if has_ended:
                return

    def _decode_next_packet(self, packets: Iterator[av.Packet]) -> tuple[list[av.VideoFrame], str | None, bool]:
        """The next packet's frames, an error message or None, and whether the file has ended."""
        packet, failure = None, None
        try:
            packet = next(packets, None)
        except FFmpegError as error:  # nothing more can be read, but the decoder may still hold frames
            failure = error.strerror
        if packet is not None and self.is_avi and self._apply_index_timestamp(packet):
            failure = "frames are missing"
        try:
            frames = self.decoder.decode(packet)
            if packet is not None and self.decoder.name == "gif" and (content := build_clearing_packet(bytes(packet))):
                self.decoder.decode(av.Packet(content))
            self._failure_count *= packet is None
        except FFmpegError as error:
            frames, failure = [], error.strerror
            self._failure_count += 1
        self._reorder_timestamps(packet, frames)
        if self.decoder.is_hwaccel:
            frames = [
                frame.reformat(format="yuv420p") if frame.format.name == NVDEC_FORMAT else frame for frame in frames
            ]
        return frames, failure, packet is None

    def _reorder_timestamps(self, packet: av.Packet | None, frames: list[av.VideoFrame]) -> None:
        """Assign timestamps in output order.

        A stream remuxed from an AVI has them in decoding order, which is wrong for B-frames.
        """
        pending_timestamps = self._pending_timestamps
        if pending_timestamps is not None and packet is not None and not packet.is_discard:
            if packet.pts is None or (pending_timestamps and packet.pts <= pending_timestamps[-1]):
                self._pending_timestamps = pending_timestamps = None  # they are already presentation times
            else:
                pending_timestamps.append(packet.pts)
        if pending_timestamps is not None and (reorder_depth := self.decoder.reorder_depth):
            for frame in frames[: len(pending_timestamps)]:
                frame.pts = pending_timestamps.popleft()
            while len(pending_timestamps) > reorder_depth:  # drop the timestamps of lost frames
                pending_timestamps.popleft()
        elif pending_timestamps:
            pending_timestamps.clear()

    def _demux_video_packets(self) -> Iterator[av.Packet]:
        """The video packets. Every stream is demuxed, because the header's duration covers them all."""
        for packet in self.container.demux():
            if packet.pts is not None and packet.time_base:
                self._demuxed_seconds = max(
                    self._demuxed_seconds, float((packet.pts + (packet.duration or 0)) * packet.time_base)
                )
            # An empty packet is a placeholder, which the decoder would treat as the end of the stream.
            if packet.size and packet.stream_index == self.stream.index:
                yield packet

    def _apply_index_timestamp(self, packet: av.Packet) -> bool:
        """Set `packet.dts` from the AVI index, and return whether frames were lost before it.

        FFmpeg derives an AVI's timestamps by counting packets, so only the index shows a loss.
        """
        entries, first_position = self.stream.index_entries, self._index_position
        while self._index_position < len(entries) and entries[self._index_position].pos + _AVI_CHUNK_HEADER_BYTES < (
            packet.pos or 0
        ):
            self._index_position += 1
        if (
            self._index_position == len(entries)
            or entries[self._index_position].pos + _AVI_CHUNK_HEADER_BYTES != packet.pos
        ):
            return False
        packet.dts = entries[self._index_position].timestamp
        self._index_position += 1
        return self._index_position - first_position > 1

    def _detect_truncation(self, frame_count: int, last_seconds: float, max_step: float) -> None:
        """Append any truncation to `damage`. A truncated file often ends without a demuxer error."""
        if self.is_avi:  # FFmpeg shrinks an AVI's duration to fit the file, but leaves its frame count
            missing_seconds = self.stream.frames * float(self.stream.time_base or 0) - last_seconds
        else:
            missing_seconds = (self.container.duration or 0) / av.time_base - max(self._demuxed_seconds, last_seconds)
        if frame_count and missing_seconds > (1.5 if self.is_avi else 2.5) * max_step:
            self.damage.append(
                f"{TRUNCATED}: its header promises {self.expected_frames} frames, and it has {frame_count}"
            )
        elif frame_count and self._is_index_past_end():
            self.damage.append(
                f"{TRUNCATED}: its index lists frames past the end of the file, and it has {frame_count}"
            )
        elif frame_count and self._failure_count > _MAX_FINAL_FAILURES:
            self.damage.append(f"{TRUNCATED}: its last {self._failure_count} frames cannot be decoded")

    def _is_index_past_end(self) -> bool:
        entries = self.stream.index_entries if self.container.format.name.startswith("mov") else []
        return bool(len(entries)) and 0 < (self.container.size or 0) < entries[-1].pos + entries[-1].size


@contextmanager
def open_video(file: IO[bytes], uses_nvdec: bool = False) -> Iterator[Video]:
    hwaccel = HWAccel("cuda", allow_software_fallback=True) if uses_nvdec else None
    try:
        # With no protocols allowed, a playlist with a video suffix cannot open other files or hosts.
        container = av.open(file, "r", container_options={"protocol_whitelist": "none"}, hwaccel=hwaccel)
    except FFmpegError as error:
        raise UserError(f"it cannot be opened as a video ({error.strerror})") from error
    with container:
        yield Video(container)
