"""Synthetic scenes: masked crops of the training data that move as layers, with ground-truth flow.

A loader worker samples the layers and their trajectories. Rendering dominates the cost, and runs on the device.
"""

from collections.abc import Callable
from string import ascii_letters, digits
from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from ..models.network import FLOW_STRIDE, Batch

LAYER_COUNT = 5
_GRAIN_SIDE = 64
_MAX_SPEED = 0.4  # as a fraction of the frame's side, between consecutive context frames


class Scene(NamedTuple):
    """F indexes context frames, then targets, and L the layers, back to front. Coordinates are in [-1,1]."""

    layers_LHWD: Tensor  # uint8, with the opacity last
    poses_FL23: Tensor  # affine maps from frame coordinates to layer coordinates
    displacements_FTL23: Tensor  # affine maps from frame coordinates to the layer's flow to each context frame
    grain_FHW: Tensor
    context_times_T: Tensor
    target_times_U: Tensor
    seed: Tensor


def draw_scene(
    sample_texture: Callable[[], NDArray], context_times_T: NDArray, target_times_U: NDArray, rng: Generator
) -> list[NDArray]:
    """Return all fields of a `Scene` except `seed`."""
    times_F = np.concatenate([context_times_T, target_times_U])
    steps_F = (times_F - target_times_U.mean()) / (np.diff(context_times_T).min() if len(context_times_T) > 1 else 1)
    camera_F6 = _draw_trajectory(steps_F, rng, rotation_scale=0.15) * (rng.random() < 0.8)
    shutter, layers, poses = rng.uniform(0, 0.4) * (rng.random() < 0.5), [], []
    for depth in range(LAYER_COUNT):
        pixels_HWC, is_overlay = sample_texture(), depth == LAYER_COUNT - 1 and rng.random() < 0.3
        size = pixels_HWC.shape[:2]
        if is_overlay:
            pixels_HWC = np.full_like(pixels_HWC, rng.choice([0, 255, 255, int(rng.integers(256))]))
            opacity_HW, trajectory_F6, start_33 = _draw_text_mask(size, rng), 0 * camera_F6, np.eye(3)
        else:
            opacity_HW = _draw_shape_mask(size, rng) if depth else np.full(size, 255, np.uint8)
            trajectory_F6 = camera_F6 * (rng.uniform(0, 1.5) if depth else 1) * (not depth or rng.random() < 0.5)
            trajectory_F6 = trajectory_F6 + _draw_trajectory(steps_F, rng, rotation_scale=1) * (depth > 0)
            start_33 = _build_affine_matrices(
                np.array([[*rng.uniform(-0.3, 0.3, 2), 0, rng.uniform(-0.15, 0.3), 0, 0]])
            )[0]
        shift_2 = (
            (trajectory_F6[-1, :2] - trajectory_F6[0, :2]) / max(abs(steps_F[-1] - steps_F[0]), 1) * size[::-1] / 2
        )
        layers.append(_apply_motion_blur(np.dstack([pixels_HWC, opacity_HW]), shutter * shift_2))
        poses.append(start_33 @ np.linalg.inv(_build_affine_matrices(trajectory_F6)))
    poses_FL33 = np.stack(poses, 1)
    displacements_FTL33 = np.linalg.inv(poses_FL33[None, : len(context_times_T)]) @ poses_FL33[:, None] - np.eye(3)
    grain_FHW = rng.standard_normal((len(times_F), _GRAIN_SIDE, _GRAIN_SIDE)) * 0.01 * rng.random() ** 3
    float_columns = (
        poses_FL33[..., :2, :],
        displacements_FTL33[..., :2, :],
        grain_FHW,
        context_times_T,
        target_times_U,
    )
    return [np.stack(layers), *(column.astype(np.float32) for column in float_columns)]


def _draw_trajectory(steps_F: NDArray, rng: Generator, rotation_scale: float) -> NDArray:
    """`[F,6]` parameters for `_build_affine_matrices`. Speeds are biased to low values, and lower for long clips."""
    speed = 2 * _MAX_SPEED * np.exp(-5.5 * rng.random() ** 1.3) / max(1, np.abs(steps_F).max() / 1.75)
    angular_speed = rotation_scale * min(speed, 0.2) * rng.random() ** 2
    scales_6 = np.array(
        [0.6 * speed, 0.4 * speed, 1.5 * angular_speed, *[0.1 * min(speed, 0.3) * rng.random() + angular_speed / 3] * 3]
    )
    velocity_6, acceleration_6 = scales_6 * rng.standard_normal((2, 6))
    jitter_F6 = scales_6 * rng.standard_normal((len(steps_F), 6)) * 0.05 * rng.random() ** 6
    return (
        np.outer(steps_F, velocity_6) + np.outer(steps_F**2 / 2, acceleration_6) * 0.5 * rng.random() ** 2 + jitter_F6
    )


def _build_affine_matrices(trajectory_F6: NDArray) -> NDArray:
    """`[F,3,3]`, from the x and y translation, rotation angle, log zoom, log aspect ratio and shear."""
    x, y, angle, log_zoom, log_aspect, shear = trajectory_F6.T
    scale_x, scale_y, cos, sin = (
        np.exp(log_zoom + log_aspect),
        np.exp(log_zoom - log_aspect),
        np.cos(angle),
        np.sin(angle),
    )
    rows = [
        [scale_x * cos, scale_y * (shear * cos - sin), x],
        [scale_x * sin, scale_y * (shear * sin + cos), y],
        [0 * x, 0 * x, 1 + 0 * x],
    ]
    return np.array(rows).transpose(2, 0, 1)


def _draw_shape_mask(size: tuple[int, ...], rng: Generator) -> NDArray:
    """An opacity mask of random blobs, thick polylines or thin polylines. A quarter of the masks are empty."""
    opacity_HW, side, kind = np.zeros(size, np.uint8), min(size), rng.random()
    for _ in range(rng.integers(1, 4) if kind < 0.75 else 0):
        centre_2 = rng.random(2) * size[::-1]
        if kind < 0.4:
            angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
            harmonics = sum(rng.normal(0, 0.4 / n) * np.cos(n * angles + rng.uniform(0, 7)) for n in range(1, 9))
            radii = side * np.exp(rng.uniform(-3.5, -1.2) + harmonics)
            outline = centre_2 + np.stack([radii * np.cos(angles), radii * np.sin(angles)], 1)
            cv2.fillPoly(opacity_HW, [outline.astype(np.int32)], (255,), cv2.LINE_AA)
        else:
            is_thin = kind > 0.6
            joints = centre_2 + rng.normal(0, side / (2 if is_thin else 8), (rng.integers(2, 6), 2)).cumsum(0)
            thickness = int(rng.integers(1, 5) if is_thin else 1 + side * rng.uniform(0.02, 0.12))
            cv2.polylines(opacity_HW, [joints.astype(np.int32)], False, (255,), thickness, cv2.LINE_AA)
    return opacity_HW


def _draw_text_mask(size: tuple[int, ...], rng: Generator) -> NDArray:
    opacity_HW, line_type = np.zeros(size, np.uint8), int(rng.choice([cv2.LINE_AA, cv2.LINE_8]))
    for _ in range(rng.integers(1, 7)):
        text, origin = "".join(rng.choice([*ascii_letters, *digits], 12)), rng.random(2) * size[::-1] - (40, 0)
        scale, thickness = rng.uniform(0.3, 1.2), int(rng.integers(1, 3))
        cv2.putText(
            opacity_HW, text, origin.astype(int).tolist(), cv2.FONT_HERSHEY_SIMPLEX, scale, (255,), thickness, line_type
        )
    return opacity_HW


def _apply_motion_blur(layer_HWD: NDArray, shift_2: NDArray) -> NDArray:
    """A box blur along the dominant axis of `shift_2`."""
    axis = int(np.abs(shift_2).argmax())
    length = 2 * int(abs(shift_2[axis]) / 2) + 1
    return layer_HWD if length == 1 else cv2.blur(layer_HWD, (1, length) if axis else (length, 1))


def render_scenes(scenes: Scene) -> Batch:
    """Every field of `scenes` has a leading batch axis."""
    layers_BLDHW = scenes.layers_LHWD.movedim(-1, 2)
    (height, width), context_count = layers_BLDHW.shape[3:], scenes.context_times_T.shape[1]
    frames_BCFHW, top_layer_BFHW = layers_BLDHW.new_zeros(()), layers_BLDHW.new_zeros(())
    grid_P3 = _build_coordinate_grid(height, width, layers_BLDHW.device)
    for depth, (layer_BDHW, poses_BF23) in enumerate(
        zip(layers_BLDHW.unbind(1), scenes.poses_FL23.unbind(2), strict=True)
    ):
        x_BF12, y_BF12, shift_BF12 = poses_BF23[:, :, None].unbind(-1)
        points_BFP2 = torch.addcmul(torch.addcmul(shift_BF12, x_BF12, grid_P3[:, :1]), y_BF12, grid_P3[:, 1:2])
        sampled_BDFP = F.grid_sample(
            layer_BDHW.contiguous() / 255, points_BFP2, "bicubic", "reflection", align_corners=False
        )
        colour_BCFHW, opacity_B1FHW = sampled_BDFP.clamp_(0, 1).unflatten(3, (height, width)).tensor_split([-1], 1)
        frames_BCFHW = torch.lerp(frames_BCFHW, colour_BCFHW, opacity_B1FHW) if depth else colour_BCFHW
        covered_BFHW = F.avg_pool2d(opacity_B1FHW[:, 0], FLOW_STRIDE, ceil_mode=True) > 0.4
        top_layer_BFHW = torch.where(covered_BFHW, depth, top_layer_BFHW)
    grain_BFHW = scenes.grain_FHW.tile(height // _GRAIN_SIDE + 1, width // _GRAIN_SIDE + 1)[..., :height, :width]
    frames_BFHWC = (frames_BCFHW + grain_BFHW[:, None]).clamp_(0, 1).mul_(255).round_().div_(255).movedim(1, -1)

    flow_size = top_layer_BFHW.shape[2:]
    is_top_layer_BFLP = (
        top_layer_BFHW.flatten(2)[:, :, None] == torch.arange(LAYER_COUNT, device=top_layer_BFHW.device)[:, None]
    )
    masked_grid_BFL3P = (
        is_top_layer_BFLP[:, :, :, None] * _build_coordinate_grid(flow_size[0], flow_size[1], top_layer_BFHW.device).T
    )
    flows_BFT2HW = torch.einsum("bftlxy,bflyp->bftxp", scenes.displacements_FTL23, masked_grid_BFL3P).unflatten(
        -1, flow_size
    )
    flows_BFT2HW = torch.stack([flows_BFT2HW[:, :, :, 0] * width / 2, flows_BFT2HW[:, :, :, 1] * height / 2], 3)
    context_BTHWC, target_BUHWC = frames_BFHWC.tensor_split([context_count], 1)
    return Batch(context_BTHWC, scenes.context_times_T, target_BUHWC, scenes.target_times_U, scenes.seed, flows_BFT2HW)


def _build_coordinate_grid(height: int, width: int, device: torch.device) -> Tensor:
    """`[H*W,3]`: the homogeneous coordinates (x, y, 1) of the pixel centres."""
    x, y = (torch.linspace(1 / side - 1, 1 - 1 / side, side, device=device) for side in (width, height))
    return F.pad(torch.stack(torch.meshgrid(x, y, indexing="xy"), -1).flatten(0, 1), (0, 1), value=1)
