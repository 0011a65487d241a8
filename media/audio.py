"""Re-encoding an audio track, with an optional delay and change of speed."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from math import ceil, log2
from typing import Any, NamedTuple, cast

import av
import av.filter
import av.logging
from av.container import InputContainer, OutputContainer
from av.error import FFmpegError

from .deinterlace import drain_filter_graph

_BIT_RATE_PER_CHANNEL = 96_000
_DEFAULT_SAMPLE_RATE = 48_000
_LAYOUTS_BY_COUNT = ("mono", "stereo", "3.0", "4.0", "5.0", "5.1", "6.1", "7.1")
_MAX_CHANNELS = len(_LAYOUTS_BY_COUNT)  # of every encoder but PCM
# The channel layouts that each lossy format defines and players decode, in order of channel count.
_LAYOUTS = {
    "aac": ("mono", "stereo", "3.0", "4.0", "quad", "5.0", "5.1", "6.1", "7.1"),
    "libopus": ("mono", "stereo", "3.0", "quad", "5.0", "5.1", "6.1", "7.1"),
}


class Retiming(NamedTuple):
    """Maps input seconds, counted from the first video frame, to `seconds * time_scale + delay` in the output."""

    time_scale: float = 1.0
    delay: float = 0.0


def is_lossless(codec_context: Any) -> bool:
    if codec_context.name == "dca":
        return (codec_context.profile or "").startswith("DTS-HD MA")
    return codec_context.codec.lossless


def find_decodable_audio(container: InputContainer) -> set[int]:
    """The indices of the audio streams in which at least one packet decodes."""
    streams, indices = [stream for stream in container.streams.audio if stream.codec_context], set()
    with av.logging.Capture(), suppress(FFmpegError):  # the frame reader reports a damaged container
        for packet in container.demux(*streams) if streams else ():
            with suppress(FFmpegError):
                if packet.stream_index not in indices and packet.decode():
                    indices.add(packet.stream_index)
            if len(indices) == len(streams):
                break
    return indices


def add_audio_stream(container: OutputContainer, source: Any, lossless: bool) -> Any:
    """Add an encoded stream with the channels and, if the encoder supports it, the sample rate of codec `source`."""
    container_format = container.format.name
    if lossless and container_format != "webm":
        sample_format = "s16" if source.format.bits <= 16 else "s32"
        uses_flac = container_format != "mov" and source.channels <= _MAX_CHANNELS
        layout = _assign_speakers(source.layout) if source.channels <= _MAX_CHANNELS else source.layout.name
        encoder_name = "flac" if uses_flac else "pcm_s16le" if sample_format == "s16" else "pcm_s24le"
        return container.add_stream(encoder_name, source.sample_rate, layout=layout, format=sample_format)
    encoder_name = "libopus" if container_format == "webm" else "aac"
    is_supported = encoder_name == "aac" and source.sample_rate in (av.Codec("aac", "w").audio_rates or ())
    layout = choose_layout(_assign_speakers(source.layout), encoder_name)
    channel_count = av.AudioLayout(layout).nb_channels
    return container.add_stream(
        encoder_name,
        source.sample_rate if is_supported and source.sample_rate >= 32_000 else _DEFAULT_SAMPLE_RATE,
        # With the default mapping family, FFmpeg permutes the channels of 5.0 and 6.1.
        {"mapping_family": "1"} if encoder_name == "libopus" and channel_count > 2 else {},
        layout=layout,
        bit_rate=_BIT_RATE_PER_CHANNEL * channel_count,
    )


def _assign_speakers(layout: av.AudioLayout) -> str:
    """The name of `layout`. If it has no speaker positions, the usual layout for its first eight channels."""
    has_speakers = not layout.name.endswith(" channels") and not layout.name.startswith("ambisonic")
    return layout.name if has_speakers else _LAYOUTS_BY_COUNT[min(layout.nb_channels, _MAX_CHANNELS) - 1]


def choose_layout(source_layout: str, encoder_name: str) -> str:
    """The encoder's smallest layout that has every speaker of `source_layout`, or else as many channels."""

    def get_speakers(layout: str) -> set[str]:
        speakers = {channel.name for channel in av.AudioLayout(layout).channels}
        # With one surround pair, the resampler maps side speakers to back speakers unchanged.
        return speakers if "BL" in speakers else {{"SL": "BL", "SR": "BR"}.get(name, name) for name in speakers}

    source_speakers, layouts = get_speakers(source_layout), _LAYOUTS[encoder_name]
    if len(source_speakers) <= 2:
        return layouts[len(source_speakers) - 1]
    supersets = [layout for layout in layouts if source_speakers <= get_speakers(layout)]
    return [*supersets, *(layout for layout in layouts if len(get_speakers(layout)) >= len(source_speakers)), "7.1"][0]


class AudioEncoder:
    """Call it with each input packet, and then with None to flush. Gaps in the input are filled with silence."""

    def __init__(self, source: av.AudioStream, output: av.AudioStream, origin: float, retiming: Retiming) -> None:
        self.source, self.output, self.origin, self.retiming = source, output, origin, retiming
        self.graph: av.filter.Graph | None = None
        self.input_format: object = None
        self.sample_count = 0  # written so far
        self.damaged_packet_count = 0

    def __call__(self, packet: av.Packet | None) -> Iterator[av.Packet]:
        try:
            with av.logging.Capture():
                frames = self.source.codec_context.decode(packet)
        except FFmpegError:
            frames, self.damaged_packet_count = [], self.damaged_packet_count + 1
        for frame in frames:
            # A broadcast may change its channel layout mid-stream.
            if (input_format := (frame.format.name, frame.layout.name, frame.sample_rate)) != self.input_format:
                yield from self._filter_and_encode(None)
                self.graph, self.input_format = self._build_filter_graph(frame), input_format
            yield from self._filter_and_encode(frame)
        if packet is None:
            yield from self._filter_and_encode(None)
            yield from self.output.encode(None)

    def _filter_and_encode(self, frame: av.AudioFrame | None) -> Iterator[av.Packet]:
        if self.graph:
            self.graph.push(frame)
            for filtered_frame in drain_filter_graph(self.graph):
                filtered_frame.pts, filtered_frame.time_base = (
                    self.sample_count,
                    Fraction(1, filtered_frame.sample_rate),
                )
                self.sample_count += filtered_frame.samples
                yield from self.output.encode(filtered_frame)

    def _build_filter_graph(self, template_frame: av.AudioFrame) -> av.filter.Graph:
        (time_scale, delay), output = self.retiming, self.output.codec_context
        tempo_step_count = ceil(
            abs(log2(time_scale))
        )  # each `atempo` filter preserves pitch, and scales the speed by 0.5 to 2
        filters = [
            ("asetpts", f"PTS+({(delay - self.sample_count / output.sample_rate) / time_scale - self.origin:.6f})/TB"),
            ("aresample", f"{output.sample_rate}:async=1:first_pts=0:min_hard_comp=0.02"),
            *(("atempo", str(time_scale ** (-1 / tempo_step_count))) for _ in range(tempo_step_count)),
            ("aformat", f"sample_fmts={cast(av.AudioFormat, output.format).name}:channel_layouts={output.layout.name}"),
            ("abuffersink", None),
        ]
        if (
            layout := _assign_speakers(template_frame.layout)
        ) != template_frame.layout.name and output.channels <= _MAX_CHANNELS:
            channel_indices = "|".join(map(str, range(av.AudioLayout(layout).nb_channels)))
            filters.insert(0, ("channelmap", f"map={channel_indices}:channel_layout={layout}"))
        graph = av.filter.Graph()
        source = graph.add_abuffer(
            sample_rate=template_frame.sample_rate,
            format=template_frame.format,
            layout=template_frame.layout.name,
            time_base=self.source.time_base,
        )
        graph.link_nodes(source, *(graph.add(*filter_spec) for filter_spec in filters)).configure()
        return graph
