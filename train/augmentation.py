"""Random crops, simulated camera motion and flips. All frames of a training clip share one draw."""

from collections.abc import Callable, Sequence
from functools import partial
from math import ceil, floor
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ..core.clips import Crop
from ..core.frames import map_channel_groups

_WARP_FLAGS = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
_KERNEL_RADIUS = 3  # the cubic kernel reads pixels within this distance of a sample point


class SpatialAugmentation(NamedTuple):
    flips: str = "none"
    crop: tuple[int, int] | None = None
    pan: int = 0

    def flip_randomly(self, frames_THWC: NDArray, rng: np.random.Generator) -> NDArray:
        if self.flips in ("horizontal", "both") and rng.random() < 0.5:
            # cv2.flip is faster than NumPy, which would copy colour frames three bytes at a time.
            flipped_frames = cv2.flip(frames_THWC.reshape(-1, *frames_THWC.shape[2:]), 1)
            frames_THWC = np.asarray(flipped_frames).reshape(frames_THWC.shape)
        return frames_THWC[:, ::-1] if self.flips in ("vertical", "both") and rng.random() < 0.5 else frames_THWC

    def crop_frames(
        self,
        read_crops: Callable[[list[Crop]], list[NDArray]],
        frame_indices: Sequence[int],
        frame_size: tuple[int, int],
        rng: np.random.Generator,
    ) -> NDArray:
        """Read a random crop of the frames at `frame_indices`, as `[T,H,W,C]`.

        If `pan` > 0, half of the clips get a constant-speed pan and zoom, with reflection padding at the frame's edges.
        """
        assert self.crop
        (top, left), (height, width) = rng.integers(np.subtract(frame_size, self.crop) + 1).tolist(), self.crop
        if not self.pan or rng.random() < 0.5:
            return np.stack(read_crops([Crop(frame_index, top, left, height, width) for frame_index in frame_indices]))
        # In pixels per frame: the centre's x and y velocity, and the edge's radial velocity. Biased to slow motion.
        *velocity, zoom_velocity = self.pan * rng.random() * rng.uniform(-1, 1, 3) * (1, 1, 0.5)
        half_size_2, crops, matrices = (np.array([width, height]) - 1) / 2, [], []
        for frame_index in frame_indices:
            time = frame_index - (frame_indices[0] + frame_indices[-1] + 1) // 2
            scale = np.exp(np.clip(time * zoom_velocity / half_size_2[0], -1, 1))
            x, y = (left, top) + half_size_2 * (1 - scale) + time * np.array(velocity)
            rows, columns = (
                _compute_source_range(y, y + scale * height, frame_size[0]),
                _compute_source_range(x, x + scale * width, frame_size[1]),
            )
            crops.append(Crop(frame_index, rows.start, columns.start, len(rows), len(columns)))
            matrices.append(np.array([[scale, 0, x - columns.start], [0, scale, y - rows.start]]))
        warp = partial(cv2.warpAffine, dsize=(width, height), flags=_WARP_FLAGS, borderMode=cv2.BORDER_REFLECT)
        warped_frames = [
            map_channel_groups(partial(warp, M=matrix), region_HWC)
            for region_HWC, matrix in zip(read_crops(crops), matrices, strict=True)
        ]
        return np.reshape(warped_frames, (len(warped_frames), height, width, -1))


def _compute_source_range(start: float, stop: float, side_length: int) -> range:
    """The pixel indices that sampling in [`start`, `stop`] reads along one axis, directly or by reflection."""
    low, high = floor(start) - _KERNEL_RADIUS, ceil(stop) + _KERNEL_RADIUS
    return range(max(0, min(low, 2 * side_length - high)), min(side_length, max(high, -low)))
