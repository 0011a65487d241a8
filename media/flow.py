"""Optical flow by DIS (dense inverse search). Frames are `[H,W,C]` in [0,1]."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ..core.frames import map_channel_groups
from ..core.values import to_uint8_image

_MIN_DIS_SIDE = 32  # DIS fails on frames too small for its pyramid


def convert_to_grey(frame_HWC: NDArray) -> NDArray[np.uint8]:
    if frame_HWC.shape[2] != 3:
        return to_uint8_image(frame_HWC.mean(2))
    return np.asarray(cv2.cvtColor(np.rint(frame_HWC.clip(0, 1) * 255).astype(np.uint8), cv2.COLOR_RGB2GRAY), np.uint8)


def compute_dis_flow(
    start_HWC: NDArray, end_HWC: NDArray, patch_size: int = 8, half_resolution: bool = False
) -> NDArray[np.float32]:
    """Flow from `start_HWC` to `end_HWC`.

    `half_resolution` omits the finest pyramid level, which is faster but too coarse for small frames.
    """
    height, width = start_HWC.shape[:2]
    padding = [(0, max(0, _MIN_DIS_SIDE - side)) for side in (height, width)]
    dis: Any = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    dis.setFinestScale(int(half_resolution))
    dis.setPatchSize(patch_size)
    dis.setPatchStride(round(patch_size / 3))
    return dis.calc(*(np.pad(convert_to_grey(frame), padding, "edge") for frame in (start_HWC, end_HWC)), None)[
        :height, :width
    ]


def compute_sample_points(flow_HW2: NDArray) -> tuple[NDArray, NDArray]:
    """The x and y coordinates that each pixel's flow vector points to."""
    rows, columns = (np.arange(side, dtype=np.float32) for side in flow_HW2.shape[:2])
    x_HW = np.add(flow_HW2[..., 0], columns, dtype=np.float32)
    y_HW = np.add(flow_HW2[..., 1], rows[:, None], dtype=np.float32)
    return x_HW, y_HW


def backward_warp(frame_HWC: NDArray, flow_HW2: NDArray, interpolation: int = cv2.INTER_LINEAR) -> NDArray:
    points = compute_sample_points(flow_HW2)
    return map_channel_groups(
        lambda channel_group: cv2.remap(channel_group, *points, interpolation, None, cv2.BORDER_REPLICATE), frame_HWC
    )
