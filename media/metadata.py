"""Copying a video's tags, chapters, timecode, attachments and cover art into the output container."""

import re
from collections.abc import Mapping
from fractions import Fraction
from itertools import islice
from typing import Any

import av
from av.container import InputContainer, OutputContainer
from av.stream import Disposition

from .audio import Retiming
from .frame_sources import VideoFile
from .timecode import convert_timecode

# Tags that describe the input's encoding, and would be false in the output.
_ENCODING_TAG = re.compile(
    r"(encoder|encoder_options|software|major_brand|minor_version|compatible_brands|vendor_id|handler_name|alpha_mode"
    r"|duration|bps|number_of_\w+|_statistics_\w+|itunsmpb|variant_bitrate)(-\w+)?|location-\w+"
)
TIMECODE_TAGS = ("timecode", "reel_name")  # FFmpeg reports them on the container, the video or a data stream
# The tags that FFmpeg writes without the `use_metadata_tags` flag.
_COMMON_TAGS = {"title", "artist", "album", "date", "comment", "description", "genre", "copyright", "keywords"}
_COMMON_TAGS |= {"location", "creation_time", *TIMECODE_TAGS}
_STANDARD_TAGS = {
    "mov": _COMMON_TAGS | {"make", "model"},
    "mp4": _COMMON_TAGS
    | {"album_artist", "composer", "grouping", "lyrics", "synopsis", "show", "episode_id", "network", "episode_sort"}
    | {"season_number", "media_type", "hd_video", "gapless_playback", "compilation", "track", "disc"},
}
_COVER_FORMATS = {"mjpeg": ("jpg", "image/jpeg"), "png": ("png", "image/png"), "bmp": ("bmp", "image/bmp")}
_CHAPTER_TIME_BASE = Fraction(1, 1000)


def select_content_tags(tags: Mapping[str, str]) -> dict[str, str]:
    """Without the tags that describe the encoding, empty values and the undefined language."""
    return {
        key: value
        for key, value in tags.items()
        if value and not _ENCODING_TAG.fullmatch(key.lower()) and (key.lower(), value) != ("language", "und")
    }


def get_cover_streams(container: InputContainer) -> list[Any]:
    """Chapter thumbnails are attached pictures too, and are excluded."""
    flags = Disposition.attached_pic | Disposition.timed_thumbnails
    return [stream for stream in container.streams.video if stream.disposition & flags == Disposition.attached_pic]


def copy_tags(source: InputContainer, source_video: Any, output: OutputContainer, output_video: Any) -> None:
    container_format = output.format.name
    for tags, output_tags in ((source.metadata, output.metadata), (source_video.metadata, output_video.metadata)):
        excluded_keys = TIMECODE_TAGS if container_format == "matroska" else (*TIMECODE_TAGS, "stereo_mode")
        output_tags |= {
            key: value for key, value in select_content_tags(tags).items() if key.lower() not in excluded_keys
        }
    if container_format in _STANDARD_TAGS:
        has_custom_tags = {key.lower() for key in output.metadata} - _STANDARD_TAGS[container_format]
        # The flag replaces the iTunes tag list, which is also where an MP4 stores its cover.
        if has_custom_tags and not (container_format == "mp4" and get_cover_streams(source)):
            output.container_options["movflags"] += "+use_metadata_tags"


def copy_timecode(
    source: InputContainer, output_video: Any, input_rate: Fraction, output_rate: Fraction, retiming: Retiming
) -> None:
    tags = {key.lower(): value for owner in (source, *source.streams) for key, value in owner.metadata.items()}
    prepended_count = round(retiming.delay * output_rate)
    if timecode := convert_timecode(tags.get("timecode", ""), input_rate, output_rate, prepended_count):
        output_video.metadata.update({key: tags[key] for key in TIMECODE_TAGS if key in tags}, timecode=timecode)


def copy_chapters(source: InputContainer, output: OutputContainer, origin: float, retiming: Retiming) -> None:
    """`origin` is the time of the input's first frame, in seconds."""

    def convert_time(timestamp: int, time_base: Any) -> int:
        seconds = float(timestamp * time_base) - origin
        return round((seconds * retiming.time_scale + retiming.delay) / _CHAPTER_TIME_BASE) if seconds > 0 else 0

    output.set_chapters(
        [
            {
                "id": chapter_id,
                "start": convert_time(chapter["start"], chapter["time_base"]),
                "end": convert_time(max(chapter["start"], chapter["end"]), chapter["time_base"]),
                "time_base": _CHAPTER_TIME_BASE,
                "metadata": chapter.get("metadata", {}),
            }
            for chapter_id, chapter in enumerate(source.chapters(), 1)
        ]
    )


def copy_attachments(source_file: VideoFile, output: OutputContainer) -> list[av.Packet]:
    """Add attached files and cover art. Returns the cover packets, to be muxed after the header is written."""
    container_format, cover_packets = output.format.name, []
    with source_file.open() as video:
        cover_streams = get_cover_streams(video.container)
        packets = (packet for packet in video.container.demux(cover_streams) if packet.size)
        for packet in islice(packets, len(cover_streams)):
            stream: Any = packet.stream
            tags = {key.lower(): value for key, value in stream.metadata.items()}
            codec_name = stream.codec_context.name if stream.codec_context else None
            if container_format == "matroska":
                suffix, mimetype = _COVER_FORMATS.get(codec_name or "", ("bin", "application/octet-stream"))
                file_name = tags.get("filename", f"cover.{suffix}")
                output.add_attachment(file_name, tags.get("mimetype", mimetype), bytes(packet))
            elif container_format == "mp4" and codec_name in _COVER_FORMATS:
                packet.stream = output.add_stream_from_template(stream, opaque=True)
                packet.pts = packet.dts = 0
                cover_packets.append(packet)
        if container_format == "matroska":
            for stream in video.container.streams.attachments:
                output.add_stream_from_template(stream)
    return cover_packets
