"""Finding what the output lacks by listing the contents of both files, so that unknown kinds are reported too."""

import io
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import av
from av.container import InputContainer
from PIL import Image

from .audio import is_lossless
from .frame_sources import FrameSource, ImageSequence, VideoFile
from .metadata import TIMECODE_TAGS, get_cover_streams, select_content_tags
from .side_data import read_side_data

# Side data that decoding applies or consumes, or that describes the input's bitstream.
_IGNORED_SIDE_DATA = {"displaymatrix", "seiunregistered", "cpbproperties", "panscan", "goptimecode", "palette"}
_IGNORED_SIDE_DATA |= {"filmgrainparams", "audioservicetype", "videoencparams"}
_SIDE_DATA_NAMES = {
    "stereo3d": "3D layout",
    "spherical": "360° projection",
    "iccprofile": "ICC profile",
    "exif": "EXIF data",
    "a53cc": "closed captions",
    "masteringdisplaymetadata": "HDR mastering display",
    "contentlightlevel": "HDR light level",
    "dynamichdrplus": "HDR10+ metadata",
    **dict.fromkeys(("doviconf", "dovirpubuffer", "dovimetadata"), "Dolby Vision metadata"),
}
_IMAGE_INFO_KEYS = {"icc_profile": "iccprofile", "exif": "exif"}


class ContentItem(NamedTuple):
    name: str
    parent: str | None = None  # the item that contains it. If the output has none of those, only that one is reported


def list_input_contents(source: FrameSource) -> Counter[ContentItem]:
    if isinstance(source, VideoFile):
        with source.open() as video:
            return _list_container_contents(video.container)
    if isinstance(source, ImageSequence):
        return _list_image_contents(source.read_first_image())
    return Counter()


def list_output_contents(path: Path, is_video: bool) -> Counter[ContentItem]:
    """`path` is a finished video file, a directory of PNGs, a GIF or an array."""
    if path.is_dir():
        return _list_image_contents(next(path.iterdir()).read_bytes())
    if not is_video:
        return Counter()
    with av.logging.Capture(), av.open(f"file:{path}") as container:
        return _list_container_contents(container)


def describe_losses(input_contents: Counter[ContentItem], output_contents: Counter[ContentItem]) -> list[str]:
    """One note that names every item with a lower count in the output, or no note."""
    descriptions = []
    for item, lost_count in (input_contents - output_contents).items():
        if item.parent is None or ContentItem(item.parent) in output_contents:
            input_count = input_contents[item]
            descriptions.append(item.name + (f" ({lost_count} of {input_count})" if input_count > 1 else ""))
    return [f"Left out of the output: {', '.join(descriptions)}."] if descriptions else []


def read_image_info(content: bytes) -> dict[Any, Any]:
    """Pillow's metadata for an image file. Empty for a damaged file or a format that Pillow does not read."""
    with suppress(OSError, Image.DecompressionBombError), Image.open(io.BytesIO(content)) as image:
        return image.info
    return {}


def _list_image_contents(content: bytes) -> Counter[ContentItem]:
    info = read_image_info(content)
    return Counter(ContentItem(_SIDE_DATA_NAMES[name]) for key, name in _IMAGE_INFO_KEYS.items() if info.get(key))


def _list_container_contents(container: InputContainer) -> Counter[ContentItem]:
    contents = Counter({ContentItem("chapters"): len(container.chapters())})
    main_video, cover_streams = container.streams.best("video"), get_cover_streams(container)
    for owner in (container, *container.streams):
        for key in map(str.lower, select_content_tags(owner.metadata)):
            if key in TIMECODE_TAGS:
                contents[ContentItem(key)] = 1
            elif owner is container:
                contents[ContentItem(f"tag {key}")] = 1
    has_chapter_track = bool(container.chapters()) and container.format.name.startswith("mov")
    for stream in container.streams:
        if stream is main_video:
            contents += _list_video_contents(container, stream)
        elif stream in cover_streams:
            contents[ContentItem("cover art")] += 1
        elif stream.type == "attachment":
            contents[ContentItem(f"attachment {stream.name}")] += 1
        elif stream.type in ("audio", "subtitle"):
            contents += _list_track_contents(container, stream)
        elif stream.type == "data" and has_chapter_track and stream.name == "bin_data":
            has_chapter_track = False  # MP4 stores its chapter titles in one such track
        elif stream.type == "video" or "timecode" not in stream.metadata:
            contents[ContentItem("additional video track" if stream.type == "video" else f"{stream.type} track")] += 1
    return contents


def _list_video_contents(container: InputContainer, stream: Any) -> Counter[ContentItem]:
    side_data = read_side_data(container, stream)
    if side_data.get("stereo3d", b"").startswith(bytes(4)):  # AV_STEREO3D_2D
        del side_data["stereo3d"]
    names = [_SIDE_DATA_NAMES.get(name, f"side data {name}") for name in side_data if name not in _IGNORED_SIDE_DATA]
    for key in _get_stream_tag_keys(stream):
        names.append(_SIDE_DATA_NAMES["stereo3d"] if key == "stereo_mode" else f"video tag {key}")
    return Counter(dict.fromkeys(map(ContentItem, names), 1))


def _list_track_contents(container: InputContainer, stream: Any) -> Counter[ContentItem]:
    track_name, codec = f"{stream.type} track", stream.codec_context
    names = [f"{stream.type} tag {key}" for key in _get_stream_tag_keys(stream)]
    names += [
        f"{stream.type} side data {name}"
        for name in read_side_data(container, stream)
        if name not in _IGNORED_SIDE_DATA
    ]
    if codec and stream.type == "audio":
        names += ["audio channels"] * codec.channels + ["lossless audio encoding"] * is_lossless(codec)
    if codec and codec.name in ("ass", "ssa"):
        names.append("subtitle styling")
    return Counter([ContentItem(track_name), *(ContentItem(name, track_name) for name in names)])


def _get_stream_tag_keys(stream: Any) -> list[str]:
    keys = ("title" if key == "name" else key for key in map(str.lower, select_content_tags(stream.metadata)))
    return [key for key in keys if key not in (*TIMECODE_TAGS, "creation_time")]
