"""The `flow` baseline and last momentum similarity (LMS), which use optical flow. Frames are `[H,W,C]` in [0,1]."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ..media.flow import backward_warp, compute_dis_flow, compute_sample_points, convert_to_grey
from ..models.quadratic_motion import evaluate_quadratic_motion

_MIN_HALF_RESOLUTION_SIDE = 256  # from this frame size, flow at half resolution is as accurate
_INTERPOLATION_PATCH_SIZE = 6
_EXTRAPOLATION_PATCH_SIZE = 8  # extrapolation amplifies the noise of small patches
# Acceleration flow of this length, relative to the linear flow, is halved. A longer one is mostly estimation error.
_ACCELERATION_DAMPING_RATIO = 0.5


class FlowBaseline:
    """Warps context frames along their optical flow to any target time. `times` must be sorted."""

    def __init__(self, frames_THWC: NDArray, times: Sequence[float]) -> None:
        self.frames_THWC, self.times = frames_THWC, times
        self.flows: dict[tuple[int, int, int], NDArray] = {}

    def predict_frame(self, time: float) -> NDArray:
        next_index, last_index = bisect_left(self.times, time), len(self.times) - 1
        if not last_index:
            return self.frames_THWC[0]
        if 0 < next_index <= last_index:
            return self._interpolate_frame(next_index - 1, next_index, time)
        # Extrapolation uses a constant velocity and bilinear sampling: acceleration and bicubic both score lower.
        source, partner = (last_index, last_index - 1) if next_index else (0, 1)
        flow_HW2 = self._compute_velocity(source, partner, _EXTRAPOLATION_PATCH_SIZE) * (time - self.times[source])
        return backward_warp(self.frames_THWC[source], _invert_flow(flow_HW2))

    def _estimate_flow(self, source: int, partner: int, patch_size: int = _INTERPOLATION_PATCH_SIZE) -> NDArray:
        """The flow from the frame at index `source` to the frame at index `partner`, cached."""
        if (key := (source, partner, patch_size)) not in self.flows:
            is_large = min(self.frames_THWC.shape[1:3]) >= _MIN_HALF_RESOLUTION_SIDE
            source_HWC, partner_HWC = self.frames_THWC[source], self.frames_THWC[partner]
            self.flows[key] = compute_dis_flow(source_HWC, partner_HWC, patch_size, is_large)
        return self.flows[key]

    def _compute_velocity(self, source: int, partner: int, patch_size: int = _INTERPOLATION_PATCH_SIZE) -> NDArray:
        return self._estimate_flow(source, partner, patch_size) / (self.times[partner] - self.times[source])

    def _compute_flow_to_time(self, source: int, partner: int, time: float) -> NDArray:
        """The flow from frame `source` to `time`: quadratic if `source` has a neighbour opposite `partner`."""
        outer, source_time = 2 * source - partner, self.times[source]
        if not 0 <= outer < len(self.times):
            return self._compute_velocity(source, partner) * (time - source_time)
        linear_HW2, acceleration_HW2 = evaluate_quadratic_motion(
            self._estimate_flow(source, partner),
            self.times[partner] - source_time,
            self._estimate_flow(source, outer),
            self.times[outer] - source_time,
            time - source_time,
        )
        threshold_HW1 = _ACCELERATION_DAMPING_RATIO**2 * (1 + _compute_squared_norm(linear_HW2))
        return linear_HW2 + acceleration_HW2 / (1 + _compute_squared_norm(acceleration_HW2) / threshold_HW1)

    def _interpolate_frame(self, start: int, end: int, time: float) -> NDArray:
        """Blend four warps: the flows of each of the frames `start` and `end` locate a target pixel in both frames."""
        fraction = (time - self.times[start]) / (self.times[end] - self.times[start])
        total_HWC, weights_HW1 = np.zeros_like(self.frames_THWC[0]), np.zeros_like(self.frames_THWC[0, ..., :1])
        for source, partner, proximity in ((start, end, 1 - fraction), (end, start, fraction)):
            to_source_HW2 = _invert_flow(self._compute_flow_to_time(source, partner, time))
            velocity_HW2 = backward_warp(self._compute_velocity(source, partner), to_source_HW2)
            to_partner_HW2 = to_source_HW2 + velocity_HW2 * (self.times[partner] - self.times[source])
            warps = (source, to_source_HW2, 2 * proximity), (partner, to_partner_HW2, 1 - proximity)
            for index, flow_HW2, weight in warps:
                weight_HW1 = weight * (_compute_in_bounds_mask(flow_HW2) + np.float32(1e-3))
                total_HWC += weight_HW1 * backward_warp(self.frames_THWC[index], flow_HW2, cv2.INTER_CUBIC)
                weights_HW1 += weight_HW1
        return total_HWC / weights_HW1


def _invert_flow(flow_HW2: NDArray) -> NDArray:
    """Approximate the inverse with one fixed-point iteration. More iterations amplify the flow's errors."""
    return -backward_warp(flow_HW2, -flow_HW2)


def _compute_squared_norm(flow_HW2: NDArray) -> NDArray:
    return flow_HW2[..., :1] ** 2 + flow_HW2[..., 1:] ** 2


def _compute_in_bounds_mask(flow_HW2: NDArray) -> NDArray[np.bool_]:
    """`[H,W,1]`: whether the flow points to a position inside the frame."""
    (x_HW, y_HW), (height, width) = compute_sample_points(flow_HW2), flow_HW2.shape[:2]
    return ((x_HW >= -0.5) & (x_HW <= width - 0.5) & (y_HW >= -0.5) & (y_HW <= height - 0.5))[..., None]


def compute_lms(predicted_SHWC: NDArray, true_HWC: NDArray, end_HWC: NDArray) -> NDArray[np.float32]:
    """For each sample of a gap's last frame, the MSE between its flow to `end_HWC` and the true frame's flow."""
    farneback: Any = cv2.calcOpticalFlowFarneback
    end_HW = convert_to_grey(end_HWC)
    true_flow_HW2, *predicted_flows = (
        farneback(convert_to_grey(frame), end_HW, None, 0.5, 3, 15, 3, 5, 1.2, 0)
        for frame in (true_HWC, *predicted_SHWC)
    )
    return np.square(np.stack(predicted_flows) - true_flow_HW2).mean((1, 2, 3))
