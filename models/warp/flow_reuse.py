"""Optional flow reuse for slow motion: only anchor targets are refined, and nearby targets rescale an anchor's flow.

It saves up to two thirds of the refiners' work. A frame then depends slightly on which other targets were requested.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, chain
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..quadratic_motion import evaluate_quadratic_motion
from ..windows import Window
from .frame_cache import EncodedFrame
from .source_frames import gather_rows
from .synthesis import SynthesisParameters, decode_synthesis_parameters, synthesize_full_resolution

if TYPE_CHECKING:
    from .model import WarpModel

_MAX_ANCHOR_DISTANCE = 1 / 8  # of a frame interval, or of a shorter gap
_MAX_FRAME_PIXELS = 2**22  # in larger frames synthesis is most of the work, and a group needs too much memory


def group_targets(context_times: list[float], target_times: list[float]) -> list[list[float]]:
    """Split one window's targets into runs of at most three. A run's anchor is its second target, if it has one."""
    if not 0 < (next_index := bisect_left(context_times, target_times[0])) < len(context_times):
        return [[time] for time in target_times]
    start, end = context_times[next_index - 1 : next_index + 1]
    groups: list[list[float]] = []
    for time in target_times:
        group = groups[-1] if groups else []
        anchor_time = [*group, time][len(group) > 0]
        # An anchor next to a context frame has a short flow, whose error rescaling would amplify.
        max_distance = min(_MAX_ANCHOR_DISTANCE * min(end - start, 1), anchor_time - start, end - anchor_time)
        if 0 < len(group) < 3 and time - group[-1] <= 1.001 * max_distance:  # with a tolerance for rounded times
            group.append(time)
        else:
            groups.append([time])
    return groups


def rescale_flow_to_time(anchor: SynthesisParameters, time_offset_NK: Tensor, delay_N: Tensor) -> SynthesisParameters:
    """Rescale flow and blend weights from the anchor time to anchor + `delay_N`, assuming quadratic motion."""
    flow_NP22HW = anchor.flow_NK2HW.unflatten(1, (-1, 2))
    offset_NP2111 = time_offset_NK.unflatten(1, (-1, 2, 1, 1, 1))
    first, second = ((flow_NP22HW[:, :, side], offset_NP2111[:, :, side]) for side in (0, 1))
    linear_NP2HW, acceleration_NP2HW = evaluate_quadratic_motion(*first, *second, delay_N.view(-1, 1, 1, 1, 1))
    flow_NK2HW = (flow_NP22HW - (linear_NP2HW + acceleration_NP2HW)[:, :, None]).flatten(1, 2)

    # A source's weight is inversely proportional to its distance in time, and the weights' sum is preserved.
    mask_NKHW, unwarped_N1HW = anchor.mask_NKHW.tensor_split([-1], 1)
    scaled_NKHW = mask_NKHW * (time_offset_NK / (time_offset_NK - delay_N[:, None]))[..., None, None]
    gain_N1HW = mask_NKHW.sum(1, keepdim=True) / (scaled_NKHW.sum(1, keepdim=True) + 1e-12)
    return anchor._replace(flow_NK2HW=flow_NK2HW, mask_NKHW=torch.cat([scaled_NKHW * gain_N1HW, unwarped_N1HW], 1))


@dataclass(frozen=True)
class FlowReusePredictor:
    """A `WindowPredictor` for a deterministic model."""

    model: WarpModel

    def split_targets(self, window: Window, pixel_count: int) -> list[list[float]]:
        if pixel_count > _MAX_FRAME_PIXELS:
            return self.model.split_targets(window, pixel_count)
        batches = batched(group_targets(*window), self.model.get_max_targets(pixel_count), strict=False)
        return [[*chain(*groups)] for groups in batches]

    def sample(
        self,
        context: Sequence[EncodedFrame],
        context_times_T: Tensor,
        target_times_T: Tensor,
        seed_groups: Sequence[Sequence[int]],
        temperature: float,
    ) -> Iterator[Tensor]:
        groups = group_targets(context_times_T.tolist(), target_times_T.tolist())
        if len(groups) == len(target_times_T):
            return self.model.sample(context, context_times_T, target_times_T, seed_groups, temperature)
        anchor_times = [group[len(group) > 1] for group in groups]
        frames, encoding, anchors = self.model.encode_window(context, context_times_T, torch.tensor(anchor_times))
        parameters = decode_synthesis_parameters(self.model.refine_flows(encoding, anchors)[-1])
        delays = [(index, time - anchor_times[index]) for index, group in enumerate(groups) for time in group]
        anchor_U, delay_U = (torch.tensor(column, device=self.model.device) for column in zip(*delays, strict=True))
        parameters = SynthesisParameters(*(gather_rows(part, anchor_U) for part in parameters))
        parameters = rescale_flow_to_time(parameters, anchors.sources.time_offset_NK[anchor_U], delay_U)
        output_UHWC = synthesize_full_resolution(frames, anchors.sources.frame_NK[anchor_U], parameters)
        return (output_UHWC.expand(len(seeds), -1, -1, -1, -1) for seeds in seed_groups)
