"""PSNR, SSIM and LMS under each convention."""

import cv2
import numpy as np
import pytest
import torch
from framecast.evaluate import scoring
from framecast.evaluate.conventions import CONVENTIONS
from framecast.evaluate.metric_suite import MetricSuite
from framecast.evaluate.metrics import compute_psnr, compute_ssim
from framecast.evaluate.scoring import Prediction, score_clip
from framecast.evaluate.settings import MetricSettings
from helpers import generate_noise, generate_pan
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

GAUSSIAN = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}

CPU = torch.device("cpu")


def generate_frame_pair(shape):
    true = generate_noise(*shape)
    return (0.7 * true + 0.2 * generate_noise(*shape, seed=1)).astype(np.uint8), true


def to_tensors(*frames):
    return [torch.from_numpy(frame) / 255 for frame in frames]


@pytest.mark.parametrize("shape", [(32, 48, 1), (20, 17, 3), (139, 75, 1)])
def test_every_convention_agrees_with_scikit_image(shape):
    predicted, true = generate_frame_pair(shape)
    pair, x, y = to_tensors(predicted, true), predicted / 255, true / 255
    luma = [np.array(Image.fromarray(frame.squeeze()).convert("L")) for frame in (predicted, true)]
    padded = [np.pad(frame, [(5, 5), (5, 5), (0, 0)]) for frame in (x, y)]  # scikit-image crops this border
    expected = {
        "standard": structural_similarity(x, y, data_range=1, channel_axis=-1, **GAUSSIAN),
        "npvp": structural_similarity(*padded, data_range=1, channel_axis=-1, **GAUSSIAN),
        "mcvd": structural_similarity(*luma, data_range=255, **GAUSSIAN),
        "openstl": structural_similarity(x, y, data_range=2, channel_axis=-1),
    }
    assert {name: compute_ssim(*pair, convention).item() for name, convention in CONVENTIONS.items()} == pytest.approx(
        expected, abs=1e-6
    )
    assert compute_psnr(*pair) == pytest.approx(peak_signal_noise_ratio(y, x, data_range=1), abs=1e-4)
    assert (compute_psnr(pair[1], pair[1]), compute_ssim(pair[1], pair[1])) == (pytest.approx(80), pytest.approx(1))


@pytest.mark.parametrize("group_frames", [0, 2, 5, 10, 100])
def test_grouping_changes_no_score(group_frames, monkeypatch):
    monkeypatch.setattr(scoring, "_GROUP_VALUES", group_frames * 16 * 16)
    true, *samples = torch.rand(4, 5, 16, 16, 1, generator=torch.Generator().manual_seed(0))
    prediction = Prediction((true * 255).byte().numpy(), np.ones(5, bool), {"model": torch.stack(samples)})
    scores = score_clip(prediction, MetricSuite(MetricSettings()), [], torch.device("cpu")).methods["model"]
    for name, metric in (("psnr", compute_psnr), ("ssim", compute_ssim)):
        expected = [
            list(map(metric, sample, torch.from_numpy(prediction.true_THWC), strict=True)) for sample in samples
        ]
        assert scores[name] == pytest.approx(np.array(expected), abs=1e-5)


def test_mcvd_binarises_the_digits_for_ssim():
    frames = generate_frame_pair((32, 32, 1))
    expected = structural_similarity(*(255.0 * (frame[..., 0] > 127) for frame in frames), data_range=255, **GAUSSIAN)
    assert compute_ssim(*to_tensors(*frames), CONVENTIONS["mcvd"], "smmnist") == pytest.approx(expected, abs=1e-6)


def test_lms_compares_the_flows_into_the_end_frame():
    clip = generate_pan(5, 48, 64, 1)
    samples = torch.stack(to_tensors(clip[[1, 2, 3]], clip[[0, 0, 3]], clip[[1, 2, 2]]))
    prediction = Prediction(clip, np.array([False, True, True, True, False]), {"model": samples})
    scores = score_clip(prediction, MetricSuite(MetricSettings(metrics=["lms"])), [], CPU).methods["model"]["lms"]
    true, late = (cv2.calcOpticalFlowFarneback(clip[t], clip[4], None, 0.5, 3, 15, 3, 5, 1.2, 0) for t in (3, 2))
    assert scores.tolist() == [[0], [0], [pytest.approx(np.square(true - late).mean())]] and scores[2] > 0.2
