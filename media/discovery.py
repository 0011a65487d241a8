"""Finding the videos, image sequences and stacks under a path."""

import re
from dataclasses import replace
from posixpath import dirname, splitext
from typing import NamedTuple

from upath import UPath

from ..core.errors import UserError, require
from ..core.shards import SourceIssue
from ..core.storage import resolve_location
from ..core.streams import map_ahead
from .arrays import ARRAY_SUFFIXES, ArrayFile, TiffPages, has_multiple_pages, is_action_name, list_array_clips
from .files import File, Listing, list_files
from .frame_sources import FrameSource, ImageSequence, VideoFile
from .grid_files import GRID_SUFFIXES
from .grid_series import list_grid_series, split_zarr_stores
from .image_files import is_animated
from .joined_sources import join_sources
from .movies import translate_read_errors
from .numbering import IMAGE_SUFFIXES, NumberedImage, find_image_sequences, number_image_pair
from .palettes import find_nodata_index, has_coded_indices
from .tiffs import TIFF_SUFFIXES, open_tiff

_HEADER_THREADS = 8
IMAGE_RATE = 25  # frames per second; images and stacks have no timestamps
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".qt", ".avi", ".mkv", ".webm", ".gif", ".mpg", ".mpeg", ".m2v", ".vob", ".ts", ".mts"),
    *(".m2ts", ".wmv", ".asf", ".flv", ".f4v", ".ogv", ".3gp", ".3g2", ".mxf", ".dv", ".y4m", ".h264", ".264"),
    *(".h265", ".hevc", ".mjpeg", ".mjpg", ".ivf", ".mod", ".divx", ".rm", ".rmvb", ".apng", ".nut"),
)


class ReadOptions(NamedTuple):
    axes: str | None = None  # of an array
    variable: str | None = None  # of NetCDF, HDF5 or Zarr
    nodata: float | None = None
    keeps_values: bool = False  # whether the frames are read as data, so that a colour scale gives its indices


_DEFAULT_OPTIONS = ReadOptions()


def list_footage_files(root: UPath) -> Listing:
    """The video, image and array files under `root`. If `root` is one file, it is accepted with any suffix."""
    listing = list_files(root, inner_archives=False)
    is_single_file = len(listing.files) == 1 and not root.is_dir()
    supported_suffixes = (*VIDEO_SUFFIXES, *IMAGE_SUFFIXES, *ARRAY_SUFFIXES, *GRID_SUFFIXES)
    other_names = {file.name for file in split_zarr_stores(listing.files)[1] if file.suffix not in supported_suffixes}
    files = [file for file in listing.files if is_single_file or file.name not in other_names]
    return listing.require_files(files, "video files, numbered images or .npy stacks", root)


def group_footage(
    files: list[File], image_rate: float, options: ReadOptions
) -> tuple[list[FrameSource], list[SourceIssue]]:
    """The frame sources in `files`, and an issue for each image that belongs to no sequence."""
    files = [file for file in files if not (file.suffix == ".npy" and is_action_name(file.name) and len(files) > 1)]
    stores, files = split_zarr_stores(files)
    grid_files = stores + [file for file in files if file.suffix in GRID_SUFFIXES]
    files = [file for file in files if file.suffix not in GRID_SUFFIXES]
    video_stems = {splitext(file.name)[0] for file in files if file.suffix in VIDEO_SUFFIXES and file.suffix != ".gif"}
    # `clip1.jpg` beside `clip1.mp4` is a thumbnail, not frame 1.
    candidates = find_image_sequences(file for file in files if splitext(file.name)[0] not in video_stems)
    sequences = {
        name: images for name, images in candidates.items() if not _has_several_frames(images[0].file, options.axes)
    }
    sequence_file_names = {image.file.name for images in sequences.values() for image in images}

    def list_sources(file: File) -> list[FrameSource]:
        if file.suffix in ARRAY_SUFFIXES:
            return list_array_clips(file, image_rate, options.axes)
        if file.suffix in VIDEO_SUFFIXES or file.suffix not in IMAGE_SUFFIXES or is_animated(file):
            return [VideoFile(file.name, file)]
        return [TiffPages(file.name, file, image_rate, options.axes)] if has_multiple_pages(file, options.axes) else []

    sources: list[FrameSource] = [
        _build_sequence(name, images, image_rate, options) for name, images in sequences.items()
    ]
    sources += list_grid_series(grid_files, image_rate, options.variable)
    other_files, issues = [file for file in files if file.name not in sequence_file_names], []
    for file, file_sources in zip(other_files, map_ahead(list_sources, other_files, _HEADER_THREADS), strict=True):
        sources += file_sources
        issues += (
            [] if file_sources else [SourceIssue(source=file.name, reason="it is a lone image, not a numbered frame")]
        )
    require(not options.variable or grid_files, f"Only NetCDF, HDF5 and Zarr have variables, got {options.variable}.")
    if options.nodata is not None:
        sources = [replace(source, nodata=options.nodata) for source in sources]
    return sources, issues


def _build_sequence(name: str, images: list[NumberedImage], rate: float, options: ReadOptions) -> ImageSequence:
    has_nodata = options.nodata is not None
    is_coded = (options.keeps_values or has_nodata) and has_coded_indices(images[0].file, images[-1].file, has_nodata)
    nodata = find_nodata_index(images[0].file) if is_coded and not has_nodata else None
    return ImageSequence(name, images, rate, reads_indices=is_coded, nodata=nodata)


def _has_several_frames(file: File, axes: str | None = None) -> bool:
    return has_multiple_pages(file, axes) or is_animated(file)


def _is_image_pair(files: list[File]) -> bool:
    """Whether `files` are two still images in one directory."""
    return (
        len(files) == 2
        and dirname(files[0].name) == dirname(files[1].name)
        and all(file.suffix in IMAGE_SUFFIXES and not _has_several_frames(file) for file in files)
    )


def find_footage(path: str, options: ReadOptions = _DEFAULT_OPTIONS) -> list[FrameSource]:
    files = list_footage_files(resolve_location(path)).files
    sources, _ = group_footage(files, IMAGE_RATE, options)
    if [len(source.images) for source in sources if isinstance(source, ImageSequence)] != [2] and _is_image_pair(files):
        return [
            ImageSequence(dirname(files[0].name) or "#", number_image_pair(files), IMAGE_RATE, nodata=options.nodata)
        ]
    if not sources and len(files) == 1 and files[0].suffix in TIFF_SUFFIXES:
        with translate_read_errors(path):
            TiffPages(path, files[0], IMAGE_RATE).read_length_and_rate()  # raises if the file is damaged
            with open_tiff(files[0]) as tiff:
                suggested_axes = "T" + re.sub("[^YX]", "C", tiff.axes[1:]).replace("YX", "HW")
                require(
                    len(tiff.series) == 1,
                    f"its axes are labelled {tiff.axes}, with the sizes {[*tiff.shape]}, and none is time. If the "
                    f"first is time, give --axes {suggested_axes}",
                )
    require(
        sources,
        f"{path} holds single images, not a video or numbered frames. Put the frames in one directory, and number "
        "them in order of time, as in 0.png, 1.png, 2.png.",
    )
    return sources


def is_single_array(sources: list[FrameSource]) -> bool:
    return (
        len({(source.file.name, source.member) if isinstance(source, ArrayFile) else source.name for source in sources})
        == 1
    )


def find_clips(path: str, options: ReadOptions = _DEFAULT_OPTIONS) -> list[FrameSource]:
    """The one video or image sequence at `path`, or the clips of one array."""
    first, *others = sources = find_footage(path, options)
    if joined_source := join_sources(sources):
        return [joined_source]
    if not is_single_array(sources):
        raise UserError(
            f"{path} holds {len(sources)} videos or sequences, such as {first.name} and {others[-1].name}. Name one."
        )
    return sources
