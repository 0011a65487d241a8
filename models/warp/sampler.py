"""The motion sampler: a noise-conditioned U-Net that samples the motion which the context does not determine.

It corrects the extrapolated flows before they are projected. A target is computed from the context frames and the
noise alone, never from other targets. All targets of a sample share one noise vector, which makes the sample one
coherent motion.
"""

from math import prod
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..layers import apply_per_frame, to_autocast_dtype
from .backbone import TIME_EMBEDDING_WIDTH, align_channels, project_inputs, project_outputs
from .encoder import get_feature_widths
from .flow_estimator import MOTION_FEATURE_CHANNELS
from .settings import FLOW_LEVEL, WarpSettings
from .source_frames import ContextEncoding, TargetEncoding, gather_rows

GRAY_LEVEL = 1  # the level of the image pyramid that the sampler reads
_GLOBAL_NOISE, _LOCAL_NOISE = 16, 2  # noise values for the whole frame, and for each bottleneck cell
_PATCH_SIDE = 4  # image pixels along the side of a flow cell
_EMBEDDING_WIDTH = 128
_INITIAL_SPEED_DEVIATION = 0.1  # the relative standard deviation of an untrained sampler's flows
_DAMPING_HORIZON = 8  # in frame intervals; extrapolating a flow's error further than this only amplifies noise


class ContextStack(NamedTuple):
    """The S context frames of each target, by distance: `2 * side_frames` before it, then `side_frames` after it."""

    gray_NSHW: Tensor
    offset_NS: Tensor  # from the target's time, and 0 for an absent frame. The past is mirrored into the future


class Conditioning(NamedTuple):
    """What all samples of a target share."""

    skip_NHWD: Tensor
    bottleneck_NHWD: Tensor
    time_embedding_ND: Tensor
    reference_N1HW: Tensor  # the cross-fade or the last frame, at the size of the coarse frame


class MotionSample(NamedTuple):
    coarse_frame_N1HW: Tensor  # a grayscale prediction at twice the flows' resolution, used only in training
    flow_scale_NK2HW: Tensor
    residual_flow_NK2HW: Tensor
    hidden_NDHW: Tensor

    def correct_flows(self, targets: TargetEncoding) -> TargetEncoding:
        """Apply the sample to the linear flows, and damp the extrapolated terms of targets far from their sources."""
        flows, damping_NK = targets.flows, 1 / (1 + (targets.flows.time_scale_NK / _DAMPING_HORIZON) ** 4)
        flows = flows._replace(
            linear_flow_NK2HW=flows.linear_flow_NK2HW * self.flow_scale_NK2HW + self.residual_flow_NK2HW,
            acceleration_flow_NK2HW=flows.acceleration_flow_NK2HW * damping_NK[..., None, None, None],
            time_scale_NK=flows.time_scale_NK * damping_NK,
        )
        return targets._replace(flows=flows)


def stack_context(gray_BTHW: Tensor, times_BT: Tensor, target_times_BU: Tensor, side_frames: int) -> ContextStack:
    """`times_BT` is sorted. A gap reads `side_frames` frames on each side, as its window does in prediction."""
    clip_count, frame_count = times_BT.shape
    earlier_count_BU1 = (times_BT[:, None] < target_times_BU[:, :, None]).sum(-1, keepdim=True)
    is_past_BU1, is_future_BU1 = earlier_count_BU1 == 0, earlier_count_BU1 == frame_count
    slot_S = torch.arange(3 * side_frames, device=times_BT.device)
    is_before_S = slot_S < 2 * side_frames
    index_BUS = earlier_count_BU1 + torch.where(is_before_S, -1 - slot_S, slot_S - 2 * side_frames)
    index_BUS = torch.where(is_past_BU1, slot_S, index_BUS)
    is_read_BUS = torch.where(is_past_BU1 | is_future_BU1, is_before_S, (slot_S < side_frames) | ~is_before_S)
    is_present_BUS = is_read_BUS & (index_BUS >= 0) & (index_BUS < frame_count)
    index_BUS = torch.where(is_present_BUS, index_BUS, index_BUS[..., :1])
    offset_BUS = times_BT.gather(1, index_BUS.flatten(1)).view_as(index_BUS) - target_times_BU[:, :, None]
    offset_BUS = torch.where(is_past_BU1, -offset_BUS, offset_BUS) * is_present_BUS
    first_index_B11 = frame_count * torch.arange(clip_count, device=times_BT.device)[:, None, None]
    gray_NSHW = gather_rows(gray_BTHW.flatten(0, 1), (index_BUS + first_index_B11).flatten(0, 1))
    return ContextStack(gray_NSHW, offset_BUS.flatten(0, 1))


class ModulatedBlock(nn.Module):
    """A residual block whose layer norm is scaled and shifted by an embedding (FiLM)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.modulation = nn.Linear(_EMBEDDING_WIDTH, 2 * width)
        self.convolutions = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=1), nn.SiLU(), nn.Conv2d(width, width, 3, padding=1, bias=False)
        )

    def forward(self, x_NHWD: Tensor, embedding_ND: Tensor) -> Tensor:
        scale, shift = self.modulation(embedding_ND)[:, None, None].chunk(2, -1)
        modulated_NHWD = torch.addcmul(shift, to_autocast_dtype(F.layer_norm(x_NHWD, x_NHWD.shape[-1:])), 1 + scale)
        return x_NHWD + apply_per_frame(self.convolutions, modulated_NHWD)


class ContextEncoder(nn.Module):
    """The deterministic half of the sampler's U-Net."""

    def __init__(self, settings: WarpSettings) -> None:
        super().__init__()
        width, slot_count, self.after_index = settings.sampler_width, 3 * settings.side_frames, 2 * settings.side_frames
        self.stride = settings.stride << FLOW_LEVEL
        channel_count = _PATCH_SIDE**2 * (slot_count + 1) + 2 * settings.pairs * (MOTION_FEATURE_CHANNELS + 4)
        self.stem = nn.Conv2d(
            align_channels(channel_count + 2 * get_feature_widths(settings)[FLOW_LEVEL]), width // 2, 1
        )
        self.time_embedding = nn.Sequential(
            nn.Linear(TIME_EMBEDDING_WIDTH + 2 * slot_count, _EMBEDDING_WIDTH),
            nn.SiLU(),
            nn.Linear(_EMBEDDING_WIDTH, _EMBEDDING_WIDTH),
        )
        self.skip_block = ModulatedBlock(width // 2)
        self.downsample = nn.Conv2d(width // 2, width, 2, stride=2)
        self.blocks = nn.ModuleList(ModulatedBlock(width) for _ in range(settings.sampler_depth // 2))

    def forward(self, context: ContextStack, features_N2DHW: Tensor, targets: TargetEncoding) -> Conditioning:
        offset_NS, interval_N1 = context.offset_NS, targets.sources.interval_NK.abs().amin(1, keepdim=True)
        time_features = [targets.time_embedding_ND, (offset_NS / interval_N1).asinh(), (offset_NS != 0).float()]
        time_embedding_ND = self.time_embedding(torch.cat([to_autocast_dtype(part) for part in time_features], 1))

        # An absent frame repeats the nearest one, so outside a gap the reference is that frame.
        before_N1HW, after_N1HW = context.gray_NSHW[:, :1], context.gray_NSHW[:, self.after_index, None]
        weight_N = offset_NS[:, 0] / (offset_NS[:, 0] - offset_NS[:, self.after_index])
        reference_N1HW = torch.lerp(before_N1HW, after_N1HW, weight_N[:, None, None, None])
        differences_NSHW = (16 * (context.gray_NSHW - reference_N1HW)).asinh() * (offset_NS != 0)[..., None, None]
        pair_flow_NK2HW, motion_features_NKDHW, linear_flow_NK2HW = targets.flows[:3]
        flows_NK4HW = torch.cat([pair_flow_NK2HW, linear_flow_NK2HW / self.stride], 2).detach()
        pixels_NDHW = F.pixel_unshuffle(torch.cat([4 * reference_N1HW - 2, differences_NSHW], 1), _PATCH_SIDE)
        stem_NDHW = project_inputs(self.stem, [pixels_NDHW, features_N2DHW, motion_features_NKDHW, flows_NK4HW.asinh()])

        activation_ND = F.silu(time_embedding_ND)
        skip_NHWD = self.skip_block(stem_NDHW.movedim(1, -1), activation_ND)
        x_NHWD = apply_per_frame(self.downsample, skip_NHWD)
        for block in self.blocks:
            x_NHWD = block(x_NHWD, activation_ND)
        return Conditioning(skip_NHWD, x_NHWD, time_embedding_ND, F.avg_pool2d(reference_N1HW, 2))


class MotionDecoder(nn.Module):
    """The stochastic half of the sampler's U-Net."""

    def __init__(self, settings: WarpSettings) -> None:
        super().__init__()
        width, self.source_count, self.stride = (
            settings.sampler_width,
            2 * settings.pairs,
            settings.stride << FLOW_LEVEL,
        )
        self.global_noise = nn.Linear(_GLOBAL_NOISE, _EMBEDDING_WIDTH, bias=False)
        self.local_noise = nn.Linear(_LOCAL_NOISE, width, bias=False)
        nn.init.normal_(self.local_noise.weight, std=0.02)
        self.blocks = nn.ModuleList(ModulatedBlock(width) for _ in range(-(-settings.sampler_depth // 2)))
        self.upsample = nn.ConvTranspose2d(width, width // 2, 2, stride=2)
        self.skip_block = ModulatedBlock(width // 2)
        self.output_count = 4 + 4 * self.source_count + 1
        self.head = nn.Conv2d(width // 2, align_channels(self.output_count), 1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, conditioning: Conditioning, noise_ND: Tensor) -> MotionSample:
        x_NHWD = conditioning.bottleneck_NHWD
        activation_ND = F.silu(conditioning.time_embedding_ND + self.global_noise(noise_ND[:, :_GLOBAL_NOISE]))
        x_NHWD = x_NHWD + self.local_noise(noise_ND[:, _GLOBAL_NOISE:].reshape(*x_NHWD.shape[:3], _LOCAL_NOISE))
        for block in self.blocks:
            x_NHWD = block(x_NHWD, activation_ND)
        x_NHWD = self.skip_block(conditioning.skip_NHWD + apply_per_frame(self.upsample, x_NHWD), activation_ND)
        hidden_NDHW = to_autocast_dtype(F.layer_norm(x_NHWD, x_NHWD.shape[-1:])).movedim(-1, 1)
        outputs_NDHW = project_outputs(self.head, hidden_NDHW, self.output_count)
        pixels_N4HW, flows_NDHW, deviation_N1HW = outputs_NDHW.tensor_split([4, -1], 1)
        scale_NK2HW, residual_NK2HW = flows_NDHW.unflatten(1, (2, self.source_count, 2)).unbind(1)
        coarse_frame_N1HW = conditioning.reference_N1HW + F.pixel_shuffle(pixels_N4HW, 2) / 16
        # One noise value scales the speed directly, so that samples differ in their motion from the first step.
        speed_N1HW = 1 + (_INITIAL_SPEED_DEVIATION + deviation_N1HW / 8) * noise_ND[:, :1, None, None]
        scale_NK2HW = speed_N1HW[:, None] + scale_NK2HW / 4
        return MotionSample(coarse_frame_N1HW, scale_NK2HW, residual_NK2HW * (self.stride / 8), hidden_NDHW)


class MotionSampler(nn.Module):
    def __init__(self, settings: WarpSettings) -> None:
        super().__init__()
        self.encoder, self.decoder = ContextEncoder(settings), MotionDecoder(settings)

    def encode_conditioning(
        self, stack: ContextStack, context: ContextEncoding, targets: TargetEncoding
    ) -> Conditioning:
        features_N2DHW = gather_rows(context.pyramid.features[FLOW_LEVEL], targets.sources.frame_NK[:, :2])
        return self.encoder(stack, features_N2DHW, targets)

    def get_noise_size(self, conditioning: Conditioning) -> int:
        """The length of one sample's noise vector."""
        return _GLOBAL_NOISE + _LOCAL_NOISE * prod(conditioning.bottleneck_NHWD.shape[1:3])

    def forward(self, conditioning: Conditioning, noise_SBD: Tensor) -> MotionSample:
        """S samples of the targets of B clips. The result's first axis runs over samples, clips and targets."""
        target_count = len(conditioning.skip_NHWD) // noise_SBD.shape[1]
        repeated = Conditioning(*(torch.cat([part] * len(noise_SBD)) for part in conditioning))
        return self.decoder(repeated, noise_SBD.flatten(0, 1).repeat_interleave(target_count, 0))
