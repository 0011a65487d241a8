"""A figure of measured frames in the data's units: the truth beside the predictions, at up to three lead times."""

import io
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

_MAX_ROWS, _MAX_SIDE = 3, 512
_SKEWED_MEDIAN = 0.05  # of the range; rain's median is lower, and needs a colour scale that expands low values

type Maps = Mapping[str, NDArray]  # `[U,H,W]` of the first channel, by heading, the truth first


def reduce_maps(maps: Maps) -> Maps:
    """Subsample a large frame, since a worker sends its maps to the driver."""
    stride = -(-max(next(iter(maps.values())).shape[1:]) // _MAX_SIDE)
    return {heading: np.ascontiguousarray(frames_UHW[:, ::stride, ::stride]) for heading, frames_UHW in maps.items()}


def render_maps(maps: Maps) -> bytes:
    from matplotlib import colormaps
    from matplotlib.colors import PowerNorm
    from matplotlib.figure import Figure

    true_UHW = next(iter(maps.values()))
    values_N = np.append(true_UHW[np.isfinite(true_UHW)], [] if np.isfinite(true_UHW).any() else 0)
    low, median, high = np.quantile(values_N, [0, 0.5, 1])
    norm = PowerNorm(0.4 if median - low < _SKEWED_MEDIAN * (high - low) else 1, low, high + (low == high))
    indices = np.unique(np.linspace(0, len(true_UHW) - 1, _MAX_ROWS).round().astype(int))
    figure = Figure(figsize=(2.2 * len(maps) + 1, 2.2 * len(indices) + 0.3), layout="constrained")
    grid, images = figure.subplots(len(indices), len(maps), squeeze=False), []
    for row, index in zip(grid, indices, strict=True):
        for axes, (heading, frames_UHW) in zip(row, maps.items(), strict=True):
            images.append(axes.imshow(frames_UHW[index], colormaps["viridis"].with_extremes(bad="0.8"), norm))
            axes.set(xticks=[], yticks=[], title=heading if index == 0 else "")
        row[0].set_ylabel(f"predicted frame {index + 1}")
    figure.colorbar(images[0], ax=grid, label="in the data's units")
    figure.savefig(png := io.BytesIO(), format="png", dpi=90)
    return png.getvalue()
