"""Writing a `.nc` file from one finished `.npy` for each member, with the input's coordinates and attributes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.dimensions import MEMBER
from .frame_sources import FrameSource, ImageSequence
from .grid_files import NETCDF_LOCK, convert_to_seconds, open_grid
from .grid_series import GridSeries

_DEFAULT_NAME, _TIME = "frames", "time"
_STALE_ATTRIBUTES = ("valid_range", "valid_min", "valid_max", "actual_range", "ancillary_variables", "coordinates")
_DATE_UNITS = "seconds since 1970-01-01 00:00:00"


def write_netcdf(path: Path, member_paths: Sequence[Path], source: FrameSource, frame_times_T: NDArray) -> None:
    """Each member is `[T,H,W,C]`. `frame_times_T` is in the input's frames, from its first."""
    import netCDF4

    members = [np.load(member_path, "r") for member_path in member_paths]
    with NETCDF_LOCK:
        name, attributes, stored_dimensions, frame_dimensions = _write_coordinates(path, source, members[0].shape[1:])
        with netCDF4.Dataset(path, "a") as dataset:
            time_name = next(dimension for dimension in stored_dimensions if dimension not in frame_dimensions)
            sizes = {MEMBER: len(members), time_name: len(frame_times_T)} | frame_dimensions
            for dimension in sizes.keys() - dataset.dimensions.keys():
                dataset.createDimension(dimension, sizes[dimension])
            times_T, time_attributes = _convert_frame_times(source, frame_times_T)
            _add_coordinate(dataset, time_name, times_T, time_attributes)
            _add_coordinate(dataset, MEMBER, np.arange(len(members), dtype=np.int32), {"standard_name": "realization"})
            dimensions, dtype = (MEMBER, *stored_dimensions), members[0].dtype
            fill_value = np.nan if dtype.kind == "f" else False if source.nodata is None else source.nodata
            chunk_sizes = [frame_dimensions.get(dimension, 1) for dimension in dimensions]
            variable = dataset.createVariable(
                name, dtype, dimensions, "zlib", complevel=1, chunksizes=chunk_sizes, fill_value=fill_value
            )  # pyright: ignore
            variable.setncatts(attributes)
            axes = [[*frame_dimensions].index(dimension) for dimension in stored_dimensions if dimension != time_name]
            for member_index, time_index in np.ndindex(len(members), len(frame_times_T)):
                key = (time_index if dimension == time_name else slice(None) for dimension in stored_dimensions)
                variable[member_index, *key] = (
                    members[member_index][time_index].reshape([*frame_dimensions.values()]).transpose(axes)
                )


def _add_coordinate(dataset: Any, name: str, values: NDArray, attributes: dict[str, str]) -> None:
    variable = dataset.createVariable(name, values.dtype, (name,))
    variable.setncatts(attributes)
    variable[:] = values


def _write_coordinates(
    path: Path, source: FrameSource, shape_HWC: Sequence[int]
) -> tuple[str, dict[str, Any], list[str], dict[str, int]]:
    """Write everything that does not depend on time.

    Return the variable's name, its attributes, its dimensions, and the size of each dimension of a frame.
    """
    import xarray as xr

    if not isinstance(source, GridSeries):
        xr.Dataset().to_netcdf(path, engine="netcdf4")
        sizes = dict(zip(["y", "x", "channel"][: 2 + (shape_HWC[2] > 1)], shape_HWC, strict=False))
        return _DEFAULT_NAME, {}, [_TIME, *sizes], sizes
    with open_grid(source.images[-1].file, source.variable) as grid:
        array, dataset = grid.array, grid.dataset
        kept_names = [
            name
            for name, variable in dataset.variables.items()
            if grid.time_dimension not in variable.dims
            and variable.dtype.kind != "M"
            and name not in (MEMBER, array.name)
            and (name in dataset.coords or not {*grid.frame_dimensions[:2]} <= {*variable.dims})
        ]
        static = dataset.drop_vars(dataset.variables.keys() - kept_names).reset_coords()
        static.attrs = {
            key: value for key, value in dataset.attrs.items() if key != "Conventions" or "CF" in str(value)
        }
        static.to_netcdf(path, engine="netcdf4", unlimited_dims=())
        attributes = {key: value for key, value in array.attrs.items() if key not in _STALE_ATTRIBUTES}
        if auxiliary_names := [str(name) for name in array.coords if name in static.data_vars]:
            attributes["coordinates"] = " ".join(auxiliary_names)
        renamed = {MEMBER: f"input_{MEMBER}"}
        dimensions = [renamed.get(name, name) for name in (array.dims if grid.time_dimension else (_TIME, *array.dims))]
        return (
            str(array.name),
            attributes,
            dimensions,
            {renamed.get(name, name): array.sizes[name] for name in grid.frame_dimensions},
        )


def _convert_frame_times(source: FrameSource, frame_times_T: NDArray) -> tuple[NDArray, dict[str, str]]:
    """The times in the input's unit, and their attributes. Input frames keep their exact times."""
    dates = [image.date for image in source.images if image.date] if isinstance(source, ImageSequence) else []
    attributes = {"standard_name": "time", "units": _DATE_UNITS, "calendar": "proleptic_gregorian"}
    if isinstance(source, GridSeries):
        known_times = source.times or ()
        with open_grid(source.images[0].file, source.variable) as grid:
            time = grid.dataset[grid.time_name] if grid.time_name else None
        if not source.has_dates:
            attributes = {} if time is None else dict(time.attrs)
        elif time is not None and time.dtype.kind == "O":
            attributes["calendar"] = time.encoding.get("calendar", attributes["calendar"])
    else:  # a name with only a time of day has no date
        known_times = convert_to_seconds(
            np.array([date.value for date in dates if date.template[date.template.find("%") :][:2] != "%H"], "M8[us]")
        )
    if len(known_times) < 2:
        return frame_times_T, {"long_name": "input frames since the first"}
    known_frames_T = np.array([date.time for date in dates])
    interval = np.median(np.diff(known_times) / np.diff(known_frames_T))
    overshoots_T = frame_times_T - frame_times_T.clip(known_frames_T[0], known_frames_T[-1])
    return np.interp(frame_times_T, known_frames_T, known_times) + overshoots_T * interval, attributes
