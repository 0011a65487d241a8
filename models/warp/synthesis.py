"""Step 6: warp the source frames, blend them and add a residual. Only this step runs at the input's resolution."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from cv2.typing import MatLike
from numpy.typing import NDArray
from torch import Tensor

from ..resampling import resize_bilinear
from .frame_cache import EncodedFrame
from .refiner import RefinerOutput
from .source_frames import gather_rows
from .warping import backward_warp

_STRIP_PIXELS = 2**18
_UPSCALE_FLAGS, _REMAP_FLAGS = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.INTER_CUBIC | cv2.WARP_RELATIVE_MAP


class SynthesisParameters(NamedTuple):
    flow_NK2HW: Tensor
    mask_NKHW: Tensor  # K + 1 blend weights, as in `IntermediateFlow`. Their sum is a brightness gain
    residual_NCHW: Tensor
    preview_NCHW: Tensor  # an approximate prediction, to which the gain is applied if the frames were downscaled


def decode_synthesis_parameters(output: RefinerOutput) -> SynthesisParameters:
    """From the last refiner's output."""
    state = output.state.resize(output.synthesis_NDHW.shape[2:])
    split_indices = [state.mask_logits_NKHW.shape[1] + offset for offset in range(3)]
    logits_NKHW, gain_N1HW, gate_N1HW, residual_NCHW = output.synthesis_NDHW.tensor_split(split_indices, 1)
    mask_NKHW = (state.mask_logits_NKHW + logits_NKHW).softmax(1) * (1 + gain_N1HW / 4)
    residual_NCHW = residual_NCHW * gate_N1HW.sigmoid() / 4
    return SynthesisParameters(state.flow_NK2HW, mask_NKHW, residual_NCHW, output.input_blend_NCHW)


def warp_and_blend(frames_NKCHW: Tensor, flow_NK2HW: Tensor, mask_NKHW: Tensor, residual_NCHW: Tensor) -> Tensor:
    warped_NKCHW = backward_warp(frames_NKCHW, flow_NK2HW, mode="bicubic")
    candidates_NKCHW = torch.cat([warped_NKCHW, frames_NKCHW[:, :2].mean(1, keepdim=True)], 1)
    return (candidates_NKCHW * mask_NKHW[:, :, None]).sum(1) + residual_NCHW


def scale_parameters(parameters: SynthesisParameters, size: Sequence[int], shape_CHW: Sequence[int]) -> list[Tensor]:
    """The flow, mask and residual for frames of `shape_CHW`. They stay at the encoded `size`, without its padding."""
    (height, width), (channel_count, *full_size) = size, shape_CHW
    flow_NK2HW, mask_NKHW, residual_NCHW, preview_NCHW = (part[..., :height, :width] for part in parameters)
    if channel_count < residual_NCHW.shape[1]:  # grayscale frames in an RGB model
        residual_NCHW, preview_NCHW = residual_NCHW.mean(1, keepdim=True), preview_NCHW[:, :1]
    if full_size == [height, width]:
        return [flow_NK2HW, mask_NKHW, residual_NCHW]
    scaled_flows = [flow_NK2HW[:, :, 0] * (full_size[1] / width), flow_NK2HW[:, :, 1] * (full_size[0] / height)]
    gain_N1HW = mask_NKHW.sum(1, keepdim=True)  # folding it into the residual leaves a convex blend at full resolution
    return [torch.stack(scaled_flows, 2), mask_NKHW / gain_N1HW, residual_NCHW + (gain_N1HW - 1) * preview_NCHW]


def upscale_and_blend(frames_MCHW: Tensor, frame_NK: Tensor, coarse: list[Tensor]) -> Tensor:
    upscaled = (resize_bilinear(part, frames_MCHW.shape[2:]) for part in coarse)
    return warp_and_blend(gather_rows(frames_MCHW, frame_NK), *upscaled)


def synthesize_full_resolution(frames: list[EncodedFrame], frame_NK: Tensor, parameters: SynthesisParameters) -> Tensor:
    """`[N,H,W,C]`, with the size and the channels of the input frames. `frame_NK` indexes `frames`."""
    (height, width), (*full_size, channel_count) = frames[0].encoded_size, frames[0].pixels_HWC.shape
    coarse = scale_parameters(parameters, (height, width), (channel_count, *full_size))
    if full_size == [height, width]:
        frames_MCHW = torch.cat([frame.pyramid.images[0][:, :channel_count, :height, :width] for frame in frames])
        return upscale_and_blend(frames_MCHW, frame_NK, coarse).movedim(1, -1)
    if not frame_NK.is_cpu or channel_count not in (1, 3):
        frames_MHWC = torch.stack([torch.tensor(frame.pixels_HWC, device=frame_NK.device) for frame in frames])
        frames_MCHW = frames_MHWC.movedim(-1, 1).float() / _get_white_level(frames[0].pixels_HWC)
        return upscale_and_blend(frames_MCHW, frame_NK, coarse).movedim(1, -1)
    output_NHWC = torch.empty(len(frame_NK), *full_size, channel_count)
    for output_HWC, indices, *target_parameters in zip(output_NHWC, frame_NK.tolist(), *coarse, strict=True):
        sources = [frames[index].pixels_HWC for index in indices]
        _warp_and_blend_with_opencv(sources, *target_parameters, output_HWC=output_HWC.numpy())
    return output_NHWC


def _get_white_level(pixels: NDArray) -> int:
    return np.iinfo(pixels.dtype).max if pixels.dtype.kind == "u" else 1


def _warp_and_blend_with_opencv(
    frames: list[NDArray], flow_K2HW: Tensor, mask_KHW: Tensor, residual_CHW: Tensor, output_HWC: NDArray
) -> None:
    """Several times faster on a CPU than `warp_and_blend`. It upscales the parameters in strips, to bound memory."""
    height, width = output_HWC.shape[:2]
    scale_y, scale_x = residual_CHW.shape[1] / height, residual_CHW.shape[2] / width

    def upscale_strip(coarse: MatLike, rows: slice) -> MatLike:
        affine_23 = np.array([[scale_x, 0, scale_x / 2 - 0.5], [0, scale_y, scale_y * (rows.start + 0.5) - 0.5]])
        size = width, rows.stop - rows.start
        return cv2.warpAffine(coarse, affine_23, size, None, _UPSCALE_FLAGS, cv2.BORDER_REPLICATE)

    # blendLinear adds 1e-5 to the sum of its weights, which would darken the output unless they are large.
    weights = (1e3 * mask_KHW.roll(1, 0).cumsum(0)).numpy(), (1e3 * mask_KHW).numpy()
    residual_HWC, row_count = cv2.merge(list(residual_CHW.numpy())), max(1, _STRIP_PIXELS // width)
    for top in range(0, height, row_count):
        rows = slice(top, min(top + row_count, height))
        blend = cv2.addWeighted(frames[0][rows], 0.5, frames[1][rows], 0.5, 0, output_HWC[rows], cv2.CV_32F)
        for frame_HWC, (x_HW, y_HW), total_HW, weight_HW in zip(frames, flow_K2HW.numpy(), *weights, strict=False):
            offsets = upscale_strip(x_HW, rows), upscale_strip(y_HW + top, rows)
            warped = cv2.remap(frame_HWC, *offsets, _REMAP_FLAGS, None, cv2.BORDER_REPLICATE).astype(np.float32)
            cv2.blendLinear(blend, warped, upscale_strip(total_HW, rows), upscale_strip(weight_HW, rows), blend)
        cv2.scaleAdd(blend, 1 / _get_white_level(frames[0]), upscale_strip(residual_HWC, rows), output_HWC[rows])
