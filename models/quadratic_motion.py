"""Motion at a constant acceleration, as in Quadratic Video Interpolation (Xu et al., 2019)."""

from typing import Any


def evaluate_quadratic_motion(flow: Any, time: Any, other_flow: Any, other_time: Any, target_time: Any) -> tuple:
    """The linear flow and the acceleration flow, whose sum is the displacement at `target_time`.

    The trajectory is the parabola with displacement 0 at time 0, `flow` at `time` and `other_flow` at `other_time`.
    The linear flow extrapolates `flow` alone. The arguments are numbers, arrays or tensors that broadcast.
    """
    curvature = target_time * (target_time - time) / (other_time - time)
    return flow * (target_time / time), other_flow * (curvature / other_time) - flow * (curvature / time)
