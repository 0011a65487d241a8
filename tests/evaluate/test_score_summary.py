"""Aggregation of clip scores, and the Fréchet distance."""

import numpy as np
import pytest
from framecast.evaluate.metric_suite import MetricSuite
from framecast.evaluate.settings import MetricSettings
from framecast.evaluate.summary import ClipScores, compute_frechet_distance, summarise_scores
from scipy.linalg import sqrtm


def test_mcvd_computes_psnr_from_the_pooled_error():
    clip = ClipScores({"model": {"psnr": np.array([[10.0, 30.0]])}})
    suite = MetricSuite(MetricSettings(metrics=["psnr"], convention="mcvd"))
    pooled = summarise_scores([clip], suite, {})["model"]["psnr"]
    assert pooled["mean"] == pytest.approx(-10 * np.log10(0.0505)) and pooled["per_frame"] == [10, 30]


def test_best_of_n_selects_one_sample_per_clip_and_metric():
    clips = [[[10, 30], [26, 18]], [[12, 12], [4, 12]]]  # clip, sample, frame
    scores = [ClipScores({"model": dict.fromkeys(["psnr", "lms"], np.array(clip, np.float32))}) for clip in clips]
    summary = summarise_scores(scores, MetricSuite(MetricSettings(metrics=["psnr", "lms"])), {})["model"]
    margins = {"ci95": pytest.approx(12.706 * 5.5, rel=1e-4), "best_ci95": pytest.approx(12.706 * 5, rel=1e-4)}
    assert summary["psnr"] == {"mean": 15.5, "best": 17, "per_frame": [13, 18], **margins}
    assert summary["lms"]["best"] == 14


@pytest.mark.parametrize("count", [5, 200])  # fewer and more than the features
def test_frechet_distance_matches_the_closed_form(count):
    x = np.random.default_rng(0).normal(size=(count, 20)) * np.arange(1, 21)
    x -= x.mean(0)
    variance = x.var(0, ddof=1).sum()
    assert compute_frechet_distance(x, x) == pytest.approx(0, abs=1e-8)
    assert compute_frechet_distance(x, x + 2) == pytest.approx(20 * 4)
    assert compute_frechet_distance(x, 3 * x + 1) == pytest.approx(20 + 4 * variance)
    orthogonal = np.hstack([x, 0 * x]), np.hstack([0 * x, x])
    assert compute_frechet_distance(*orthogonal) == pytest.approx(2 * variance)


def test_frechet_distance_with_different_covariances():
    rng = np.random.default_rng(0)
    x, y = (rng.normal(size=(count, 6)) @ rng.normal(size=(6, 6)) for count in (50, 80))
    first, second = np.cov(x.T), np.cov(y.T)
    expected = np.square(x.mean(0) - y.mean(0)).sum() + np.trace(first + second - 2 * sqrtm(first @ second).real)
    assert compute_frechet_distance(x, y) == pytest.approx(expected)
