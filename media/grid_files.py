"""Opening one NetCDF file, HDF5 file or Zarr store with xarray, and choosing its variable."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.dimensions import find_time_dimension, order_frame_dimensions
from ..core.errors import UserError, require
from ..core.frames import require_source_size
from ..core.storage import is_local
from .files import File
from .radar_formats import convert_radar_tree, decode_packed_values
from .stacks import to_native_frame

GRID_SUFFIXES = (".nc", ".nc4", ".netcdf", ".cdf", ".h5", ".hdf", ".hdf5", ".hd5")
ZARR_MARKERS = ("zarr.json", ".zgroup")
NETCDF_LOCK = threading.RLock()  # the C library is not thread-safe, and xarray locks only its reads of values
_TIME_NAMES = ("valid_time", "time")


class Grid:
    """A file's chosen variable, as frames."""

    def __init__(self, dataset: Any, variable: str | None) -> None:
        self.dataset, self.array = dataset, dataset[_choose_variable(dataset, variable)]
        self.time_dimension = find_time_dimension(self.array)
        self.frame_dimensions = order_frame_dimensions(self.array, self.time_dimension)
        require(
            len(self.frame_dimensions) >= 2, f"its variable {self.array.name} has only the dimensions {self.array.dims}"
        )
        height, width, *channel_sizes = (self.array.sizes[name] for name in self.frame_dimensions)
        require_source_size(width, height, prod(channel_sizes))
        self.length = self.array.sizes.get(self.time_dimension, 1)

    @property
    def time_name(self) -> str | None:
        """The variable that has the frames' times."""
        dimensions = (self.time_dimension,) if self.time_dimension else ()
        names = [name for name in (*_TIME_NAMES, *dimensions) if name in self.dataset.variables]
        names = [name for name in names if self.dataset[name].dims == dimensions]
        return next((name for name in names if dimensions or self.dataset[name].dtype.kind == "M"), None)

    def read_times(self) -> NDArray | None:
        """`[T]`: dates, or numbers in the file's own unit."""
        return np.atleast_1d(self.dataset[self.time_name].values) if self.time_name else None

    def read_frame(self, index: int) -> NDArray:
        """`[H,W,C]` in the variable's units, with NaN for no data."""
        array = self.array.isel({self.time_dimension: index}) if self.time_dimension else self.array
        with NETCDF_LOCK, _translate_library_errors():
            values = to_native_frame(array.transpose(*self.frame_dimensions).values)
        if packing := self.array.encoding.get("packing"):
            values = decode_packed_values(values, packing)
        elif values.dtype == np.float64 and np.dtype(self.array.encoding.get("dtype", "f8")).itemsize <= 2:
            values = values.astype(np.float32)  # xarray unpacks short integers to doubles
        return values.reshape(*values.shape[:2], -1)


class MissingVariableError(UserError):
    pass


def _choose_variable(dataset: Any, variable: str | None) -> str:
    """Without `variable`, the only one that has rows and columns, apart from bounds and quality flags."""
    arrays = dataset.data_vars
    names = [
        name
        for name, array in arrays.items()
        if array.dtype.kind in "buif" and sum(size > 2 for size in array.shape) > 1
    ]
    if variable:
        if variable not in names:
            raise MissingVariableError(
                f"it has no variable {variable} with rows and columns. It has {', '.join(names) or 'none'}"
            )
        return variable
    ancillary_names = {name for array in arrays.values() for name in array.attrs.get("ancillary_variables", "").split()}
    ancillary_names |= {name for name in names if arrays[name].attrs.get("standard_name") == "quality_flag"}
    names = [name for name in names if name not in ancillary_names] or names
    require(names, "it has no variable with rows and columns")
    timed_names = [name for name in names if find_time_dimension(arrays[name])] or names  # not a map of latitudes
    require(
        len(timed_names) == 1,
        f"it has several variables: {', '.join(timed_names)}. Choose one with --variable, or data.variable",
    )
    return timed_names[0]


@contextmanager
def _translate_library_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, KeyError) as error:
        raise UserError(
            f"it is damaged, or is not NetCDF, HDF5 or Zarr ({getattr(error, 'strerror', None) or error})"
        ) from error


@contextmanager
def open_grid(file: File, variable: str | None) -> Iterator[Grid]:
    """For a Zarr store, `file` is one of its `ZARR_MARKERS`."""
    import xarray as xr

    with NETCDF_LOCK, _translate_library_errors(), warnings.catch_warnings(action="ignore"):
        if file.path.endswith(ZARR_MARKERS):
            require(not file.archived, "it is a Zarr store inside an archive; unpack it")
            groups = xr.open_groups(str((file.root / file.path).parent), engine="zarr", cache=False)
        else:
            require(file.size, "the file is empty")
            source = file.full_name if is_local(file.root) and not file.archived else file.read()
            groups = xr.open_groups(source, engine="netcdf4", cache=False, decode_timedelta=False)
    try:
        with NETCDF_LOCK, _translate_library_errors():
            grid = Grid(_merge_groups(groups), variable)
        yield grid
    finally:
        with NETCDF_LOCK:
            for dataset in groups.values():
                dataset.close()


def _merge_groups(groups: dict[str, Any]) -> Any:
    """One dataset. A variable in a group is named by its path, with underscores."""
    import xarray as xr

    with suppress(xr.AlignmentError):
        if len(groups) > 1 and (dataset := convert_radar_tree(xr.DataTree.from_dict(groups))) is not None:
            return dataset
    renamed = (
        group.rename({name: f"{path}/{name}".strip("/").replace("/", "_") for name in group.data_vars})
        for path, group in groups.items()
    )
    return xr.merge(renamed, compat="override", join="exact") if len(groups) > 1 else groups["/"]


def convert_to_seconds(times_T: NDArray) -> NDArray[np.float64]:
    """Seconds since 1970 for dates of any calendar. Numbers are returned unchanged."""
    if times_T.dtype.kind == "O" and not isinstance(times_T[0], datetime | str):  # cftime
        epoch = times_T[0].replace(year=1970, month=1, day=1, hour=0, minute=0, second=0, microsecond=0)
        return np.array([(time - epoch).total_seconds() for time in times_T])
    if times_T.dtype.kind in "MOUS":
        return (times_T.astype("M8[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")
    return times_T.astype(float)
