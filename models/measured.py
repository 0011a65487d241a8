"""Predicting measured frames: their scaling, their missing pixels, and tiles for a large frame."""

import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..core.decibels import DRY_LEVEL, compress_fractions, compute_gain, expand_fractions
from ..core.values import compute_nodata_mask, denormalize_values, fill_nodata, normalize_values
from .spec import Scaling
from .tiling import MAX_UNTILED_SIDE, list_tiles
from .windows import Segment

if TYPE_CHECKING:
    from .sampler import Sampler

type Predictions = Iterator[tuple[float, NDArray]]  # `(time, [S,H,W,C])`


def predict_measured(
    sampler: Sampler, segment: Segment, context: Mapping[float, NDArray], scaling: Scaling, dtype: DTypeLike
) -> Predictions:
    """Like `sampler.run`, in the data's units. A pixel that has no data in any context frame stays NaN."""
    frames = {time: context[time] for window in segment.windows for time in window.context if time in context}
    is_large = max(next(iter(frames.values())).shape[:2]) > MAX_UNTILED_SIDE and sampler.network.settings.any_size
    return (_predict_in_tiles if is_large else _predict_whole_frames)(sampler, segment, frames, scaling, dtype)


def _predict_whole_frames(
    sampler: Sampler, segment: Segment, frames: dict[float, NDArray], scaling: Scaling, dtype: DTypeLike
) -> Predictions:
    nodata_mask_HWC = compute_nodata_mask(frames.values())
    levels = {time: fill_nodata(normalize_values(frame_HWC, scaling.range)) for time, frame_HWC in frames.items()}
    if gain := scaling.decibel_floor and compute_gain(scaling.range, scaling.decibel_floor):
        levels = {time: compress_fractions(frame_HWC, gain) for time, frame_HWC in levels.items()}
    for time, levels_SHWC in sampler.run(segment, levels):
        if sampler.network.clip.decibel_floor:
            levels_SHWC = np.where(levels_SHWC < DRY_LEVEL, 0, levels_SHWC)
        fractions_SHWC = expand_fractions(levels_SHWC, gain) if gain else levels_SHWC
        yield time, denormalize_values(np.where(nodata_mask_HWC, np.nan, fractions_SHWC), scaling.range, dtype)


def _predict_in_tiles(
    sampler: Sampler, segment: Segment, frames: dict[float, NDArray], scaling: Scaling, dtype: DTypeLike
) -> Predictions:
    """The tiles of a sample share its seed. The blended output accumulates in a temporary file."""
    shape, indices = next(iter(frames.values())).shape, {time: index for index, time in enumerate(segment.target_times)}
    with tempfile.TemporaryFile() as file:
        frame_bytes = bytes(int(np.prod(shape)) * np.dtype(dtype).itemsize)
        for _ in range(len(indices) * sampler.samples):  # on a full disk, a store to a sparse mapping raises SIGBUS
            file.write(frame_bytes)
        file.flush()
        output_USHWC = np.memmap(file, dtype, "r+", shape=(len(indices), sampler.samples, *shape))
        for rows, columns in product(*map(list_tiles, shape[:2])):
            window = rows.window, columns.window
            tiles = {time: frame_HWC[window] for time, frame_HWC in frames.items()}
            weights_HW1 = np.outer(rows.weights, columns.weights)[..., None]
            if (constant_HWC := _find_constant_tile(tiles)) is not None:
                predictions: Predictions = ((time, constant_HWC[None]) for time in indices)
            else:
                predictions = _predict_whole_frames(replace(sampler), segment, tiles, scaling, dtype)
            for time, tile_SHWC in predictions:
                output_USHWC[indices[time], :, *window] += weights_HW1 * tile_SHWC
        sampler.window_count += len(segment.windows)
        yield from ((time, np.array(output_USHWC[index])) for time, index in indices.items())


def _find_constant_tile(tiles: dict[float, NDArray]) -> NDArray | None:
    """The prediction of a tile whose data has one value, such as a dry one. None for any other tile."""
    merged_HWC = np.fmax.reduce([*tiles.values()])
    lowest, highest = np.fmin.reduce([*tiles.values()], None), np.fmax.reduce(merged_HWC, None)
    return None if lowest < highest else merged_HWC
