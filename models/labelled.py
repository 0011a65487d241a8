"""`Model.predict` on an xarray `DataArray`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.dimensions import MEMBER, find_time_dimension, order_frame_dimensions
from ..core.errors import require


def is_data_array(value: object) -> bool:
    """Without importing xarray."""
    return type(value).__name__ == "DataArray" and type(value).__module__.startswith("xarray")


def predict_data_array(
    predict: Callable[[NDArray, NDArray, NDArray], NDArray],
    context: Any,
    times: ArrayLike | None,
    target_times: ArrayLike | None,
) -> Any:
    """The result has the dimensions of `context` after `member`, and its other coordinates and attributes."""
    import xarray as xr

    time_dimension = find_time_dimension(context)
    require(
        time_dimension and context.ndim in (3, 4),
        f"context must have a time and 2 or 3 more dimensions, got {context.dims}.",
    )
    labels_T, target_labels_U = (
        np.asarray(context[time_dimension] if times is None else times),
        np.asarray(target_times),
    )
    require(
        target_labels_U.ndim == 1, f"target_times must be a list of times, got the shape {[*target_labels_U.shape]}."
    )
    interval = np.sort(steps := np.diff(np.sort(labels_T)))[(len(steps) - 1) // 2] if len(labels_T) > 1 else None
    require(interval, "context must have two or more distinct times, whose median interval is one frame.")
    if labels_T.dtype.kind == "M" and target_labels_U.dtype.kind in "iuf":  # frames from the first time
        target_labels_U = labels_T.min() + target_labels_U * interval.astype("m8[ns]")  # pyright: ignore
    elif labels_T.dtype.kind == "M":
        target_labels_U = target_labels_U.astype("M8[ns]")
    frame_times = ((labels - labels_T.min()) / interval for labels in (labels_T, target_labels_U))
    dimensions = time_dimension, *order_frame_dimensions(context, time_dimension)
    values = context.transpose(*dimensions).values
    values = values.astype(np.float32) if values.dtype == np.uint8 and context.ndim == 3 else values
    frames = predict(values.reshape(*values.shape[:3], -1), *frame_times)
    coordinates = {name: value for name, value in context.coords.items() if time_dimension not in value.dims}
    coordinates |= {time_dimension: target_labels_U, MEMBER: np.arange(len(frames))}
    frames = frames.reshape(*frames.shape[:2], *values.shape[1:])
    return xr.DataArray(frames, coordinates, (MEMBER, *dimensions), context.name, context.attrs).transpose(
        MEMBER, *context.dims
    )
