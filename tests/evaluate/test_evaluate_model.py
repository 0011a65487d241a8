"""`evaluate_model` with functions and run directories."""

import numpy as np
import pytest
import torch
from framecast.core.errors import UserError
from framecast.core.events import Metrics, Saving
from framecast.evaluate import evaluate_model
from framecast.models import load
from framecast.train.loop import train
from helpers import (
    build_smoke_job,
    build_tiny_network,
    generate_noise,
    generate_pan,
    run_framecast,
    save_model,
    write_segments,
)

FRAMES = generate_pan(25, 32, 32, 1)

CPU = torch.device("cpu")


@pytest.fixture
def shards(tmp_path):
    return write_segments(tmp_path / "shards", [FRAMES, generate_noise(3, 32, 32, 1), 255 - FRAMES[:10]])


def repeat_last(context, times, target_times):
    return context[[-1] * len(target_times)]


@pytest.mark.parametrize(("convention", "value_count"), [("standard", 1), ("openstl", 32 * 32)])
def test_a_function_is_scored_like_the_baseline_that_it_copies(shards, convention, value_count):
    results = evaluate_model(repeat_last, shards, "predict-5-5", metrics=["mse", "mae", "ssim"], convention=convention)
    scores = results["tasks"]["predict-5-5"]
    for metric in ("mse", "mae", "ssim"):
        assert scores["model"][metric]["per_frame"] == pytest.approx(scores["nearest"][metric]["per_frame"])
    errors = np.stack([clip[5:] / 255 - clip[4] / 255 for clip in (FRAMES[:10], FRAMES[10:20], 255 - FRAMES[:10])])
    assert scores["model"]["mse"]["mean"] == pytest.approx(np.square(errors).mean() * value_count, rel=1e-4)
    assert scores["model"]["mae"]["mean"] == pytest.approx(np.abs(errors).mean() * value_count, rel=1e-4)


def test_a_function_may_return_a_tensor_of_samples_and_its_results_are_reused(shards, tmp_path):
    def predict_two_samples(*request):
        frames = torch.from_numpy(repeat_last(*request)) / 255
        return torch.stack([frames, 0 * frames])

    results = evaluate_model(predict_two_samples, shards, ["predict-5-5"], out=tmp_path / "out")
    psnr = {method: scores["psnr"] for method, scores in results["tasks"]["predict-5-5"].items()}
    assert results["protocol"]["samples"] == 2 and psnr["model"]["best"] == pytest.approx(psnr["nearest"]["mean"])
    assert psnr["model"]["mean"] == pytest.approx((psnr["nearest"]["mean"] + psnr["black"]["mean"]) / 2)
    assert (
        evaluate_model(predict_two_samples, shards, ["predict-5-5"], out=tmp_path / "out")["tasks"] == results["tasks"]
    )
    with pytest.raises(UserError, match="other settings"):
        evaluate_model(repeat_last, shards, ["predict-5-5"], out=tmp_path / "out")


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda context, *_: context[0], {}, r"here \[5, 32, 32, 1\].* It gave uint8 \[32, 32, 1\]"),
        (lambda context, *_: context * 1.0, {}, "Divide them by 255"),
        (lambda context, *_: context * np.nan, {}, "not numbers"),
        (lambda *_: None, {}, "must return uint8 or float frames"),
        (repeat_last, {"samples": 3}, "samples would change nothing"),
        (repeat_last, {"split": "validation"}, "split cannot be validation"),
        (repeat_last, {"metric": ["mse"]}, "Did you mean metrics"),
        (repeat_last, {"device": "abacus"}, "abacus"),
    ],
)
def test_invalid_input_raises_a_user_error_and_writes_no_results(shards, tmp_path, function, options, message):
    with pytest.raises(UserError, match=message):
        evaluate_model(function, shards, "predict-5-5", out=tmp_path / "out", **options)
    assert not (tmp_path / "out/results.json").exists()


@pytest.mark.slow
def test_the_command_scores_a_run_directory_on_the_requested_split_and_device(shards, tmp_path):
    save_model(build_tiny_network(stage="deterministic"), tmp_path / "run/model")
    options = ["--task", "predict-5-5", "--metric", "mse", "mae", "--split", "val", "--device", "cpu"]
    printed = run_framecast("evaluate", tmp_path / "run", "--data", shards, "--out", tmp_path / "out", *options)
    assert "MSE" in printed and "MAE" in printed and "best of" not in printed
    assert "The val split" in (tmp_path / "out/report.html").read_text()


@pytest.mark.slow
@pytest.mark.usefixtures("process_group")
def test_a_stopped_run_and_its_best_weights_can_be_scored(shards, tmp_path, s3):
    overrides = ["train.checkpoint_every=2", "train.validate_every=1", "evaluate.tasks=predict-5-5"]
    job = build_smoke_job(shards, run := tmp_path / "run", "train.stages.autoencoder.steps=4", *overrides)
    psnrs = {}

    def train_until(*checkpoint):
        def report(event):
            if isinstance(event, Metrics) and "val/predict-5-5/model/psnr/mean" in event.values:
                psnrs[event.step] = event.values["val/predict-5-5/model/psnr/mean"]
            if isinstance(event, Saving) and event == checkpoint:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            train(job, CPU, report)

    def compute_validation_psnr(model):
        results = evaluate_model(model, shards, "predict-5-5", split="val")
        return results["tasks"]["predict-5-5"]["model"]["psnr"]["mean"]

    train_until("autoencoder", 4)
    with pytest.raises(UserError, match="no checkpoint of a stage that predicts"):
        load(run)
    train_until("deterministic", 8)
    assert len(set(psnrs.values())) == 8
    assert compute_validation_psnr(run) == pytest.approx(psnrs[6], abs=1e-4)
    assert compute_validation_psnr(f"{run}@best") == pytest.approx(max(psnrs.values()), abs=1e-4)

    s3.fs.put(str(run), str(s3), recursive=True)
    assert compute_validation_psnr(f"{s3}@best") == pytest.approx(max(psnrs.values()), abs=1e-4)
    newest = run / "checkpoints/deterministic.safetensors"
    newest.write_bytes(newest.read_bytes()[:-9])
    assert compute_validation_psnr(run) == pytest.approx(psnrs[4], abs=1e-4)
    with pytest.raises(UserError, match="not a run directory, so it has no @best"):
        load(f"{shards}@best")
