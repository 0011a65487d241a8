"""Which of an xarray `DataArray`'s dimensions are its time, rows, columns and channels."""

from typing import Any

MEMBER = "member"
_TIME_NAMES = {"time", "t", "times", "valid_time", "step", "frame", "frames", "date"}
_ROW_NAMES = {"y", "lat", "latitude", "rlat", "row", "rows", "height", "northing"}
_COLUMN_NAMES = {"x", "lon", "longitude", "rlon", "column", "columns", "width", "easting"}


def find_time_dimension(array: Any) -> str | None:
    """The dimension that has dates or is named like a time. Failing that, the first of three or more."""
    dated_names = [name for name in array.dims if name in array.coords and array[name].dtype.kind in "MO"]
    dated_names = [name for name in dated_names if hasattr(array[name], "dt")]
    names = [*dated_names, *(name for name in array.dims if str(name).lower() in _TIME_NAMES)]
    names.sort(key=lambda name: array.sizes[name] == 1)  # a forecast has one reference time and many steps
    return next(iter([*names, *array.dims[: array.ndim > 2]]), None)


def order_frame_dimensions(array: Any, time_dimension: str | None) -> list[str]:
    """Rows, columns, and then those that count as channels. Unless named, rows and columns are the last two."""
    names = [name for name in array.dims if name != time_dimension]
    rows, columns = ([name for name in names if str(name).lower() in known] for known in (_ROW_NAMES, _COLUMN_NAMES))
    spatial_names = [rows[-1], columns[-1]] if rows and columns else names[-2:]
    return [*spatial_names, *(name for name in names if name not in spatial_names)]
