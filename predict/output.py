"""The output locations and output format of `predict`."""

import re
from collections.abc import Iterator
from fractions import Fraction

from upath import UPath

from ..core.errors import require
from ..core.locks import require_absent
from ..media.array_writer import ArrayLayout
from ..media.arrays import ArrayFile
from ..media.audio import Retiming
from ..media.clock import Clock
from ..media.discovery import VIDEO_SUFFIXES
from ..media.encoding import CONTAINERS, choose_encoding
from ..media.frame_sources import VideoFile
from ..media.gif_writer import MAX_GIF_RATE
from ..media.hardware_codecs import enable_hardware_encoding
from ..media.output_format import Output
from ..media.reader import Reader
from .options import MAX_FACTOR, PredictOptions
from .timeline import count_output_frames

# Excludes `.v2` and `.5x`, which are common in directory names.
_FILE_SUFFIX = re.compile(r"\.(?!v\d+$)([a-z][a-z0-9]{0,6}|7z)")
_BIT_RATE_MARGIN = 1.1
_EFFICIENT_CODECS = ("hevc", "vp9", "av1")
_H264_BIT_RATE_RATIO = 1.5  # H.264 needs this many times their bits for the same quality


def is_array(out: UPath) -> bool:
    return out.suffix.lower() == ".npy" or is_netcdf(out)


def is_netcdf(out: UPath) -> bool:
    """One such file holds all the samples."""
    return out.suffix.lower() == ".nc"


def is_file_output(out: UPath) -> bool:
    return out.suffix.lower() in CONTAINERS or is_array(out)


def list_sample_locations(out: UPath, samples: int) -> list[UPath]:
    names = (
        f"{out.stem}-{number}{out.suffix}" if is_file_output(out) else f"{out.name}/sample-{number}"
        for number in range(1, samples + 1)
    )
    return [out] if samples == 1 or is_netcdf(out) else [out.parent / name for name in names]


def list_output_locations(out: UPath, samples: int, is_directory: bool) -> list[UPath]:
    """`is_directory`: whether --out ends in a slash, which permits a directory name with a file suffix."""
    suffix = out.suffix.lower()
    is_file = is_file_output(out)
    has_file_suffix = suffix in VIDEO_SUFFIXES or _FILE_SUFFIX.fullmatch(suffix)
    require(
        is_file or is_directory or not has_file_suffix or out.is_dir(),
        f"--out {out.name} has the unsupported suffix {suffix}. Name an .mp4, a .mov, an .mkv, a .webm, a .gif, an "
        f".npy or a .nc. For a directory of PNGs with this name, write {out.name}/.",
    )
    locations = list_sample_locations(out, samples)
    for location in locations if is_file else [out]:
        require_absent(location)
    return locations


def plan_output(reader: Reader, out: UPath, options: PredictOptions, clip_count: int) -> tuple[Output, list[str]]:
    """Return the output's format, and notes on what that format cannot store."""
    clock, video_format, container = reader.clock, reader.video_format, CONTAINERS.get(out.suffix.lower())
    input_rate = options.input_fps or clock.rate
    factor = options.compute_factor(input_rate)
    require(
        factor <= MAX_FACTOR, f"--fps is {float(factor):.4g} times the input's rate, and the limit is {MAX_FACTOR}."
    )
    rate = input_rate if options.slow else input_rate * factor
    require(
        container != "gif" or rate <= MAX_GIF_RATE,
        f"A GIF plays at most {MAX_GIF_RATE} frames a second, and this has {float(rate):g}. "
        "Write an .mp4, or use --slow.",
    )
    require(
        options.quality == "standard" or container not in (None, "gif"),
        f"--quality {options.quality} requires a video file. PNGs are always lossless, and a GIF has 256 colours.",
    )
    frame_source, seconds = reader.footage, float(clock.length * factor / rate)
    encoding, array_layout, notes = None, None, []
    if container and container != "gif":
        max_bit_rate = _compute_max_bit_rate(reader, container, factor, seconds)
        encoding = choose_encoding(container, video_format, options.quality, max_bit_rate, seconds)
        if options.hardware_codecs and (hardware_encoding := enable_hardware_encoding(encoding, video_format.frame)):
            encoding = hardware_encoding
        elif options.hardware_codecs:
            notes.append(f"NVENC cannot encode this output on this machine, so {encoding.codec} did.")
    elif is_array(out):
        frame_count = count_output_frames(clock.length, factor) + (options.past or options.future or 0)
        array_layout = ArrayLayout(
            "THWC" if is_netcdf(out) else _get_array_axes(reader), clip_count, frame_count, reader.nodata_encoding
        )
    fills_by_number = options.fill is not None and container is None and not is_netcdf(out)
    output = Output(
        video_format,
        rate,
        frame_source,
        has_constant_rate=not is_netcdf(out) and (fills_by_number or has_uniform_timing(clock, options, factor)),
        container_format=container,
        encoding=encoding,
        retiming=Retiming(float(factor * clock.rate / rate), float((options.past or 0) / rate)),
        array_layout=array_layout,
        keeps_names=fills_by_number,
        lossless_audio=options.quality == "lossless",
        sample_count=options.samples,
        netcdf_timing=(float(factor), options.past or 0) if is_netcdf(out) else None,
    )
    return output, [*_describe_frame_changes(reader, output), *notes]


def _compute_max_bit_rate(reader: Reader, container: str, factor: Fraction, seconds: float) -> float | None:
    """Return the bit rate cap that makes the output size proportional to the input's, or None if not comparable."""
    if not isinstance(reader.footage, VideoFile) or reader.transform_description:
        return None
    with reader.footage.open() as video:
        is_efficient = video.stream.codec_context.name in _EFFICIENT_CODECS
    codec_ratio = _H264_BIT_RATE_RATIO if is_efficient and reader.video_format.depth <= 8 and container != "webm" else 1
    return 8 * reader.clock.video_bytes * max(factor, 2) * codec_ratio * _BIT_RATE_MARGIN / max(seconds, 1e-3)


def _describe_frame_changes(reader: Reader, output: Output) -> Iterator[str]:
    """One note for each property of the frames that the output format cannot store."""
    video_format, encoding, is_gif = output.video_format, output.encoding, output.container_format == "gif"
    height, width, channel_count = video_format.frame
    if video_format.colour.is_hdr and not encoding:
        yield "Only video files are marked as HDR, so these frames will look pale."
    if video_format.depth > (output_depth := encoding.depth if encoding else 8 if is_gif else video_format.depth):
        yield f"The input has {video_format.depth} bits per channel, and the output has {output_depth}."
    if channel_count == 4 and encoding and not encoding.has_alpha:
        yield "This kind of file has no alpha, so the frames lie over black."
    if channel_count == 4 and is_gif and not reader.footage.name.lower().endswith(".gif"):
        yield "A GIF has 1-bit alpha, so pixels under half opacity are transparent and the rest are opaque."
    if encoding and encoding.needs_even_sides and (height % 2 or width % 2):
        padded_size = f"{width + width % 2}x{height + height % 2}"
        yield f"{encoding.format} requires an even size, so {width}x{height} is padded to {padded_size}."
    if video_format.pixel_aspect != 1 and not encoding:
        consequence = "so the GIF is stretched to square pixels" if is_gif else "which this output does not store"
        numerator, denominator = video_format.pixel_aspect.as_integer_ratio()
        yield f"The pixel aspect ratio is {numerator}:{denominator}, {consequence}."
    if not output.has_timestamps and not output.has_constant_rate:
        yield "The input's frame intervals vary, and this output stores no timestamps. --fps gives constant intervals."


def _get_array_axes(reader: Reader) -> str:
    if not isinstance(reader.footage, ArrayFile):
        return "THW" if reader.video_format.grey else "THWC"
    with reader.footage.open() as stack:
        return stack.axes


def has_uniform_timing(clock: Clock, options: PredictOptions, factor: Fraction) -> bool:
    """Whether the output has a constant frame rate. An integer `factor` keeps a variable input rate."""
    return clock.has_constant_rate or bool(options.fps) or factor.denominator > 1
