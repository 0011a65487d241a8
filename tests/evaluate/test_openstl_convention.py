"""OpenSTL takes MSE and MAE before it clamps predictions, and PSNR after."""

import copy

import numpy as np
import pytest
import torch
from framecast.core.errors import UserError
from framecast.core.frames import FrameShape
from framecast.core.storage import resolve_location
from framecast.evaluate import compare_runs, evaluate_model
from framecast.evaluate.files import score_videos
from framecast.evaluate.settings import MetricSettings
from framecast.models.families import CUSTOM, build_network
from framecast.models.spec import ClipSpec
from helpers import generate_noise, save_model, write_segments

FRAMES = generate_noise(3, 16, 16, 1)
TRUE, RAW = FRAMES[2] / 255, FRAMES[1] / 255 * 2 - 0.5
CLAMPED = RAW.clip(0, 1)
METRICS = ["mse", "mae", "psnr"]
EXPECTED = [
    np.square(RAW - TRUE).sum(),
    np.abs(RAW - TRUE).sum(),
    -10 * np.log10(np.square(CLAMPED - TRUE).mean()),
]


class Overshooting(torch.nn.Module):
    def __init__(self, frame):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.tensor(2.0))

    def forward(self, context, times, target_times):
        return context[:, -1:] * self.gain - 0.5


def overshoot(context, times, target_times):
    return context[-1:] / 255 * 2 - 0.5


@pytest.fixture(params=["network", "function"])
def evaluate(request, tmp_path):
    model, shards = overshoot, write_segments(tmp_path / "shards", [FRAMES])
    if request.param == "network":
        settings = CUSTOM.settings(family=f"{__name__}:Overshooting")
        model = save_model(build_network(settings, ClipSpec(FrameShape(16, 16, 1), 3, 2)), tmp_path / "model")
    return lambda convention: evaluate_model(
        model, shards, "predict-2-1", metrics=METRICS, convention=convention, trust_code=True
    )


def get_means(results):
    [methods] = results["tasks"].values()
    return [methods["model"][metric]["mean"] for metric in METRICS]


def test_only_mse_and_mae_are_unclamped(evaluate):
    assert get_means(evaluate("openstl")) == pytest.approx(EXPECTED, rel=1e-5)


def test_the_standard_convention_clamps(evaluate):
    assert get_means(evaluate("standard"))[0] == pytest.approx(np.square(CLAMPED - TRUE).mean(), rel=1e-5)


def score_frames(tmp_path, predicted_HWC):
    np.save(predicted := tmp_path / "predicted.npy", predicted_HWC[None].astype(np.float32))
    np.save(true := tmp_path / "true.npy", FRAMES[2:])
    settings = MetricSettings(metrics=METRICS, convention="openstl")
    return get_means(
        score_videos(str(predicted), str(true), resolve_location(str(tmp_path / "out")), settings, None, None)
    )


def test_score_gives_the_same_values(tmp_path):
    assert score_frames(tmp_path, RAW) == pytest.approx(EXPECTED, rel=1e-5)


def test_score_treats_floats_slightly_above_2_as_unit_range(tmp_path):
    assert score_frames(tmp_path, 2 * RAW)[0] == pytest.approx(np.square(2 * RAW - TRUE).sum(), rel=1e-5)


@pytest.mark.parametrize("evaluate", ["function"], indirect=True)
def test_results_with_clamped_errors_are_not_compared_with_new_ones(evaluate):
    old = copy.deepcopy(new := evaluate("openstl"))
    del old["protocol"]["unclamped_errors"]
    with pytest.raises(UserError, match="unclamped_errors is False for old, and True for new"):
        compare_runs({"old": old, "new": new})
