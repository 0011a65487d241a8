"""Copying or transcoding a video's audio and subtitle tracks into another container. Video frames are not decoded."""

import html
import re
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from typing import Any

import av
from av.container import InputContainer, OutputContainer
from av.error import FFmpegError

from .audio import AudioEncoder, Retiming, add_audio_stream, find_decodable_audio, is_lossless
from .frame_sources import VideoFile
from .metadata import select_content_tags

# The audio codecs that each container stores and that its players support. Any other is re-encoded.
_COPIED_AUDIO_CODECS = {
    "mp4": "aac|mp3.*",
    "mov": "aac|mp3.*|alac|pcm_s.*",
    "matroska": "aac|mp[123].*|e?ac3|dca|flac|alac|opus|vorbis|truehd|mlp|tta|wavpack|pcm_(u8|s..[lb]e|f..le)",
    "webm": "opus|vorbis",
}
# Also copied if the input has the output's suffix, or with `lossless_audio`. Not every player decodes these.
_STORABLE_AUDIO_CODECS = {"mp4": "e?ac3|alac|flac|opus", "mov": "e?ac3|pcm_f.*"}
_SUBTITLE_ENCODERS = {"mp4": "mov_text", "mov": "mov_text", "matroska": "subrip", "webm": "webvtt"}
_TEXT_SUBTITLE_CODECS = ("mov_text", "subrip", "srt", "webvtt", "text", "ass", "ssa")
PacketConverter = Callable[
    [av.Packet | None], Iterable[av.Packet]
]  # maps an input packet to output packets; None flushes


class TrackCopier:
    def __init__(
        self,
        source_file: VideoFile,
        source: InputContainer,
        output: OutputContainer,
        retiming: Retiming,
        lossless_audio: bool,
    ) -> None:
        """`source` is an open container of `source_file`. A track that the output cannot store is omitted."""
        self.output, self.container_format, self.retiming = output, output.format.name, retiming
        self.lossless_audio, self.copied_codecs = lossless_audio, _COPIED_AUDIO_CODECS[self.container_format]
        if self.container_format in _STORABLE_AUDIO_CODECS and (
            lossless_audio or source_file.file.suffix == f".{self.container_format}"
        ):
            self.copied_codecs += f"|{_STORABLE_AUDIO_CODECS[self.container_format]}"
        with source_file.open() as probe:
            self.decodable_indices = find_decodable_audio(probe.container)
        self.audio_streams = source.streams.audio
        video: Any = source.streams.best("video")
        self.origin = float((video.start_time or 0) * video.time_base)
        self.tracks: dict[int, PacketConverter] = {}
        for stream in (*source.streams.audio, *source.streams.subtitles):
            codec = stream.codec_context.name if stream.codec_context else "unknown"
            if track := (self._add_audio_track if stream.type == "audio" else self._add_subtitle_track)(stream, codec):
                self.tracks[stream.index] = track
        stream_indices = tuple(self.tracks)
        self.packets = (
            (packet for packet in source.demux(stream_indices) if packet.size) if stream_indices else iter(())
        )
        self.muxed_seconds = 0.0

    def advance(self, seconds: float) -> None:
        """Mux the packets up to `seconds` in the output's time."""
        while self.muxed_seconds <= seconds and (packet := self._read_next_packet()):
            if packet.pts is not None:
                self.muxed_seconds = self._get_output_seconds(packet)
            self.output.mux(list(self.tracks[packet.stream_index](packet)))

    def finish(self) -> list[str]:
        """Flush every track. Returns a note for each damaged audio track."""
        self.advance(float("inf"))
        for track in self.tracks.values():
            self.output.mux(list(track(None)))
        notes = []
        for number, stream in enumerate(self.audio_streams, 1):
            track = self.tracks.get(stream.index)
            if stream.index not in self.decodable_indices:
                outcome = "copied unchanged" if track else "left out"
                notes.append(f"Audio track {number} is damaged or unsupported: no packet decodes. It is {outcome}.")
            elif isinstance(track, AudioEncoder) and track.damaged_packet_count:
                notes.append(
                    f"Audio track {number} is damaged: {track.damaged_packet_count:,} of its packets do not decode, "
                    "and are replaced by silence."
                )
        return notes

    def _read_next_packet(self) -> av.Packet | None:
        try:
            return next(self.packets, None)
        except FFmpegError:  # the frame reader reports the damage
            return None

    def _get_output_seconds(self, packet: Any) -> float:
        return (float(packet.pts * packet.time_base) - self.origin) * self.retiming.time_scale + self.retiming.delay

    def _copy_stream_metadata(self, output_stream: Any, stream: Any) -> Any:
        # FFmpeg reads an MP4 track's title as `name`, and writes it from `title`.
        output_stream.metadata.update(
            {"title" if key == "name" else key: value for key, value in select_content_tags(stream.metadata).items()}
        )
        output_stream.disposition = stream.disposition
        return output_stream

    def _add_copied_track(self, stream: Any) -> PacketConverter:
        output_stream, previous_timing = (
            self._copy_stream_metadata(self.output.add_stream_from_template(stream), stream),
            None,
        )

        def copy_packet(packet: Any) -> Iterator[av.Packet]:
            nonlocal previous_timing
            if packet is None or packet.pts is None:
                return
            timestamp = round(self._get_output_seconds(packet) / packet.time_base)
            packet.duration = round((packet.duration or 0) * self.retiming.time_scale)
            # Timestamps restart in concatenated recordings. Subtitles may share a timestamp, as may TrueHD packets,
            # which are shorter than Matroska's millisecond.
            if previous_timing is not None and timestamp < previous_timing[0] + (
                stream.type == "audio" and self.container_format != "matroska"
            ):
                timestamp = sum(previous_timing)
            packet.pts = packet.dts = timestamp
            packet.stream, previous_timing = output_stream, (timestamp, packet.duration)
            yield packet

        return copy_packet

    def _add_audio_track(self, stream: Any, codec: str) -> PacketConverter | None:
        if not stream.codec_context or not stream.codec_context.sample_rate:
            return None
        # A delay is written as silence, since not every player honours a late start.
        has_codec_config = codec != "aac" or stream.codec_context.extradata
        if self.retiming == Retiming() and re.fullmatch(self.copied_codecs, codec) and has_codec_config:
            return self._add_copied_track(stream)
        if stream.index not in self.decodable_indices:
            return None
        # An MP4 is for phones and browsers, so it gets AAC unless lossless audio is requested.
        lossless = self.lossless_audio or (is_lossless(stream.codec_context) and self.container_format != "mp4")
        output_stream = self._copy_stream_metadata(
            add_audio_stream(self.output, stream.codec_context, lossless), stream
        )
        return AudioEncoder(stream, output_stream, self.origin, self.retiming)

    def _add_subtitle_track(self, stream: Any, codec: str) -> PacketConverter | None:
        if self.container_format == "matroska" and codec not in ("mov_text", "text", "unknown"):
            return self._add_copied_track(stream)
        if codec not in _TEXT_SUBTITLE_CODECS:
            return None
        if codec == _SUBTITLE_ENCODERS[self.container_format] and self.retiming == Retiming():
            return self._add_copied_track(stream)
        output_stream, time_base = (
            self._copy_stream_metadata(self.output.add_mux_stream(_SUBTITLE_ENCODERS[self.container_format]), stream),
            Fraction(1, 1000),
        )
        output_stream.time_base = time_base

        def convert_packet(packet: Any) -> Iterator[av.Packet]:
            if packet is not None and (text := _extract_plain_text(bytes(packet), codec)):
                text = (
                    html.escape(text.decode(errors="replace"), quote=False).encode()
                    if self.container_format == "webm"
                    else text
                )
                cue = av.Packet(len(text).to_bytes(2) + text if self.container_format in ("mp4", "mov") else text)
                cue.stream, cue.time_base = output_stream, time_base
                cue.pts = cue.dts = max(0, round(self._get_output_seconds(packet) / time_base))
                cue.duration = round((packet.duration or 0) * packet.time_base * self.retiming.time_scale / time_base)
                yield cue

        return convert_packet


def _extract_plain_text(content: bytes, codec: str) -> bytes:
    if codec == "mov_text":
        return content[2 : 2 + int.from_bytes(content[:2])]
    if codec in ("ass", "ssa"):  # eight fields come before the text
        content = re.sub(rb"\{.*?\}", b"", content.split(b",", 8)[-1]).replace(rb"\N", b"\n")
    content = re.sub(rb"</?(?:[biu]|font\b[^>]*)>", b"", content)[: 2**16 - 1]
    return html.unescape(content.decode(errors="replace")).encode() if codec == "webvtt" else content
