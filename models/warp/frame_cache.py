"""Inference caches each context frame's features and each pair's flow, since consecutive windows share frames."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import ceil, sqrt

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...core.frames import map_channel_groups, normalize_pixels
from .encoder import FeaturePyramid
from .flow_estimator import FlowEstimate, FlowEstimator
from .source_frames import ContextEncoding, SourceFrameIndices


@dataclass
class EncodedFrame:
    pixels_HWC: NDArray
    encoded_size: tuple[int, ...]  # after downscaling, and before padding
    pyramid: FeaturePyramid
    flows: dict[object, FlowEstimate] = field(default_factory=dict)  # forward and backward, by the next frame's key
    key: object = field(default_factory=object)  # using the frame itself as the key would keep it in memory


def compute_encoded_size(size: tuple[int, ...], max_pixels: int) -> tuple[int, ...]:
    """The downscaling factor is 1.5 or an integer, for which area resampling is fastest."""
    min_factor = sqrt(size[0] * size[1] / max_pixels)
    return tuple(max(1, round(side / (1.5 if 1 < min_factor <= 1.5 else ceil(min_factor)))) for side in size)


def downscale_frame(frame_HWC: NDArray, max_pixels: int) -> Tensor:
    """`[1,C,H,W]` in [0,1]."""
    if (size := compute_encoded_size(frame_HWC.shape[:2], max_pixels)[::-1]) != frame_HWC.shape[1::-1]:
        frame_HWC = map_channel_groups(lambda part: cv2.resize(part, size, interpolation=cv2.INTER_AREA), frame_HWC)
    return torch.from_numpy(normalize_pixels(np.ascontiguousarray(frame_HWC.transpose(2, 0, 1))))[None]


def get_pair_flow(estimator: FlowEstimator, first: EncodedFrame, second: EncodedFrame) -> FlowEstimate:
    if second.key not in first.flows:
        first.flows[second.key] = estimator(_concatenate_pyramids([first, second], estimator.levels))[-1].estimate
    return first.flows[second.key]


def gather_context(
    estimator: FlowEstimator, context: Sequence[EncodedFrame], sources: SourceFrameIndices
) -> tuple[list[EncodedFrame], ContextEncoding, SourceFrameIndices]:
    """The frames and flows that `sources` refers to, and `sources` reindexed into those and moved to their device."""
    context = [*context, context[0]][: max(len(context), 2)]  # a single frame is paired with itself
    frame_indices, frame_NK = sources.frame_NK.unique(return_inverse=True)
    flow_indices, flow_2NK = torch.stack(sources[1:3]).unique(return_inverse=True)
    frames, flows = [context[index] for index in frame_indices.tolist()], []
    for direction, pair in (divmod(index, len(context) - 1) for index in flow_indices.tolist()):
        flows.append([part[direction] for part in get_pair_flow(estimator, *context[pair : pair + 2])])
    estimate = FlowEstimate(*map(torch.stack, zip(*flows, strict=True)))
    sources = SourceFrameIndices(*(part.to(estimate.flow_N2HW.device) for part in (frame_NK, *flow_2NK, *sources[3:])))
    return frames, ContextEncoding(_concatenate_pyramids(frames), estimate, frames[0].encoded_size), sources


def _concatenate_pyramids(frames: list[EncodedFrame], levels: Sequence[int] | None = None) -> FeaturePyramid:
    """If `levels` is given, the other levels hold only the first frame, which saves copying them."""

    def concatenate_levels(pyramids: Iterable[list[Tensor]]) -> list[Tensor]:
        by_level = enumerate(zip(*pyramids, strict=True))
        return [torch.cat(parts) if levels is None or level in levels else parts[0] for level, parts in by_level]

    return FeaturePyramid(*map(concatenate_levels, zip(*(frame.pyramid for frame in frames), strict=True)))
