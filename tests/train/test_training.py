"""The real DeepSpeed training loop, run in the test process."""

import shutil

import numpy as np
import pytest
import torch
from framecast.core.errors import UserError
from framecast.core.storage import resolve_location
from framecast.models import load
from framecast.pipeline.recipes.recipe import load_recipe
from framecast.pipeline.run import Run
from framecast.train.checkpoints import find_latest_checkpoint
from helpers import build_smoke_job, build_tiny_network, generate_noise, save_model
from safetensors.torch import load_file
from training_runs import load_stage_weights, run_training

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("process_group")]


@pytest.mark.parametrize("method", ["classic", "fast"])
def test_the_autoencoder_is_frozen_or_tuned_with_its_statistics_fixed(pan_shards, tmp_path, method):
    run_training(job := build_smoke_job(pan_shards, tmp_path, f"train.method={method}"))
    first_weights, final_weights = (
        load_stage_weights(job, "autoencoder"),
        load_file(job.model_directory / "model.safetensors"),
    )
    names = [name for name in first_weights if name.startswith("autoencoder.")]
    unchanged_names = {name for name in names if torch.equal(first_weights[name], final_weights[name])}
    assert {name for name in names if "running" in name} <= unchanged_names and any(
        "running" in name for name in unchanged_names
    )
    assert (unchanged_names == set(names)) == (method == "classic")
    assert not torch.equal(
        first_weights["predictor.decoder_norm.weight"], final_weights["predictor.decoder_norm.weight"]
    )


def test_bfloat16_trains_float32_weights(uninterrupted_weights, pan_shards, tmp_path):
    job = build_smoke_job(pan_shards, tmp_path, "train.precision=bfloat16")
    run_training(job)
    name = "predictor.decoder_norm.weight"
    weight = load_stage_weights(job, "stochastic")[name]
    assert weight.dtype == torch.float32 and 0 < (weight - uninterrupted_weights[name]).abs().max() < 0.05


def test_a_model_keeps_its_time_unit(pan_shards, tmp_path):
    run_training(build_smoke_job(pan_shards, tmp_path, "train.frame_step=2", "train.stages.stochastic.steps=0"))
    model, context = load(tmp_path / "model"), generate_noise(3, 32, 32, 1)
    with torch.no_grad():
        times = torch.tensor([0.0, 1, 4]), torch.tensor([2, 2.5])
        [expected] = model.network.sample(torch.from_numpy(context) / 255, *times, [[0]], 0)
    assert np.array_equal(model.predict(context, [0, 2, 8], [4, 5]), expected.clamp(0, 1))


def test_a_stage_with_zero_steps_is_skipped(pan_shards, tmp_path):
    run_training(build_smoke_job(pan_shards, tmp_path, "train.stages.stochastic.steps=0"))
    assert not load(tmp_path / "model").network.stochastic


def test_divergence_stops_the_run_before_a_checkpoint_is_written(pan_shards, tmp_path):
    job = build_smoke_job(pan_shards, tmp_path, "train.stages.deterministic.learning_rate=1e30")
    with pytest.raises(UserError, match="deterministic stage diverged"):
        run_training(job)
    assert find_latest_checkpoint(job.checkpoints, job.train.stages).stage == "autoencoder"


@pytest.mark.parametrize("parts", ["autoencoder", "null"])
def test_a_run_can_start_from_a_model_or_from_its_autoencoder(pan_shards, tmp_path, parts):
    start_network = build_tiny_network()
    options = [
        f"train.start_from={save_model(start_network, tmp_path / 'earlier')}",
        f"train.start_parts={parts}",
        "seed=1",
    ]
    options += ["train.stages={autoencoder: {steps: 0}, deterministic: {steps: 0}, stochastic: {learning_rate: 1e-30}}"]
    options += ["train.stages.stochastic.schedule=constant"]

    def build_run(*overrides):
        return Run(
            "tuned", load_recipe("smoke", [*options, *overrides]), resolve_location(str(tmp_path / "run")), pan_shards
        )

    with pytest.raises(UserError, match=r"other settings. Use model.std=\[1.0\],"):
        build_run("model.std=[2]")
    fine_tuning_run = build_run()
    fine_tuning_run.copy_start_model()
    shutil.rmtree(tmp_path / "earlier")
    run_training(fine_tuning_run.job)
    parameters = dict(load(tmp_path / "run/model").network.named_parameters())
    unchanged_names = {
        name for name, value in start_network.named_parameters() if torch.allclose(value, parameters[name], atol=1e-20)
    }
    assert {name for name in parameters if name.startswith("autoencoder.")} <= unchanged_names
    assert (unchanged_names == set(parameters)) == (parts == "null")
