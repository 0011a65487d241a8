"""What each stage of the smoke recipe learns on moving digits."""

import numpy as np
import pytest
import torch
from framecast.core.clips import Clips
from framecast.models import load
from framecast.models.families import build_network
from framecast.models.model import Model
from framecast.train.validation import validate_prediction
from helpers import build_smoke_job
from training_runs import CPU, load_stage_weights, run_training

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("process_group")]


@pytest.fixture(scope="module")
def trained_run(smoke_shards, tmp_path_factory):
    steps = ["train.stages.autoencoder.steps=150", "train.stages.deterministic.steps=80"]
    job = build_smoke_job(smoke_shards, tmp_path_factory.mktemp("trained"), *steps, "train.checkpoint_every=1000")
    return job, run_training(job)


def test_the_error_decreases_and_every_term_is_reported(trained_run):
    _, events = trained_run
    for stage in ("autoencoder", "deterministic"):
        losses = [
            event.values["train/rms_error"] for event in events if event.stage == stage and "train/loss" in event.values
        ]
        assert np.mean(losses[-5:]) < 0.9 * losses[0]
    last_metrics = next(event.values for event in reversed(events) if "train/loss" in event.values)
    assert last_metrics["train/kl"] > 0 and last_metrics["train/clips_per_second"] > 0


def test_the_stochastic_stage_starts_from_the_deterministic_one(trained_run, smoke_shards, tmp_path):
    job, events = trained_run
    deterministic_weights = load_stage_weights(job, "deterministic")
    # One step with a negligible learning rate exposes the stage's initial weights.
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "checkpoints/deterministic.safetensors").write_bytes(
        (job.checkpoints / "deterministic.safetensors").read_bytes()
    )
    overrides = ["train.stages.stochastic={steps: 1, learning_rate: 1e-30}", "train.stages.deterministic.steps=80"]
    resumed_events = run_training(build_smoke_job(smoke_shards, tmp_path, *overrides))
    for name, value in load(tmp_path / "model", "cpu").network.named_parameters():
        assert torch.allclose(value, deterministic_weights[name.replace(".posterior.", ".prior.")], atol=1e-20), name

    key = "val/predict-5-5/model/psnr/mean"
    deterministic_psnr = next(
        event.values[key] for event in events[::-1] if event.stage == "deterministic" and key in event.values
    )
    assert resumed_events[-1].values[key] == pytest.approx(deterministic_psnr, abs=0.05)

    untrained = build_network(job.model, load(job.model_directory).clip)
    scores, _ = validate_prediction(Model(untrained, CPU), Clips(smoke_shards, "val"), job.evaluate, 4)
    assert scores[key] < deterministic_psnr - 1
