"""Scoring measured values."""

import numpy as np
import pytest
import torch
from footage import write_image
from framecast.core.storage import resolve_location
from framecast.evaluate.ensembles import compute_spread_and_error
from framecast.evaluate.files import score_videos
from framecast.evaluate.metrics import compute_crps_map, compute_ssim
from framecast.evaluate.settings import MetricSettings
from helpers import generate_noise
from measured_frames import generate_rain


def score_arrays(directory, predicted, true, metrics=("psnr", "ssim"), **options):
    for name, frames in (("predicted", predicted), ("true", true)):
        np.save(directory / f"{name}.npy", frames)
    paths = (str(directory / "predicted.npy"), str(directory / "true.npy"), resolve_location(str(directory / "out")))
    results = score_videos(*paths, MetricSettings(metrics=[*metrics]), None, None, **options)
    return results | results["tasks"]["score"]["model"]


@pytest.mark.parametrize(
    ("predicted", "true", "expected_psnr"),
    [
        (np.float32(0.6), np.float32(0.5), 20),
        (np.float32(1.1), np.float32(1), 20),
        (np.float32(1.1), np.uint8(255), 20),
        (np.float32(125.5), np.uint8(100), 20),
        (np.uint16(1064), np.uint16(1000), 60.205),
        (np.uint16(1008), np.uint16(1000), 78.268),
    ],
)
def test_score_keeps_the_precision_and_accepts_out_of_range_values(tmp_path, predicted, true, expected_psnr):
    scores = score_arrays(tmp_path, np.full((4, 16, 16), predicted), np.full((4, 16, 16), true))
    assert scores["psnr"]["mean"] == pytest.approx(expected_psnr, abs=0.005) and scores["ssim"]["mean"] < 1


def test_score_reads_16_bit_images_at_full_depth(tmp_path):
    for name, level in (("predicted", 1064), ("true", 1000)):
        for number in range(2):
            write_image(tmp_path / f"{name}/{number}.png", np.full((16, 16, 3), level, np.uint16))
    paths = (str(tmp_path / "predicted"), str(tmp_path / "true"), resolve_location(str(tmp_path / "out")))
    scores = score_videos(*paths, MetricSettings(), None, None)["tasks"]["score"]["model"]
    assert scores["psnr"]["mean"] == pytest.approx(60.205, abs=0.005)


def test_score_excludes_copies_of_context_frames(tmp_path):
    true = generate_noise(6, 10, 3, 16, 24) // 2
    predicted = true / np.float32(255)
    predicted[:, 5:] += 0.1
    scores = score_arrays(tmp_path, predicted, true)
    assert (
        scores["psnr"]["per_frame"] == pytest.approx([20] * 5, abs=1e-3) and scores["protocol"]["clips"]["score"] == 6
    )
    assert scores["notes"][0].startswith("Frames 0, 1, 2, 3, 4 equal the truth")


def test_score_reports_errors_in_units_and_excludes_nodata_pixels(tmp_path):
    true = generate_rain(channels=2)
    scores = score_arrays(
        tmp_path, np.nan_to_num(true + np.float32([1, 3]), nan=500), true, ["mae"], value_range="-40,60"
    )
    assert scores["mae"]["mean"] == pytest.approx(0.02) and scores["in_units"]["rmse"] == pytest.approx([1, 3], 1e-4)
    assert "MAE in the data&#39;s units: model 1/3" in (tmp_path / "out/report.html").read_text()


def test_ssim_ignores_nodata_pixels():
    first, second = torch.rand(2, 24, 40, 1, generator=torch.Generator().manual_seed(0))
    masked = second.clone()
    masked[:, :20] = torch.nan
    changed = first.clone()
    changed[:, :20] = 1
    assert compute_ssim(first, masked) == compute_ssim(changed, masked) and abs(compute_ssim(first, masked)) < 0.15
    assert compute_ssim(second, masked) == pytest.approx(1)


def test_a_calibrated_ensemble_has_the_analytic_crps_and_a_spread_equal_to_its_error():
    true, *samples = torch.randn(5, 2, 200, 200, 1, generator=torch.Generator().manual_seed(0))
    assert compute_crps_map(torch.stack(samples), true).mean() == pytest.approx(1 / np.sqrt(np.pi), rel=0.01)
    spread, error = compute_spread_and_error(torch.stack(samples), true)
    assert spread == pytest.approx(error, rel=0.02)
