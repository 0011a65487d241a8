"""Scores of the event that a value reaches a threshold: the critical success index and the fractions skill score.

Both are ratios of sums over all clips, since a clip with no event has neither.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

THRESHOLD_METRICS = ("csi", "fss")


def count_events(
    metric: str, samples_SUHWC: NDArray, true_UHWC: NDArray, thresholds_KC: NDArray, window_side: int
) -> NDArray:
    """`[2,K,U]`: the numerator and the denominator of the score, for each threshold and frame.

    CSI takes the mean of the samples. FSS takes the fraction of them that reach the threshold.
    """
    from scipy.ndimage import uniform_filter

    is_known_UHWC, mean_UHWC, terms = ~np.isnan(true_UHWC), samples_SUHWC.mean(0), []
    for threshold_C in thresholds_KC:
        observed_UHWC = true_UHWC >= threshold_C
        if metric == "csi":
            forecast_UHWC = (mean_UHWC >= threshold_C) & is_known_UHWC
            terms.append([forecast_UHWC & observed_UHWC, forecast_UHWC | observed_UHWC])
            continue
        events = (samples_SUHWC >= threshold_C).mean(0) * is_known_UHWC, observed_UHWC.astype(float)
        forecast, observed = (uniform_filter(part, window_side, mode="constant", axes=(1, 2)) for part in events)  # pyright: ignore
        terms.append([2 * forecast * observed * is_known_UHWC, (forecast**2 + observed**2) * is_known_UHWC])
    return np.array([[term.sum((1, 2, 3)) for term in pair] for pair in terms], float).swapaxes(0, 1)


def summarise_events(clips_2KU: Sequence[NDArray], thresholds: Sequence[float]) -> dict[str, Any]:
    """`mean` is over the thresholds that some true or predicted value reaches."""
    totals_2KU = np.zeros((2, len(thresholds), max(clip.shape[2] for clip in clips_2KU)))
    for clip_2KU in clips_2KU:
        totals_2KU[..., : clip_2KU.shape[2]] += clip_2KU

    def divide(numerator: float, denominator: float) -> float | None:
        return float(numerator / denominator) if denominator > 1e-9 else None

    entries = [
        {
            "threshold": threshold,
            "mean": divide(*totals_2U.sum(1)),
            "per_frame": [*map(divide, *totals_2U, strict=True)],
        }
        for threshold, totals_2U in zip(thresholds, totals_2KU.swapaxes(0, 1), strict=True)
    ]
    means = [entry["mean"] for entry in entries if entry["mean"] is not None]
    return (
        {"mean": float(np.mean(means)), "thresholds": entries}
        if means
        else {"unavailable": "no value reaches a threshold"}
    )


def group_by_threshold(methods: Mapping[str, Mapping[str, Any]], metric: str) -> dict[float, dict[str, Any]]:
    """The entries of `summarise_events` that have a score, by threshold and then by method."""
    groups = defaultdict(dict)
    for method, scores in methods.items():
        for entry in scores.get(metric, {}).get("thresholds", []):
            if entry["mean"] is not None:
                groups[entry["threshold"]][method] = entry
    return groups
