"""Aggregates the scores of a task's clips into its entry in `results.json`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .metric_suite import MetricSuite
from .thresholds import THRESHOLD_METRICS, summarise_events

LOWER_IS_BETTER = ("mse", "mae", "crps", "lpips", "lms", "fvd")
_EXACT_PSNR = 79.99  # dB: the maximum PSNR of 80, less a tolerance for rounding


class ClipScores(NamedTuple):
    # By method and metric, a row for each sample: of frames' scores, of gaps' (lms), or of features (fvd).
    methods: dict[str, dict[str, NDArray[np.float32]]]
    diversity: float | None = None
    true_features_D: NDArray[np.float32] | None = None
    video: str | None = None  # the source video's name, or None if the clip is independent of all others
    spread: NDArray | None = None  # from `compute_spread_and_error`
    in_units: Mapping[str, NDArray] = {}  # by method, from `compute_errors_in_units`


def summarise_scores(
    scores: Sequence[ClipScores], suite: MetricSuite, unavailable: Mapping[str, str]
) -> dict[str, Any]:
    summary: dict[str, Any] = {method: {} for method in scores[0].methods}
    videos = [f"video {clip.video}" if clip.video is not None else f"clip {index}" for index, clip in enumerate(scores)]
    for method, metrics in summary.items():
        for metric in suite.settings.metrics:
            clips = [] if metric in unavailable else [clip.methods[method][metric].astype(float) for clip in scores]
            names = [videos[index] for index, clip in enumerate(clips) if clip.size]
            _, video_B = np.unique(names, return_inverse=True)
            if not (clips := [clip for clip in clips if clip.size]):
                metrics[metric] = {"unavailable": unavailable.get(metric, "it needs a gap")}
            elif not all(np.isfinite(clip).all() for clip in clips):
                metrics[metric] = {"unavailable": "some predicted pixels are not numbers"}
            elif metric in THRESHOLD_METRICS:
                metrics[metric] = summarise_events(clips, suite.settings.thresholds)
            elif metric == "fvd":
                true_BD = np.array([clip.true_features_D for clip in scores], float)
                distances = [compute_frechet_distance(sample_BD, true_BD) for sample_BD in np.stack(clips, 1)]
                metrics[metric] = {"mean": float(np.mean(distances))}
            else:
                metrics[metric] = _compute_statistics(clips, video_B, metric, suite.convention.pooled_error)
        if "crps" in metrics:  # CRPS scores the ensemble, so there is no best sample
            metrics["crps"] = {key: value for key, value in metrics["crps"].items() if not key.startswith("best")}
        if scores[0].in_units:
            mae_C, mse_C, crps_C, of_mean_C = np.ma.masked_invalid([clip.in_units[method] for clip in scores]).mean(0)
            errors = {"mae": mae_C, "rmse": np.sqrt(mse_C), "crps": crps_C, "mae_of_mean": of_mean_C}
            metrics["in_units"] = {name: error_C.tolist() for name, error_C in errors.items()}
    spread, error = np.sum([np.zeros(2), *(clip.spread for clip in scores if clip.spread is not None)], 0)
    if error > 0:
        summary["model"]["spread_to_error"] = {"mean": float(np.sqrt(spread / error))}
    diversities = [clip.diversity for clip in scores if clip.diversity is not None and np.isfinite(clip.diversity)]
    summary["model"]["diversity"] = (
        {"mean": float(np.mean(diversities))} if diversities else {"unavailable": "it needs two or more samples"}
    )
    return summary


def _compute_statistics(
    clips_ST: list[NDArray[np.float64]], video_B: NDArray, metric: str, pooled_error: bool
) -> dict[str, Any]:
    """Clips have equal weight. If they differ in length, `per_frame` averages the clips that have each frame."""
    if metric == "psnr" and pooled_error:
        scores_BS = np.array([-10 * np.log10((10 ** (-clip / 10)).mean(1)) for clip in clips_ST])
    else:
        scores_BS = np.array([clip.mean(1) for clip in clips_ST])
    best_B = scores_BS.min(1) if metric in LOWER_IS_BETTER else scores_BS.max(1)
    frame_indices = np.concatenate([np.arange(clip.shape[1]) for clip in clips_ST])
    totals = np.bincount(frame_indices, np.concatenate([clip.mean(0) for clip in clips_ST]))
    exact_count = (
        sum(int((clip >= _EXACT_PSNR).sum()) for clip in clips_ST) if metric == "psnr" and not pooled_error else 0
    )
    return {
        "mean": float(scores_BS.mean()),
        "best": float(best_B.mean()),
        "ci95": _compute_margin(scores_BS.mean(1), video_B),
        "best_ci95": _compute_margin(best_B, video_B),
        "per_frame": (totals / np.bincount(frame_indices)).tolist(),
    } | ({"exact_frames": exact_count, "frames": sum(clip.size for clip in clips_ST)} if exact_count else {})


def _compute_margin(scores_B: NDArray[np.float64], video_B: NDArray) -> float | None:
    """Half of the 95% Student's t interval. Clips of one video are correlated, so errors are clustered by video."""
    from scipy.special import stdtrit

    residual_sums = np.bincount(video_B, scores_B - scores_B.mean()) / len(scores_B)
    if (video_count := len(residual_sums)) < 2:
        return None
    variance = np.square(residual_sums).sum() * video_count / (video_count - 1)
    return float(stdtrit(video_count - 1, 0.975) * np.sqrt(variance))


def compute_frechet_distance(first_BD: NDArray[np.float64], second_BD: NDArray[np.float64]) -> float:
    """The Fréchet distance between Gaussians fitted to two feature sets, with unbiased covariances."""
    # With each covariance as R'R, the trace of the root of their product is the sum of the singular values of RS'.
    # Unlike a matrix square root, this stays exact with fewer clips than features.
    centred = ((x - x.mean(0)) / np.sqrt(len(x) - 1) for x in (first_BD, second_BD))
    first_factor, second_factor = (np.asarray(np.linalg.qr(x, "r")) for x in centred)
    trace = (
        np.square(first_factor).sum()
        + np.square(second_factor).sum()
        - 2 * np.linalg.norm(first_factor @ second_factor.T, "nuc")
    )
    return max(0.0, float(np.square(first_BD.mean(0) - second_BD.mean(0)).sum() + trace))
