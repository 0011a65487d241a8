"""Format 2's warp with a motion denoiser (`sketcher_depth`) or with layers (`layers`), on today's flow network."""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise

import torch
from torch import Tensor

from ..network import Batch, WindowPredictor
from ..spec import ClipSpec
from ..sprites.decomposition import Decomposition, decompose_frames
from ..sprites.settings import MAX_FRAME_PIXELS
from ..sprites.trajectories import sample_trajectories
from ..sprites.trajectory_prior import TrajectoryPrior
from ..warp.frame_cache import EncodedFrame, get_pair_flow
from ..warp.model import WarpModel
from ..warp.refiner import FlowRefiner
from ..warp.settings import FLOW_LEVEL
from ..warp.source_frames import TargetEncoding
from .denoiser import MotionDenoiser
from .layer_tracking import compute_layer_residual_flow, track_layers
from .settings import LegacyWarpSettings

_BLACK_LEVEL, _MIN_BLACK_FRACTION = 0.05, 0.5  # of the pixels, for the frames to be decomposed into sprites


class LegacyWarpModel(WarpModel):
    has_independent_targets = False
    settings: LegacyWarpSettings  # pyright: ignore[reportIncompatibleVariableOverride]

    def __init__(self, settings: LegacyWarpSettings, clip: ClipSpec) -> None:
        super().__init__(settings, clip)
        self.trajectory_prior = TrajectoryPrior(settings.path_width, settings.path_depth) if settings.layers else None
        self.denoiser = MotionDenoiser(settings) if settings.sketcher_depth else None
        if self.denoiser:
            self.refiners[0] = FlowRefiner(settings, clip.frame.channels, 0, settings.refiner_widths[0])

    @property
    def stochastic(self) -> bool:
        return self.stage == "stochastic"

    @property
    def can_interpolate(self) -> bool:
        return False

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        raise NotImplementedError("A legacy model supports only inference.")

    def get_flow_reuse_predictor(self) -> WindowPredictor:
        return self if self.denoiser or self.stochastic else super().get_flow_reuse_predictor()

    def get_max_targets(self, pixel_count: int) -> int:
        """The denoiser attends over the targets of one pass, so they are consistent with one another."""
        return max(super().get_max_targets(pixel_count), self.clip.length * self.stochastic)

    def sample(
        self,
        context: Sequence[EncodedFrame],
        context_times_T: Tensor,
        target_times_T: Tensor,
        seed_groups: Sequence[Sequence[int]],
        temperature: float,
    ) -> Iterator[Tensor]:
        sample = self._sample_with_layers if self.stochastic else super().sample
        sample = self._sample_with_denoiser if self.denoiser else sample
        return sample(context, context_times_T, target_times_T, seed_groups, temperature)

    def _sample_with_denoiser(
        self,
        context: Sequence[EncodedFrame],
        context_times_T: Tensor,
        target_times_T: Tensor,
        seed_groups: Sequence[Sequence[int]],
        temperature: float,
    ) -> Iterator[Tensor]:
        assert self.denoiser
        frames, encoding, targets = self.encode_window(context, context_times_T, target_times_T)
        conditioning = self.denoiser.encode_conditioning(encoding, targets)
        for seeds in seed_groups:
            prediction = self.denoiser.sample_prediction(conditioning, seeds, temperature * self.stochastic)
            corrected = _correct_linear_flow(targets.repeat_targets(len(seeds)), *prediction[1:3])
            output_NHWC = self.synthesize_targets(frames, encoding, corrected, prediction.hidden_NDHW)
            yield output_NHWC.unflatten(0, (len(seeds), -1))

    def _sample_with_layers(
        self,
        context: Sequence[EncodedFrame],
        context_times_T: Tensor,
        target_times_T: Tensor,
        seed_groups: Sequence[Sequence[int]],
        temperature: float,
    ) -> Iterator[Tensor]:
        assert self.trajectory_prior
        decomposition, times = self._decompose_context(context), (context_times_T.tolist(), target_times_T.tolist())
        context_LT2 = decomposition.positions_BLT2[0] if decomposition else self._track_context(context)
        groups = sample_trajectories(
            self.trajectory_prior, context_LT2, *times, context[0].encoded_size, [*chain(*seed_groups)], temperature
        ).split([*map(len, seed_groups)])
        if decomposition and decomposition.is_accurate_B.item():
            yield from (decomposition.render_frames(group_SLU2).movedim(2, -1) for group_SLU2 in groups)
            return
        frames, encoding, targets = self.encode_window(context, context_times_T, target_times_T)
        keys = [frame.key for frame in context]
        frames_ML2 = context_LT2.transpose(0, 1)[[keys.index(frame.key) for frame in frames]]
        for group_SLU2 in groups:
            repeated = targets.repeat_targets(len(group_SLU2))
            source_NKL2, target_NL2 = frames_ML2[repeated.sources.frame_NK], group_SLU2.transpose(1, 2).flatten(0, 1)
            corrected = _correct_linear_flow(
                repeated, 1, compute_layer_residual_flow(repeated, source_NKL2, target_NL2)
            )
            yield self.synthesize_targets(frames, encoding, corrected).unflatten(0, (len(group_SLU2), -1))

    def _decompose_context(self, context: Sequence[EncodedFrame]) -> Decomposition | None:
        """None unless the frames are small and mostly black."""
        height, width, channel_count = context[0].pixels_HWC.shape
        if context[0].encoded_size != (height, width) or height * width > MAX_FRAME_PIXELS:
            return None
        frames_TCHW = torch.cat([frame.pyramid.images[0][:, :channel_count, :height, :width] for frame in context])
        is_black = (frames_TCHW.amax(1) < _BLACK_LEVEL).float().mean() > _MIN_BLACK_FRACTION
        return decompose_frames(frames_TCHW[None], self.settings.layers) if is_black else None

    def _track_context(self, context: Sequence[EncodedFrame]) -> Tensor:
        """`[L,T,2]`. A single frame is paired with itself."""
        pairs = [*pairwise(context)] or [(context[0], context[0])]
        flows_2G2HW = torch.stack([get_pair_flow(self.flow_estimator, *pair).flow_N2HW for pair in pairs], 1)
        stride = self.settings.stride << FLOW_LEVEL
        return track_layers(flows_2G2HW, context[0].encoded_size, stride, self.settings.layers)[:, : len(context)]


def _correct_linear_flow(targets: TargetEncoding, scale: Tensor | float, residual_NK2HW: Tensor) -> TargetEncoding:
    flows = targets.flows
    return targets._replace(flows=flows._replace(linear_flow_NK2HW=flows.linear_flow_NK2HW * scale + residual_NK2HW))
