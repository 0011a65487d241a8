"""Converting an RGB model's weights into those of a grayscale model with the same output on grayscale frames."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .backbone import align_channels
from .refiner import FlowRefiner

if TYPE_CHECKING:
    from .model import WarpModel


def convert_weights_to_grayscale(rgb_model: WarpModel) -> dict[str, Tensor]:
    """Sum the weights over the three input channels, and average them over the three output channels."""
    weights, image_count = rgb_model.state_dict(), 2 * rgb_model.settings.pairs + 1
    weights["encoder.levels.0.0.weight"] = weights["encoder.levels.0.0.weight"].sum(1, keepdim=True)
    for index, refiner in enumerate(rgb_model.refiners):
        assert isinstance(refiner, FlowRefiner)
        name, pixel_count = f"refiners.{index}.backbone.input_projection.weight", refiner.patch_side**2
        rgb_count, end = image_count * 3 * pixel_count, refiner.backbone.input_count
        pixels, others = weights[name][:, :end].tensor_split([rgb_count], 1)  # the first inputs are pixels
        summed = pixels.unflatten(1, (-1, 3, pixel_count)).sum(2).flatten(1, 2)
        weights[name] = _concatenate_aligned([summed, others], 1)
        for kind in ("weight", "bias") if refiner.output_sizes[-1] else ():
            name, end = f"refiners.{index}.backbone.head.{kind}", sum(refiner.output_sizes)
            others, residual = weights[name][:end].tensor_split([end - 3 * pixel_count])  # and so are the last outputs
            weights[name] = _concatenate_aligned([others, residual.unflatten(0, (3, pixel_count)).mean(0)], 0)
    return weights


def _concatenate_aligned(parts: list[Tensor], axis: int) -> Tensor:
    """Concatenate, and zero-pad `axis` to `align_channels`."""
    joined = torch.cat(parts, axis)
    return torch.cat([joined, torch.zeros_like(joined)], axis).narrow(axis, 0, align_channels(joined.shape[axis]))
