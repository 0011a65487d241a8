"""Predicting and scoring one clip, for validation, `evaluate` and `score`."""

from collections.abc import Callable, Collection
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..core.actions import select_actions
from ..core.clips import Clips, Position
from ..core.frames import normalize_pixels
from ..core.values import ValueRange, compute_nodata_mask, fill_nodata, normalize_values, to_uint8_image
from ..models.model import Model
from .animation import SHOWN_SAMPLES, Row
from .baselines import predict_baselines
from .conventions import CONVENTIONS, PIXEL_ERRORS
from .ensembles import compute_errors_in_units, compute_spread_and_error
from .function_model import FunctionModel
from .maps import reduce_maps
from .metric_suite import FVD_SAMPLE_LIMIT, MetricSuite
from .metrics import (
    compute_crps_map,
    compute_diversity,
    compute_masked_mean,
    compute_pixel_error,
    compute_psnr,
    compute_ssim,
)
from .motion import compute_lms
from .settings import EvaluateSettings
from .summary import ClipScores
from .tasks import Task
from .thresholds import THRESHOLD_METRICS, count_events

_GROUP_VALUES = 2**18  # the number of values that are scored in one call
_GPU_GROUP_VALUES = 2**24  # larger, since each group synchronises with the host


class Prediction:
    """A clip's true frames, and each method's predictions of the target frames."""

    def __init__(
        self,
        true_THWC: NDArray,
        is_target_T: NDArray[np.bool_],
        methods: dict[str, Tensor],
        value_range: ValueRange | None = None,
    ) -> None:
        self.true_THWC, self.is_target_T = normalize_pixels(true_THWC), is_target_T
        self.methods = methods  # [S,U,H,W,C] each; a baseline has one sample
        self.range = value_range  # for measured data, the range that was normalised to [0,1]

    def build_gif_row(self) -> Row:
        columns = {"truth": to_uint8_image(self.true_THWC)}
        for index, sample_UHWC in enumerate(self.methods["model"][:SHOWN_SAMPLES], 1):
            columns[f"sample {index}"] = columns["truth"].copy()
            columns[f"sample {index}"][self.is_target_T] = to_uint8_image(sample_UHWC.numpy())
        if not self.range:
            return Row(columns, self.is_target_T)
        (low, high), samples_SUHWC = self.range[0], self.methods["model"].numpy()
        maps = {"truth": self.true_THWC[self.is_target_T], "model": samples_SUHWC[0]}
        maps |= {"mean of the samples": samples_SUHWC.mean(0)} if len(samples_SUHWC) > 1 else {}
        maps |= {"flow": self.methods["flow"][0].numpy()} if "flow" in self.methods else {}
        maps = {heading: low + frames_UHWC[..., 0] * (high - low) for heading, frames_UHWC in maps.items()}
        return Row(columns, self.is_target_T, reduce_maps(maps))


def predict_clip(
    model: Model | FunctionModel, clips: Clips, position: Position, task: Task, settings: EvaluateSettings
) -> Prediction:
    """The model receives only the context frames. The seed depends on `position`, and not on the worker."""
    clip = clips.read(position, task.length)
    rng = np.random.default_rng([settings.seed, *position])
    context_indices, target_indices = task.select_indices(rng)
    context_THWC = clip.frames_THWC[context_indices]
    times_T = clip.times_T if model.spec.settings.supports_any_times else np.arange(task.length, dtype=float)
    times, target_times = (
        times_T[indices] * task.get_frames_per_step(model.clip) for indices in (context_indices, target_indices)
    )
    samples = settings.samples if model.stochastic and settings.temperature else 1  # more would be identical
    seed, value_range = int(rng.integers(2**31)), clips.manifest.range
    clamp = not CONVENTIONS[settings.convention].unclamped_errors
    used_indices, actions_LA = np.union1d(context_indices, target_indices), None
    if model.clip.action_size:
        span, stride = float(np.ptp([*times, *target_times])), 1 / task.get_frames_per_step(model.clip)
        actions_LA = select_actions(clips.read_actions(position, task.length), int(used_indices[0]), span, stride)
    samples_SUHWC = model.predict(
        context_THWC, times, target_times, samples, seed, settings.temperature, value_range, clamp, actions=actions_LA
    )
    true_THWC = normalize_values(clip.frames_THWC[used_indices], value_range)
    if value_range:
        samples_SUHWC = normalize_values(samples_SUHWC, value_range)
        true_THWC[:, compute_nodata_mask(context_THWC)] = np.nan
    context_THWC = fill_nodata(normalize_values(context_THWC, value_range))
    baselines = predict_baselines(
        torch.from_numpy(context_THWC), torch.from_numpy(times), torch.from_numpy(target_times), task.has_gaps
    )
    methods = {"model": torch.from_numpy(samples_SUHWC)} | {name: frames[None] for name, frames in baselines.items()}
    return Prediction(true_THWC, np.isin(used_indices, target_indices), methods, value_range)


@torch.no_grad()
def score_clip(
    prediction: Prediction, suite: MetricSuite, skipped_metrics: Collection[str], device: torch.device
) -> ClipScores:
    metrics = [metric for metric in suite.settings.metrics if metric not in skipped_metrics]
    is_target_T, convention, source = torch.from_numpy(prediction.is_target_T), suite.convention, suite.source
    true_UHWC = torch.from_numpy(prediction.true_THWC)[is_target_T].to(device)
    # Networks and optical flow cannot mask pixels, so the truth and the samples get the same fill for missing data.
    clip_THWC = torch.from_numpy(fill_nodata(prediction.true_THWC)).to(device)

    def fill_missing(samples_SUHWC: Tensor) -> Tensor:
        is_missing_UHWC = true_UHWC.isnan().cpu()
        return (
            clip_THWC[is_target_T].cpu().where(is_missing_UHWC, samples_SUHWC)
            if is_missing_UHWC.any()
            else samples_SUHWC
        )

    def build_full_clip(sample_UHWC: Tensor) -> Tensor:
        full_THWC = clip_THWC.clone()
        full_THWC[is_target_T] = sample_UHWC.to(device)
        return full_THWC

    def compute_metric(metric: str, samples_SUHWC: Tensor) -> NDArray[np.float32]:
        if metric in THRESHOLD_METRICS:
            low_C, high_C = np.array(prediction.range or [(0, 255)]).T
            # The tolerance keeps a value that equals a threshold from falling below it by rounding.
            thresholds_KC = (np.array(suite.settings.thresholds)[:, None] - low_C) / (high_C - low_C)
            thresholds_KC -= 1e-6 * np.abs(thresholds_KC)
            arrays = samples_SUHWC.numpy(), true_UHWC.cpu().numpy()
            return count_events(metric, *arrays, thresholds_KC, suite.settings.fss_window)
        if metric == "lms":
            return _compute_gap_lms(
                clip_THWC.cpu().numpy(), prediction.is_target_T, fill_missing(samples_SUHWC).numpy()
            )
        if metric == "lpips":
            network = suite.networks[metric]
            return network(fill_missing(samples_SUHWC), clip_THWC[is_target_T], convention, source).cpu().numpy()
        if metric == "fvd":
            clips = map(build_full_clip, fill_missing(samples_SUHWC[:FVD_SAMPLE_LIMIT]))
            return suite.networks[metric].extract_features(clips).cpu().numpy()
        if metric == "crps":  # one score for the whole ensemble
            frames = zip(samples_SUHWC.unbind(1), true_UHWC, strict=True)
            scores_U = torch.stack(
                [
                    compute_masked_mean(compute_crps_map(frame_SHWC.to(device), true), true)
                    for frame_SHWC, true in frames
                ]
            )
            return scores_U.view(1, -1).cpu().numpy()
        metric_function = {
            "psnr": compute_psnr,
            "ssim": partial(compute_ssim, convention=convention, source=source),
            "mse": partial(compute_pixel_error, power=2, convention=convention),
            "mae": partial(compute_pixel_error, power=1, convention=convention),
        }[metric]
        return _score_in_groups(metric_function, samples_SUHWC, true_UHWC).cpu().numpy()

    clamped = {
        method: predicted.clamp(0, 1) if convention.unclamped_errors else predicted
        for method, predicted in prediction.methods.items()
    }
    samples_SUHWC = clamped["model"]
    has_spread = "crps" in metrics and len(samples_SUHWC) > 1
    return ClipScores(
        {
            method: {
                metric: compute_metric(metric, predicted if metric in PIXEL_ERRORS else clamped[method])
                for metric in metrics
            }
            for method, predicted in prediction.methods.items()
        },
        compute_diversity(samples_SUHWC) if len(samples_SUHWC) > 1 else None,
        suite.networks["fvd"](clip_THWC).cpu().numpy() if "fvd" in metrics else None,
        spread=compute_spread_and_error(samples_SUHWC, true_UHWC) if has_spread else None,
        in_units={
            method: compute_errors_in_units(predicted, true_UHWC, prediction.range)
            for method, predicted in prediction.methods.items()
            if prediction.range
        },
    )


def _score_in_groups(
    metric_function: Callable[[Tensor, Tensor], Tensor], samples_SUHWC: Tensor, true_UHWC: Tensor
) -> Tensor:
    """`[S,U]`. A group fits in the CPU cache, and its samples share the computation on the truth."""
    value_count = _GPU_GROUP_VALUES if true_UHWC.is_cuda else _GROUP_VALUES
    group_frames, columns = max(1, value_count // true_UHWC[0].numel()), []
    for samples_STHWC, true_THWC in zip(
        samples_SUHWC.split(group_frames, 1), true_UHWC.split(group_frames), strict=True
    ):
        groups = samples_STHWC.split(group_frames // len(true_THWC))
        columns.append(torch.cat([metric_function(group.to(true_THWC.device), true_THWC) for group in groups]))
    return torch.cat(columns, 1)


def _compute_gap_lms(
    true_THWC: NDArray, is_target_T: NDArray, samples_SUHWC: NDArray[np.float32]
) -> NDArray[np.float32]:
    """LMS as `[S,gaps]`, at each target frame that a context frame follows."""
    last_indices = np.flatnonzero(is_target_T[:-1] & ~is_target_T[1:])
    scores_SG = np.zeros((len(samples_SUHWC), len(last_indices)), np.float32)
    for gap, last_index in enumerate(last_indices):
        scores_SG[:, gap] = compute_lms(
            samples_SUHWC[:, is_target_T[:last_index].sum()], *true_THWC[last_index : last_index + 2]
        )
    return scores_SG
