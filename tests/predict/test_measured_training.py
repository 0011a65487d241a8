"""Training on measured values."""

import json

import numpy as np
import pytest
import torch
from footage import run_preprocess
from framecast.core.clips import Clips
from framecast.core.events import ignore_event
from framecast.evaluate import evaluate_model
from framecast.models.network import Batch
from framecast.predict import predict_video
from framecast.train import ClipDataset
from framecast.train.loop import train
from helpers import build_perturbed_network, build_smoke_job
from measured_frames import generate_rain


@pytest.mark.parametrize("recipe", ["smoke", "demo-sdvi", "demo-warp"])
def test_nodata_pixels_do_not_contribute_to_the_loss(recipe):
    network, times = build_perturbed_network(recipe), torch.tensor([[0.0, 8, 16, 24]])
    frames = torch.rand(1, 11, 32, 32, 1, generator=torch.Generator().manual_seed(0))
    batch = Batch(frames[:, :4], times / 3, frames[:, 4:], 3 + torch.arange(7.0)[None] / 4, torch.tensor([0]))
    term = {"smoke": "pixel", "demo-sdvi": "posterior", "demo-warp": "frame"}[recipe]
    nodata_batch = batch._replace(known_BTHWC=torch.zeros(1, 7, 32, 32, 1, dtype=torch.bool))
    assert network(nodata_batch)[term] < network(batch)[term] / 20


@pytest.mark.slow
def test_my_fields_trains_scores_and_forecasts_in_the_datas_units(cluster, process_group, tmp_path):
    np.save(tmp_path / "a.npy", frames := generate_rain(90, channels=2) * np.float32([1, 100]))
    shards = run_preprocess("videos", tmp_path / "a.npy", tmp_path / "shards", size="native", color="native").directory
    settings = ["train.stages.stochastic={steps: 2, batch_size: 2}", "train={validation_clips: 1, accumulate: 2}"]
    job = build_smoke_job(shards, tmp_path, *settings, "train={sampling: varied, synthetic: 0.5}", recipe="my-fields")
    train(job, torch.device("cpu"), ignore_event)
    value_range = Clips(shards, "train").manifest.range
    assert len(value_range) == 2 and json.loads((job.model_directory / "config.json").read_text())["range"]
    assert np.nanmax(ClipDataset(shards, length=30)[0]["frames"]) == pytest.approx(1, abs=0.1)

    options = {"data": shards, "tasks": ["predict-4-6"], "metrics": ["crps", "mae", "ssim"]}
    scores = evaluate_model(job.model_directory, samples=3, **options)["tasks"]["predict-4-6"]
    assert (
        0 < scores["model"]["crps"]["mean"] < scores["model"]["mae"]["mean"] < 0.5 and scores["model"]["ssim"]["mean"]
    )
    assert scores["model"]["spread_to_error"]["mean"] > 0
    copy_scores = evaluate_model(lambda context, _, target_times: context[[-1] * len(target_times)], **options)[
        "tasks"
    ]["predict-4-6"]
    assert copy_scores["model"]["in_units"] == scores["nearest"]["in_units"]
    assert copy_scores["model"]["in_units"]["mae"][1] == pytest.approx(
        100 * copy_scores["model"]["in_units"]["mae"][0], rel=0.2
    )

    predict_video(tmp_path / "a.npy", tmp_path / "out.npy", model=job.model_directory, future=6, samples=2)
    first, second = (np.load(tmp_path / f"out-{number}.npy") for number in (1, 2))
    assert np.array_equal(first[:90], frames, equal_nan=True) and np.isnan(first[90:]).sum() == 6 * 36 * 2
    assert not np.array_equal(first, second, equal_nan=True)
