"""Backward and forward warping. `stride` is the size of a grid cell in the flow's units."""

import torch
import torch.nn.functional as F
from torch import Tensor


def compute_sampling_grid(flow_NK2HW: Tensor, stride: float = 1) -> Tensor:
    """`[N,K,H,W,2]`: the flow's end points in `grid_sample`'s normalised coordinates."""
    height, width = flow_NK2HW.shape[-2:]
    x, y = (torch.linspace(1 / side - 1, 1 - 1 / side, side, device=flow_NK2HW.device) for side in (width, height))
    x_NKHW = torch.add(x, flow_NK2HW[:, :, 0], alpha=2 / (width * stride))
    y_NKHW = torch.add(y[:, None], flow_NK2HW[:, :, 1], alpha=2 / (height * stride))
    return torch.stack([x_NKHW, y_NKHW], -1)


def compute_out_of_frame_mask(flow_NK2HW: Tensor, stride: int, frame_size: tuple[int, ...]) -> Tensor:
    """`[N,K,H,W]`: whether the flow ends outside `frame_size`, which excludes the padding."""
    y, x = ((torch.arange(side, device=flow_NK2HW.device) + 0.5) * stride for side in flow_NK2HW.shape[-2:])
    x_NKHW, y_NKHW = flow_NK2HW[:, :, 0] + x, flow_NK2HW[:, :, 1] + y[:, None]
    return (x_NKHW < 0) | (x_NKHW > frame_size[1]) | (y_NKHW < 0) | (y_NKHW > frame_size[0])


def backward_warp(frames_NKCHW: Tensor, flow_NK2HW: Tensor, stride: float = 1, mode: str = "bilinear") -> Tensor:
    """Sample the frames at the flow's end points, with border padding."""
    grid_MHW2 = compute_sampling_grid(flow_NK2HW, stride).flatten(0, 1)
    warped = F.grid_sample(frames_NKCHW.flatten(0, 1).float(), grid_MHW2, mode, "border", align_corners=False)
    return warped.unflatten(0, frames_NKCHW.shape[:2])


def forward_warp(values_NKDHW: Tensor, flow_NK2HW: Tensor) -> Tensor:
    """Bilinear summation splatting, with the flow in grid cells. Values that leave the frame are discarded."""
    height, width = values_NKDHW.shape[-2:]
    columns, rows = (torch.arange(1, side + 1, device=flow_NK2HW.device) for side in (width, height))
    x = (flow_NK2HW[:, :, :1] + columns).clamp(0, width + 1)  # the output has a border, which is cropped
    y = (flow_NK2HW[:, :, 1:] + rows[:, None]).clamp(0, height + 1)
    index = (y.long() * (width + 3) + x.long()).clamp(0, (height + 2) * (width + 3) - 2)  # in range even for a NaN
    lower = values_NKDHW * y.frac()
    upper = values_NKDHW - lower
    upper_right, lower_right = upper * x.frac(), lower * x.frac()
    corners = torch.cat([upper - upper_right, upper_right, lower - lower_right, lower_right], 3).flatten(3)
    indices = torch.cat([index + offset for offset in (0, 1, width + 3, width + 4)], 3).flatten(3)
    output = corners.new_zeros(*corners.shape[:3], (height + 3) * (width + 3))
    output = output.scatter_add(3, indices.expand_as(corners), corners)
    return output.unflatten(3, (height + 3, width + 3))[..., 1:-2, 1:-2]
