"""The motion denoiser: a transformer that samples a coarse grayscale prediction of all targets, and flow corrections.

It samples by stochastic localisation, or in one pass if it was trained by CRPS.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from ..layers import to_autocast_dtype
from ..network import draw_seeded_noise
from ..warp.backbone import TIME_EMBEDDING_WIDTH, align_channels, project_inputs
from ..warp.encoder import get_feature_widths
from ..warp.flow_estimator import MOTION_FEATURE_CHANNELS
from ..warp.source_frames import ContextEncoding, TargetEncoding, gather_rows
from ..warp.warping import forward_warp
from .settings import ATTENTION_HEAD_WIDTH, LegacyWarpSettings

_TOKEN_LEVEL = 3  # the pyramid level whose cells are the tokens
_FREQUENCY_COUNT = 4  # of the positional encoding


class DenoiserConditioning(NamedTuple):
    features_NDHW: Tensor
    nearest_frame_N1HW: Tensor
    time_embedding_ND: Tensor


class CoarsePrediction(NamedTuple):
    gray_N1HW: Tensor
    flow_scale_NK2HW: Tensor
    residual_flow_NK2HW: Tensor
    hidden_NDHW: Tensor


class FactorizedAttentionBlock(nn.Module):
    """Attention over the cells of each target, and then over the targets at each cell."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.modulation = nn.Linear(TIME_EMBEDDING_WIDTH, 2 * width)
        self.projections = nn.ModuleList(nn.Linear(width, 3 * width) for _ in range(2))
        self.output_projections = nn.ModuleList(nn.Linear(width, width) for _ in range(2))
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x_BUPD: Tensor, embedding_BU1D: Tensor) -> Tensor:
        scale, shift = self.modulation(embedding_BU1D).chunk(2, -1)

        def modulate_tokens(x: Tensor) -> Tensor:
            return torch.addcmul(shift, to_autocast_dtype(F.layer_norm(x, x.shape[-1:])), 1 + scale)

        layouts = "(b u) n p d", "(b p) n u d"
        for projection, output, axes in zip(self.projections, self.output_projections, layouts, strict=True):
            qkv = rearrange(
                projection(modulate_tokens(x_BUPD)), f"b u p (k n d) -> k {axes}", k=3, d=ATTENTION_HEAD_WIDTH
            )
            attended = F.scaled_dot_product_attention(qkv[0], qkv[1], qkv[2])
            x_BUPD = x_BUPD + output(rearrange(attended, f"{axes} -> b u p (n d)", b=len(x_BUPD)))
        return x_BUPD + self.mlp(modulate_tokens(x_BUPD))


class MotionDenoiser(nn.Module):
    def __init__(self, settings: LegacyWarpSettings) -> None:
        super().__init__()
        width, self.source_count, self.settings = settings.sketcher_width, 2 * settings.pairs, settings
        self.stride = settings.stride << _TOKEN_LEVEL - 1
        source_width = get_feature_widths(settings)[_TOKEN_LEVEL] + 4 * (MOTION_FEATURE_CHANNELS + 6)
        self.input_projection = nn.Conv2d(
            align_channels(self.source_count * source_width + 4 * _FREQUENCY_COUNT), width, 1
        )
        self.noisy_sample_projection = nn.Conv2d(1, width, 4, 2, 1)
        self.noise_embedding = nn.Sequential(
            nn.Linear(2, TIME_EMBEDDING_WIDTH), nn.SiLU(), nn.Linear(TIME_EMBEDDING_WIDTH, TIME_EMBEDDING_WIDTH)
        )
        self.blocks = nn.ModuleList(FactorizedAttentionBlock(width) for _ in range(settings.sketcher_depth))
        self.head = nn.Linear(width, align_channels(4 * (1 + 4 * self.source_count)))
        self.hidden_projection = nn.Linear(width, 4 * settings.refiner_widths[0])

    def encode_conditioning(self, context: ContextEncoding, targets: TargetEncoding) -> DenoiserConditioning:
        """What all steps and samples share."""
        frame_NK, flows = targets.sources.frame_NK, targets.flows
        gray_NK1HW = gather_rows(context.pyramid.images[_TOKEN_LEVEL].mean(1, keepdim=True), frame_NK)
        features_NKDHW = gather_rows(context.pyramid.features[_TOKEN_LEVEL], frame_NK)
        linear_NK2HW, pair_NK2HW = flows.linear_flow_NK2HW / self.stride, flows.pair_flow_NK2HW / self.stride
        maps = [flows.motion_features_NKDHW, pair_NK2HW.asinh(), linear_NK2HW.asinh() / 2, gray_NK1HW]
        maps_NDHW = torch.cat([*maps, forward_warp(gray_NK1HW, linear_NK2HW)], 2).flatten(1, 2)
        inputs = [features_NKDHW, F.pixel_unshuffle(maps_NDHW, 2), _encode_positions(features_NKDHW)]
        nearest_N1 = frame_NK.gather(1, targets.sources.time_offset_NK[:, :2].abs().argmin(1, keepdim=True))
        nearest_N1HW = gather_rows(context.pyramid.images[_TOKEN_LEVEL], nearest_N1).mean(2)
        return DenoiserConditioning(
            project_inputs(self.input_projection, inputs), nearest_N1HW, targets.time_embedding_ND
        )

    def sample_prediction(
        self, conditioning: DenoiserConditioning, seeds: Sequence[int], temperature: float
    ) -> CoarsePrediction:
        """The result's first axis runs over the seeds, and then the targets."""
        settings, (target_count, *shape) = self.settings, conditioning.nearest_frame_N1HW.shape
        conditioning = DenoiserConditioning(*(torch.cat([part] * len(seeds)) for part in conditioning))
        nearest_N1HW = conditioning.nearest_frame_N1HW
        ones_S = nearest_N1HW.new_ones(len(seeds))
        if settings.samples_by == "crps":
            noise_S1HW = temperature * draw_seeded_noise(seeds, shape, ones_S.device)
            return self(conditioning, nearest_N1HW + noise_S1HW.repeat_interleave(target_count, 0), ones_S)
        noisy_sample_N1HW, last_precision = torch.zeros_like(nearest_N1HW), 0.0
        prediction = self(conditioning, noisy_sample_N1HW, 0 * ones_S)
        if not temperature:
            return prediction
        noises = (
            draw_seeded_noise(seeds, (settings.passes, target_count, *shape), ones_S.device)
            .transpose(0, 1)
            .flatten(1, 2)
        )
        deviations = np.geomspace(settings.least_noise, settings.most_noise, settings.passes, endpoint=False)[::-1]
        for precision, noise_N1HW in zip((deviations**-2.0).tolist(), noises, strict=True):
            step, last_precision = precision - last_precision, precision
            noisy_sample_N1HW = noisy_sample_N1HW + step * prediction.gray_N1HW + temperature * step**0.5 * noise_N1HW
            prediction = self(conditioning, noisy_sample_N1HW, precision * ones_S)
        return prediction

    def forward(
        self, conditioning: DenoiserConditioning, noisy_sample_N1HW: Tensor, precision_S: Tensor
    ) -> CoarsePrediction:
        """`noisy_sample_N1HW` is `precision * frame + sqrt(precision) * noise`."""
        features_NDHW, nearest_N1HW, time_embedding_ND = conditioning
        time_embedding_SUD, min_deviation = (
            time_embedding_ND.unflatten(0, (len(precision_S), -1)),
            self.settings.least_noise,
        )
        precision_N111 = precision_S.repeat_interleave(time_embedding_SUD.shape[1])[:, None, None, None]
        scale_N111 = (precision_N111 + (precision_N111 * min_deviation) ** 2 + 1e-6).sqrt()
        x_NDHW = features_NDHW + self.noisy_sample_projection(
            (noisy_sample_N1HW - precision_N111 * nearest_N1HW) / scale_N111
        )
        snr_S = precision_S * min_deviation**2
        noise_embedding_SD = self.noise_embedding(torch.stack([2 * snr_S.sqrt(), (snr_S + 1e-4).log() / 4 + 1], 1))
        embedding_SU1D = F.silu(time_embedding_SUD + noise_embedding_SD[:, None])[:, :, None]
        x_SUPD = rearrange(x_NDHW, "(s u) d h w -> s u (h w) d", s=len(precision_S)).float()
        for block in self.blocks:
            x_SUPD = block(x_SUPD, embedding_SU1D)
        x_SUPD = F.layer_norm(x_SUPD, x_SUPD.shape[-1:])
        outputs_NDHW, hidden_NDHW = (
            rearrange(layer(x_SUPD), "s u (h w) (d y x) -> (s u) d (h y) (w x)", h=x_NDHW.shape[2], y=2, x=2)
            for layer in (self.head, self.hidden_projection)
        )
        gray_N1HW, flows_NDHW, _ = outputs_NDHW.float().tensor_split([1, 1 + 4 * self.source_count], 1)
        scale, residual = flows_NDHW.unflatten(1, (2, self.source_count, 2)).unbind(1)
        return CoarsePrediction(nearest_N1HW + gray_N1HW / 4, 1 + scale / 4, residual * self.stride / 2, hidden_NDHW)


def _encode_positions(like_NKDHW: Tensor) -> Tensor:
    y, x = ((torch.arange(side, device=like_NKDHW.device) + 0.5) / side for side in like_NKDHW.shape[3:])
    frequencies_D111 = torch.arange(1, _FREQUENCY_COUNT + 1, device=x.device)[:, None, None, None] * torch.pi
    phases_DHW = (frequencies_D111 * torch.stack(torch.meshgrid(y, x, indexing="ij"))).flatten(0, 1)
    return torch.cat([phases_DHW.sin(), phases_DHW.cos()]).expand(len(like_NKDHW), -1, -1, -1)
