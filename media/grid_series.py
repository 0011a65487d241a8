"""Frame sources for NetCDF, HDF5 and Zarr: one file with many times, or one file for each scan."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from ..core.errors import UserError, require
from .dates import ImageDate, find_dated_sequences, number_steps
from .files import File
from .frame_sources import FrameSource, ImageSequence, UnreadableSource
from .grid_files import ZARR_MARKERS, MissingVariableError, convert_to_seconds, open_grid
from .numbering import NumberedImage


@dataclass(frozen=True)
class GridSeries(ImageSequence):
    """Each image is one time of one file."""

    variable: str | None = None
    times: tuple[float, ...] | None = None  # of the images: seconds since 1970, or the file's own numbers
    has_dates: bool = False
    units: str = ""

    def get_image_name(self, index: int) -> str:
        return f"{index:06d}"

    def read_first_image(self) -> bytes:
        return b""

    def decode_format_samples(self) -> Iterator[NDArray]:
        return iter(())

    def _read_images(self, images: list[NumberedImage], preserve_format: bool) -> Iterator[NDArray | UserError]:
        for file, file_images in groupby(images, lambda image: image.file):
            with ExitStack() as stack:
                grid = None
                for image in file_images:
                    try:
                        grid = grid or stack.enter_context(open_grid(file, self.variable))
                        yield grid.read_frame(image.index_in_file)
                    except UserError as error:
                        yield UserError(f"cannot be used: {error}")


def split_zarr_stores(files: list[File]) -> tuple[list[File], list[File]]:
    """The outermost marker file of each store, and the files that belong to no store."""
    markers: dict[str, File] = {}
    for file in sorted(
        (file for file in files if posixpath.basename(file.name) in ZARR_MARKERS), key=lambda file: len(file.name)
    ):
        if not file.name.startswith(tuple(markers)):
            markers[file.name.removesuffix(posixpath.basename(file.name))] = file
    return [*markers.values()], [file for file in files if not file.name.startswith(tuple(markers))]


def list_grid_series(files: list[File], rate: float, variable: str | None) -> list[FrameSource]:
    """Files of one directory whose names differ only in their digits are one series, if their times say so."""
    groups = defaultdict(list)
    for file in files:
        directory, name = posixpath.split(_get_store_name(file))
        groups[posixpath.join(directory, re.sub(r"\d+", "#", name))].append(file)
    sources = [
        source for name, group in sorted(groups.items()) for source in _build_series(name, group, rate, variable)
    ]
    chosen = [source for source in sources if not isinstance(getattr(source, "error", None), MissingVariableError)]
    return chosen or sources


def _get_store_name(file: File) -> str:
    return (posixpath.dirname(file.name) or file.root.name) if file.path.endswith(ZARR_MARKERS) else file.name


@dataclass(frozen=True)
class _Header:
    file: File
    length: int
    times_T: NDArray | None
    has_dates: bool
    units: str


def _read_header(file: File, variable: str | None) -> _Header | UserError:
    try:
        with open_grid(file, variable) as grid:
            times_T, units = grid.read_times(), str(grid.array.attrs.get("units", ""))
            has_dates = times_T is not None and times_T.dtype.kind not in "iuf"
            return _Header(
                file, grid.length, None if times_T is None else convert_to_seconds(times_T), has_dates, units
            )
    except ValueError as error:
        return error if isinstance(error, UserError) else UserError(str(error))


def _build_series(name: str, files: list[File], rate: float, variable: str | None) -> list[FrameSource]:
    files = sorted(files, key=lambda file: [int(digits) for digits in re.findall(r"\d+", file.name)])
    results = {file: _read_header(file, variable) for file in files}
    headers = [header for header in results.values() if isinstance(header, _Header)]
    errors = {_get_store_name(file): error for file, error in results.items() if isinstance(error, UserError)}
    if not headers:
        return [UnreadableSource(*next(iter(errors.items())))]
    is_series = all(header.has_dates for header in headers) or all(header.length == 1 for header in headers)
    groups = (
        {name: headers}
        if is_series and len(files) > 1
        else {_get_store_name(header.file): [header] for header in headers}
    )
    notes = tuple(f"{posixpath.basename(file_name)} cannot be used: {error}" for file_name, error in errors.items())
    sources: list[FrameSource] = []
    for group_name, group in groups.items():
        try:
            sources.append(_number_scans(group_name, group, rate, variable, notes))
        except UserError as error:
            sources.append(UnreadableSource(group_name, error))
    return sources


def _number_scans(
    name: str, headers: list[_Header], rate: float, variable: str | None, notes: tuple[str, ...]
) -> GridSeries:
    """The times come from the files, or else from dates in their names. Without any, the scans are evenly spaced."""
    scans, has_dates = (
        [(header.file, index) for header in headers for index in range(header.length)],
        headers[0].has_dates,
    )
    require(scans, "it has no frames")
    times_T = None
    name_dates = {
        file: date.value for *_, images in find_dated_sequences(file for file, _ in scans) for _, file, date in images
    }
    if all(header.times_T is not None and (header.has_dates or len(headers) == 1) for header in headers):
        times_T = np.concatenate([header.times_T for header in headers if header.times_T is not None])
    elif len(name_dates) == len(scans):
        times_T, has_dates = convert_to_seconds(np.array([name_dates[file] for file, _ in scans], "M8[us]")), True
    sort_keys_T = np.arange(len(scans)) if times_T is None else times_T
    require(np.isfinite(sort_keys_T).all(), "some of its times are missing")
    order_T = sort_keys_T.argsort(kind="stable")
    steps = np.diff(sort_keys_T[order_T])
    for index in np.flatnonzero(steps == 0)[:1]:
        first_name, second_name = (_get_store_name(scans[position][0]) for position in order_T[index : index + 2])
        raise UserError(f"{first_name} and {second_name} have a frame with the same time")
    numbers, frame_times = number_steps(steps / np.quantile(steps, 0.5, method="lower") if len(steps) else steps)
    images = [
        NumberedImage(number, scans[position][0], ImageDate(datetime.min, "", time), scans[position][1])
        for position, number, time in zip(order_T, numbers, frame_times, strict=True)
    ]
    times = None if times_T is None else tuple(times_T[order_T].tolist())
    return GridSeries(
        name, images, rate, notes=notes, variable=variable, times=times, has_dates=has_dates, units=headers[0].units
    )
