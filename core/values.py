"""Value ranges and no-data pixels of measured frames. 8-bit frames have neither: their range is 0 to 255."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .errors import require
from .frames import normalize_pixels

ValueRange = tuple[tuple[float, float], ...]  # the values that map to 0 and 1: one pair, or one per channel
_RANGE_TOLERANCE = 0.001
_SENTINELS = (-99, -99.9, -999, -999.9, -9999, -9999.9, -99999, -999999, -32767, -32768, -(2**31) + 1, -(2**31), 9999)
_MIN_FILL_MAGNITUDE = 1e19  # fill values such as 1e20, NetCDF's 9.97e36 and GDAL's -3.4e38


def parse_range(value: object) -> ValueRange:
    """Parse `[low, high]`, `low,high`, or one such pair per channel."""
    try:
        pairs = np.array(value.split(",") if isinstance(value, str) else value, float, ndmin=2)
    except TypeError, ValueError:
        pairs = np.empty(0)
    require(pairs.size and pairs.shape[1:] == (2,), "a range is [low, high], or such a pair for each channel")
    for low, high in pairs.reshape(-1, 2).tolist():
        require(np.isfinite([low, high]).all(), f"low and high must be finite, got [{low:g}, {high:g}]")
        require(low < high, f"low must be less than high, got [{low:g}, {high:g}]")
    return _to_value_range(pairs)


def _to_value_range(pairs_C2: NDArray) -> ValueRange:
    return tuple((low, high) for low, high in pairs_C2.tolist())


def compute_channel_ranges(frames: NDArray) -> ValueRange:
    """Each channel's minimum and maximum. A channel with no data has `(inf, -inf)`."""
    channels = (frames[..., channel] for channel in range(frames.shape[-1]))
    finite_values = (values[np.isfinite(values)] if frames.dtype.kind == "f" else values for values in channels)
    return tuple(
        (float(channel_values.min()), float(channel_values.max())) if channel_values.size else (np.inf, -np.inf)
        for channel_values in finite_values
    )


def mask_nodata(values: NDArray, marker: float | None) -> NDArray:
    """Replace `marker` with NaN, in a float dtype that holds the other values."""
    if marker is None:
        return values
    is_marker = np.isclose(values, marker, 1e-7, 0) if values.dtype.kind == "f" else values == marker
    return np.where(is_marker, np.nan, values.astype(get_float_dtype(values.dtype)))


def require_no_sentinel(frame_HWC: NDArray) -> None:
    """Reject an undeclared no-data value, such as -9999, which would be predicted as if it were data.

    It is a conventional value that lies further from the channel's other values than those span.
    """
    if frame_HWC.dtype.kind == "u":
        return
    for channel, limits in enumerate(compute_channel_ranges(frame_HWC)):
        for value in limits:
            if _MIN_FILL_MAGNITUDE < abs(value) < np.inf or np.isclose(value, _SENTINELS, 1e-7, 0).any():
                values_HW = frame_HWC[..., channel].astype(np.float64)
                others = values_HW[np.isfinite(values_HW) & (values_HW != value)]
                require(
                    others.size and np.abs(others - value).min() <= np.ptp(others),
                    f"it contains {value:.10g}, far from its other values, which looks like a no-data marker; "
                    f"name it with --nodata={value:.10g}, or data.nodata",
                )


def merge_ranges(ranges: Iterable[ValueRange]) -> ValueRange:
    bounds_NC2 = np.stack(np.broadcast_arrays(*map(np.array, ranges)))
    return _to_value_range(np.stack([bounds_NC2[..., 0].min(0), bounds_NC2[..., 1].max(0)], 1))


def choose_value_range(data_range: ValueRange) -> ValueRange:
    """One range for all channels, or one per channel if any channel spans less than half of the overall range."""
    bounds_C2 = np.array([(low, high) if low <= high else (0, 1) for low, high in data_range], float)
    overall_12 = np.array([[bounds_C2.min(), bounds_C2.max()]])
    bounds_C2 = overall_12 if np.diff(bounds_C2).min() >= np.diff(overall_12).item() / 2 else bounds_C2
    bounds_C2[:, 1] += (bounds_C2[:, 0] == bounds_C2[:, 1]) * np.maximum(np.abs(bounds_C2[:, 0]), 1)
    return _to_value_range(bounds_C2)


def get_model_range(model_range: ValueRange | None, data_range: ValueRange) -> ValueRange:
    """Widen `model_range` to cover `data_range`, so that extreme input values are not clipped."""
    return merge_ranges([model_range, data_range]) if model_range else choose_value_range(data_range)


def get_display_range(data_range: ValueRange, dtype: DTypeLike) -> ValueRange:
    """The values to display as black and white."""
    low, high = min(low for low, _ in data_range), max(high for _, high in data_range)
    if np.dtype(dtype) in (np.uint8, np.uint16):
        return ((0, np.iinfo(np.dtype(dtype).name).max),)
    if low >= -_RANGE_TOLERANCE and high <= 1 + _RANGE_TOLERANCE:
        return ((0, 1),)
    return ((0, 255),) if low >= -_RANGE_TOLERANCE and 16 < high <= 255 else choose_value_range(data_range)


def normalize_values(values: NDArray, value_range: ValueRange | None) -> NDArray[np.float32]:
    """Map `value_range` to [0,1] in `values` `[...,C]`. No-data values become NaN."""
    if value_range is None or values.dtype == np.uint8:
        return normalize_pixels(values)
    low_C, high_C = np.array(value_range, get_float_dtype(values.dtype)).T
    fractions = ((values - low_C) / (high_C - low_C)).astype(np.float32, copy=False)
    fractions[np.isinf(fractions)] = np.nan
    return fractions


def denormalize_values(fractions: NDArray, value_range: ValueRange, dtype: DTypeLike) -> NDArray:
    low_C, high_C = np.array(value_range, get_float_dtype(dtype)).T
    return cast_values(low_C + fractions * (high_C - low_C), dtype)


def get_float_dtype(dtype: DTypeLike) -> np.dtype:
    """The smallest float dtype, at least float32, that represents all values of `dtype`."""
    return np.result_type(dtype, np.float32)


def cast_values(values: NDArray, dtype: DTypeLike) -> NDArray:
    if np.dtype(dtype).kind != "f":
        limits = np.iinfo(np.dtype(dtype).name)
        values = np.rint(values).clip(limits.min, limits.max)
    return values.astype(dtype, copy=False)


def to_uint8_image(frames: NDArray) -> NDArray[np.uint8]:
    """Convert values in [0,1] to uint8. No-data pixels become black."""
    return frames if frames.dtype == np.uint8 else cast_values(np.nan_to_num(frames) * 255, np.uint8)


def compute_nodata_mask(frames: Iterable[NDArray]) -> NDArray[np.bool_]:
    """A mask `[H,W,C]` that is True where no frame has data."""
    return np.logical_and.reduce([~np.isfinite(frame) for frame in frames])


def fill_nodata(frames: NDArray) -> NDArray:
    """Replace each NaN in `[...,H,W,C]` with the nearest valid value, so that a network sees no false edge."""
    if frames.dtype.kind != "f" or not np.isnan(frames).any():
        return frames
    import cv2

    planes_NHW = np.moveaxis(frames, -1, -3).copy()
    for plane_HW in planes_NHW.reshape(-1, *frames.shape[-3:-1]):
        nodata_HW = np.isnan(plane_HW)
        if nodata_HW.all():
            plane_HW[:] = 0
        elif nodata_HW.any():  # the labels number the valid pixels in row-major order, from 1
            _, nearest_HW = cv2.distanceTransformWithLabels(
                nodata_HW.astype(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
            )
            plane_HW[:] = plane_HW[~nodata_HW][np.asarray(nearest_HW, int) - 1]
    return np.ascontiguousarray(np.moveaxis(planes_NHW, -3, -1))
