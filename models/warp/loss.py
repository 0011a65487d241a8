"""The training step: the forward pass over a batch, and its loss terms.

It must be capturable as a CUDA graph: no host reads, no host-to-device copies and no data-dependent shapes.
"""

from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..layers import select_best_sample
from ..network import FLOW_STRIDE, Batch
from ..noise import draw_normal, draw_uniform
from ..resampling import pad_to_size
from . import loss_functions as losses
from .encoder import FeaturePyramid, build_image_pyramid
from .flow_estimator import FlowPrediction
from .refiner import RefinerOutput
from .sampler import GRAY_LEVEL, MotionSample, stack_context
from .settings import FLOW_LEVEL
from .source_frames import ContextEncoding, TargetEncoding, gather_rows, select_source_frames
from .synthesis import decode_synthesis_parameters, warp_and_blend

if TYPE_CHECKING:
    from .model import WarpModel

_MAX_SOURCE_FRAMES = 4  # distinct source frames of one target
_NOISELESS_FRACTION = 0.15  # of the clips; they train the prediction at temperature 0
_COARSE_WEIGHT, _SAMPLED_FLOW_WEIGHT, _INTERMEDIATE_WEIGHT = 0.5, 0.2, 0.15
_REFINED_FLOW_WEIGHT, _MATCHING_NLL_WEIGHT = 0.2, 0.07


def compute_loss_terms(model: WarpModel, batch: Batch) -> dict[str, Tensor]:
    settings, (context_BTHWC, times_BT) = model.settings, _select_source_window(batch)
    frame_count = times_BT.shape[1]
    # A shorter context is padded with its last frame, so that compiled blocks see one shape.
    index_T = torch.arange(max(frame_count, _MAX_SOURCE_FRAMES), device=times_BT.device).clamp(max=frame_count - 1)
    context, pairs, predictions = encode_context(model, context_BTHWC[:, index_T].movedim(-1, 2))
    sources = select_source_frames(times_BT[:, index_T], batch.target_times_BT, settings.pairs, frame_count)
    targets, true_NCHW = model.encode_targets(context, sources), batch.target_BTHWC.flatten(0, 1).movedim(-1, 1)

    compute_loss = partial(losses.compute_reconstruction_loss, absolute_weight=settings.absolute_weight)
    if uses_crps := model.stochastic and not settings.best_of:  # it takes two samples of each target
        compute_loss, true_NCHW = losses.compute_crps_loss, torch.cat([true_NCHW] * 2)
    true_pyramid, terms, hidden_NDHW = build_image_pyramid(true_NCHW, settings.stride), {}, None
    if model.sampler:
        coarse_true_N1HW = true_pyramid[FLOW_LEVEL].mean(1, keepdim=True)
        motion = _sample_motion(model, batch, context, targets, coarse_true_N1HW)
        targets, hidden_NDHW = motion.correct_flows(targets.repeat_targets(1 + uses_crps)), motion.hidden_NDHW
        terms["coarse"] = _COARSE_WEIGHT * compute_loss(motion.coarse_frame_N1HW - coarse_true_N1HW)
        errors = (  # the coarser levels extend the range of the gradient
            _compute_sampled_flow_error(model, context, targets, true_pyramid[level], level)
            for level in range(FLOW_LEVEL, len(true_pyramid))
        )
        terms["sampled_flow"] = _SAMPLED_FLOW_WEIGHT * sum(map(losses.compute_log_error, errors))

    outputs, (height, width) = model.refine_flows(context, targets, hidden_NDHW), true_NCHW.shape[2:]
    sources_NKCHW = gather_rows(context.pyramid.images[0], targets.sources.frame_NK)
    predicted_NCHW = warp_and_blend(sources_NKCHW, *decode_synthesis_parameters(outputs[-1])[:3])
    error_NCHW = losses.compute_saturation_masked_error(predicted_NCHW[..., :height, :width], true_NCHW)
    if batch.known_BTHWC is not None:
        error_NCHW = error_NCHW * torch.cat([batch.known_BTHWC.flatten(0, 1).movedim(-1, 1)] * (1 + uses_crps))
    terms["frame"] = compute_loss(error_NCHW)
    if settings.ssim_weight:
        terms["ssim"] = settings.ssim_weight * losses.compute_ssim_loss(true_NCHW + error_NCHW, true_NCHW)
    if uses_crps:
        terms["texture"] = losses.compute_texture_crps_loss(error_NCHW)
    levels = zip(outputs, settings.refiner_levels, strict=True)
    intermediate_losses = (compute_loss(output.input_blend_NCHW - true_pyramid[level]) for output, level in levels)
    terms["intermediate"] = _INTERMEDIATE_WEIGHT * sum(intermediate_losses)

    if batch.flows_BFT2HW is None:
        terms["flow"] = settings.match_weight * _compute_unsupervised_flow_loss(model, pairs, predictions)
    else:
        flows_BFT2HW = batch.flows_BFT2HW[:, :, index_T]
        size = [side // FLOW_STRIDE for side in sources_NKCHW.shape[3:]]
        flows_BFT2HW = pad_to_size(flows_BFT2HW.flatten(0, 2), size).unflatten(0, flows_BFT2HW.shape[:3])
        terms["flow"] = _compute_supervised_flow_loss(model, predictions, flows_BFT2HW[:, index_T])
        if not model.sampler:
            refined_loss = _compute_refined_flow_loss(model, outputs, flows_BFT2HW[:, frame_count:], sources.frame_NK)
            terms["flow"] = terms["flow"] + _REFINED_FLOW_WEIGHT * refined_loss
    psnr = -10 * (error_NCHW.detach().square().mean((1, 2, 3)) + 1e-8).log10().mean()
    return {"loss": torch.stack(list(terms.values())).sum(), "psnr": psnr, **terms}


def _select_source_window(batch: Batch) -> tuple[Tensor, Tensor]:
    """The context frames, and their times, whose flow is needed: for a single gap, only the four nearest."""
    frame_count, device = batch.context_times_BT.shape[1], batch.context_times_BT.device
    if not batch.single_gap or frame_count <= _MAX_SOURCE_FRAMES:
        return batch.context_BTHWC, batch.context_times_BT
    earlier_count_B1 = (batch.context_times_BT < batch.target_times_BT[:, :1]).sum(1, keepdim=True)
    first_index_B1 = (earlier_count_B1 - _MAX_SOURCE_FRAMES // 2).clamp(0, frame_count - _MAX_SOURCE_FRAMES)
    index_BT = first_index_B1 + torch.arange(_MAX_SOURCE_FRAMES, device=device)
    clip_B1 = torch.arange(len(index_BT), device=device)[:, None]
    return batch.context_BTHWC[clip_B1, index_BT], batch.context_times_BT[clip_B1, index_BT]


def encode_context(
    model: WarpModel, context_BTCHW: Tensor
) -> tuple[ContextEncoding, FeaturePyramid, list[FlowPrediction]]:
    """Also returns the flow estimator's input, and its predictions at every level."""
    pyramid = model.encoder(context_BTCHW.flatten(0, 1))

    def pair_adjacent_frames(x_M: Tensor) -> Tensor:
        x_BT = x_M.unflatten(0, context_BTCHW.shape[:2])
        return torch.cat([x_BT[:, :-1].flatten(0, 1), x_BT[:, 1:].flatten(0, 1)])

    pairs = FeaturePyramid(*([*part[:FLOW_LEVEL], *map(pair_adjacent_frames, part[FLOW_LEVEL:])] for part in pyramid))
    predictions = model.flow_estimator(pairs)
    return ContextEncoding(pyramid, predictions[-1].estimate, context_BTCHW.shape[3:]), pairs, predictions


def _sample_motion(
    model: WarpModel, batch: Batch, context: ContextEncoding, targets: TargetEncoding, true_N1HW: Tensor
) -> MotionSample:
    """A pair of samples for the CRPS, or the one of `best_of` candidates that is closest to the true frames."""
    assert model.sampler
    gray_pyramid = build_image_pyramid(batch.context_BTHWC.mean(-1).flatten(0, 1)[:, None], model.settings.stride)
    gray_BTHW = gray_pyramid[GRAY_LEVEL][:, 0].unflatten(0, batch.context_times_BT.shape)
    stack = stack_context(gray_BTHW, batch.context_times_BT, batch.target_times_BT, model.settings.side_frames)
    conditioning, best_of = model.sampler.encode_conditioning(stack, context, targets), model.settings.best_of
    seeds_B, noise_size = batch.seeds_B, model.sampler.get_noise_size(conditioning)
    if not model.stochastic:
        return model.sampler(conditioning, true_N1HW.new_zeros(1, len(seeds_B), noise_size))
    has_noise_B11 = draw_uniform(seeds_B + 1, (1, 1)) > _NOISELESS_FRACTION
    noise_BSD = draw_normal(seeds_B, (best_of or 2, noise_size)) * has_noise_B11
    if not best_of:
        return model.sampler(conditioning, noise_BSD.transpose(0, 1))
    with torch.no_grad():
        candidates, true_M1HW = model.sampler(conditioning, noise_BSD.transpose(0, 1)), torch.cat([true_N1HW] * best_of)
        corrected = candidates.correct_flows(targets.repeat_targets(best_of))
        flow_error_M = _compute_sampled_flow_error(model, context, corrected, true_M1HW, FLOW_LEVEL).mean(1)
        frame_error_M = (candidates.coarse_frame_N1HW - true_M1HW).abs().mean((1, 2, 3))
        log_errors_SB = (flow_error_M * frame_error_M + 1e-8).log().view(best_of, len(seeds_B), -1).sum(2)
    torch.clear_autocast_cache()  # the cached weight casts were made under no_grad
    return model.sampler(conditioning, select_best_sample(noise_BSD, log_errors_SB.T)[None])


def _compute_sampled_flow_error(
    model: WarpModel, context: ContextEncoding, targets: TargetEncoding, true_NCHW: Tensor, level: int
) -> Tensor:
    """`[N,K]`: the photometric error of the true target at `level`, warped onto each source, in grayscale."""
    sources_NK1HW = gather_rows(context.pyramid.images[level].mean(1, keepdim=True), targets.sources.frame_NK)
    true_NK1HW = true_NCHW.mean(1, keepdim=True)[:, None].expand_as(sources_NK1HW)
    flow_NK2HW, stride = targets.flows.linear_flow_NK2HW, (model.settings.stride << level) / 2
    return losses.compute_photometric_error(sources_NK1HW, true_NK1HW, flow_NK2HW, stride)


def _compute_unsupervised_flow_loss(
    model: WarpModel, pairs: FeaturePyramid, predictions: list[FlowPrediction]
) -> Tensor:
    terms = []
    for level, prediction in zip(model.flow_estimator.levels, predictions, strict=True):
        first_N1CHW, stride = pairs.images[level][:, None], (model.settings.stride << level) / 2
        second_N1CHW, flow_N12HW = first_N1CHW.roll(len(first_N1CHW) // 2, 0), prediction.estimate.flow_N2HW[:, None]
        error_N1 = losses.compute_photometric_error(first_N1CHW, second_N1CHW, flow_N12HW, stride)
        terms.append(losses.compute_log_error(error_N1))
    return torch.stack(terms).sum()


def _compute_supervised_flow_loss(model: WarpModel, predictions: list[FlowPrediction], true_BTT2HW: Tensor) -> Tensor:
    true_N2HW = torch.cat([true_BTT2HW.diagonal(offset, 1, 2).movedim(-1, 1).flatten(0, 1) for offset in (1, -1)])
    terms = []
    for level, prediction in zip(model.flow_estimator.levels, predictions, strict=True):
        stride = model.settings.stride << level
        endpoint_loss = losses.compute_endpoint_loss(prediction.estimate.flow_N2HW[:, None], true_N2HW[:, None], stride)
        terms.append(endpoint_loss + _MATCHING_NLL_WEIGHT * prediction.compute_matching_nll(true_N2HW, stride))
    return torch.stack(terms).sum()


def _compute_refined_flow_loss(
    model: WarpModel, outputs: list[RefinerOutput], true_BUT2HW: Tensor, frame_NK: Tensor
) -> Tensor:
    """Only the first two refiners get flow supervision. Later ones are trained by the reconstruction loss alone."""
    target_N1, stride = torch.arange(len(frame_NK), device=frame_NK.device)[:, None], 2 * model.settings.stride
    true_NK2HW = true_BUT2HW.flatten(0, 1)[target_N1, frame_NK % true_BUT2HW.shape[2]]
    terms = [losses.compute_endpoint_loss(output.state.flow_NK2HW, true_NK2HW, stride) for output in outputs[:2]]
    return torch.stack(terms).sum()
