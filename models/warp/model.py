"""WarpModel: encode features, estimate flow, (sample motion,) project flow, refine, and warp and blend."""

from collections.abc import Iterable, Iterator, Sequence

import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from ..network import Batch, Network, WindowPredictor, draw_seeded_noise
from ..resampling import resize_area
from ..spec import ClipSpec
from .backbone import TIME_EMBEDDING_WIDTH
from .encoder import FeatureEncoder
from .flow_estimator import FlowEstimator
from .flow_reuse import FlowReusePredictor
from .frame_cache import EncodedFrame, compute_encoded_size, downscale_frame, gather_context
from .grayscale import convert_weights_to_grayscale
from .loss import compute_loss_terms, encode_context
from .projection import project_flows
from .refiner import FlowRefiner, IntermediateFlow, RefinerOutput
from .sampler import GRAY_LEVEL, MotionSampler, stack_context
from .settings import FLOW_LEVEL, WarpSettings
from .source_frames import (
    TIME_FEATURE_COUNT,
    ContextEncoding,
    SourceFrameIndices,
    TargetEncoding,
    gather_rows,
    gather_source_flows,
    select_source_frames,
)
from .synthesis import decode_synthesis_parameters, scale_parameters, synthesize_full_resolution, upscale_and_blend

_PIXELS_PER_PASS = {"cpu": 2**18, "cuda": 2**23}
_UNWARPED_LOGIT = -4.0  # the initial mask logit of the first pair's unwarped mean


class WarpModel(Network):
    has_fixed_shapes = supports_cuda_graphs = has_independent_targets = True
    settings: WarpSettings

    def __init__(self, settings: WarpSettings, clip: ClipSpec) -> None:
        super().__init__(settings, clip)
        self.encoder = FeatureEncoder(settings, clip.frame.channels)
        self.flow_estimator = FlowEstimator(settings)
        width = TIME_EMBEDDING_WIDTH
        self.time_embedding = nn.Sequential(nn.Linear(TIME_FEATURE_COUNT, width), nn.SiLU(), nn.Linear(width, width))
        self.sampler = MotionSampler(settings) if settings.sampler_depth else None
        hidden_widths = [settings.sampler_width // 2 if self.sampler else 0, *settings.refiner_widths[:-1]]
        self.refiners = nn.ModuleList(
            FlowRefiner(settings, clip.frame.channels, index, width) for index, width in enumerate(hidden_widths)
        )

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return compute_loss_terms(self, batch)

    def encode_frame(self, frame_HWC: NDArray) -> EncodedFrame:
        frame_1CHW = downscale_frame(frame_HWC, 1000 * self.settings.motion_pixels).to(self.device)
        frame_1CHW = frame_1CHW.expand(-1, self.clip.frame.channels, -1, -1)  # an RGB model also takes grayscale
        return EncodedFrame(frame_HWC, frame_1CHW.shape[2:], self.encoder(frame_1CHW))

    def sample(
        self,
        context: Sequence[EncodedFrame],
        context_times_T: Tensor,
        target_times_T: Tensor,
        seed_groups: Sequence[Sequence[int]],
        temperature: float,
    ) -> Iterator[Tensor]:
        frames, encoding, targets = self.encode_window(context, context_times_T, target_times_T)
        if not self.sampler:
            output_UHWC = self.synthesize_targets(frames, encoding, targets)
            yield from (output_UHWC.expand(len(seeds), -1, -1, -1, -1) for seeds in seed_groups)
            return
        gray_1THW = torch.cat([frame.pyramid.images[GRAY_LEVEL].mean(1) for frame in context])[None]
        stack = stack_context(gray_1THW, context_times_T[None], target_times_T[None], self.settings.side_frames)
        conditioning = self.sampler.encode_conditioning(stack, encoding, targets)
        for seeds in seed_groups:
            noise_S1D = draw_seeded_noise(seeds, (1, self.sampler.get_noise_size(conditioning)), self.device)
            motion = self.sampler(conditioning, noise_S1D * (temperature * self.stochastic))
            corrected = motion.correct_flows(targets.repeat_targets(len(seeds)))
            output_NHWC = self.synthesize_targets(frames, encoding, corrected, motion.hidden_NDHW)
            yield output_NHWC.unflatten(0, (len(seeds), -1))

    def interpolate(self, frames_BTCHW: Tensor, times_BT: Tensor, target_times_BU: Tensor) -> Tensor:
        encoded_size = compute_encoded_size(frames_BTCHW.shape[3:], 1000 * self.settings.motion_pixels)
        context = encode_context(self, resize_area(frames_BTCHW, encoded_size))[0]
        sources = select_source_frames(times_BT, target_times_BU, self.settings.pairs, times_BT.shape[1])
        parameters = decode_synthesis_parameters(self.refine_flows(context, self.encode_targets(context, sources))[-1])
        coarse = scale_parameters(parameters, encoded_size, frames_BTCHW.shape[2:])
        return upscale_and_blend(frames_BTCHW.flatten(0, 1), sources.frame_NK, coarse)

    def encode_window(
        self, context: Sequence[EncodedFrame], context_times_T: Tensor, target_times_U: Tensor
    ) -> tuple[list[EncodedFrame], ContextEncoding, TargetEncoding]:
        """For inference. The results hold only those context frames that are a source of some target."""
        times_1T = context_times_T.cpu().expand(1, max(len(context), 2))
        sources = select_source_frames(times_1T, target_times_U.cpu()[None], self.settings.pairs, len(context))
        frames, encoding, sources = gather_context(self.flow_estimator, context, sources)
        return frames, encoding, self.encode_targets(encoding, sources)

    def encode_targets(self, context: ContextEncoding, sources: SourceFrameIndices) -> TargetEncoding:
        flows = gather_source_flows(context.flows, sources)
        return TargetEncoding(sources, flows, self.time_embedding(sources.time_features_ND))

    def refine_flows(
        self, context: ContextEncoding, targets: TargetEncoding, hidden_NDHW: Tensor | None = None
    ) -> list[RefinerOutput]:
        """Project the flows and run the refiners. `hidden_NDHW` is the motion sampler's hidden state."""
        sources, projection = targets.sources, project_flows(targets.flows, self.settings.stride << FLOW_LEVEL)
        # The initial mask weights each source by its inverse distance in time.
        logits_NK = -(sources.time_offset_NK / sources.interval_NK[:, :1]).abs().add(1e-3).log()
        logits_NK11 = F.pad(logits_NK.log_softmax(1), (0, 1), value=_UNWARPED_LOGIT)[..., None, None]
        state = IntermediateFlow(projection.flow_NK2HW, logits_NK11.expand(-1, -1, *projection.flow_NK2HW.shape[3:]))
        outputs, times = [], (targets.flows.time_scale_NK, F.silu(targets.time_embedding_ND))
        for level, refiner in zip(self.settings.refiner_levels, self.refiners, strict=True):
            images_NKCHW = gather_rows(context.pyramid.images[level], sources.frame_NK)
            features_NKDHW = gather_rows(context.pyramid.features[level], sources.frame_NK) if level else None
            outputs.append(
                refiner(images_NKCHW, features_NKDHW, state, *times, hidden_NDHW, projection, context.frame_size)
            )
            state, hidden_NDHW, projection = outputs[-1].state, outputs[-1].hidden_NDHW, None
        return outputs

    def synthesize_targets(
        self,
        frames: list[EncodedFrame],
        context: ContextEncoding,
        targets: TargetEncoding,
        hidden_NDHW: Tensor | None = None,
    ) -> Tensor:
        """`[N,H,W,C]`, at the resolution of the input frames."""
        parameters = decode_synthesis_parameters(self.refine_flows(context, targets, hidden_NDHW)[-1])
        return synthesize_full_resolution(frames, targets.sources.frame_NK, parameters)

    @property
    def stochastic(self) -> bool:
        return self.stage == "stochastic" and self.sampler is not None

    @property
    def can_interpolate(self) -> bool:
        return not self.sampler

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def get_flow_reuse_predictor(self) -> WindowPredictor:
        return self if self.sampler else FlowReusePredictor(self)

    def get_max_targets(self, pixel_count: int) -> int:
        return max(1, _PIXELS_PER_PASS.get(self.device.type, _PIXELS_PER_PASS["cpu"]) // pixel_count)

    def list_blocks(self) -> Iterable[nn.Module]:
        return [*self.flow_estimator.blocks, *(self.sampler.children() if self.sampler else []), *self.refiners]

    def convert_weights(self, source_network: Network) -> dict[str, Tensor]:
        assert isinstance(source_network, WarpModel)
        has_same_channels = source_network.clip.frame.channels == self.clip.frame.channels
        weights = source_network.state_dict() if has_same_channels else convert_weights_to_grayscale(source_network)
        return {name: weights[name] for name in self.state_dict() if name in weights}
