"""`train.ema_decay`."""

import pytest
import torch
from framecast.train.checkpoints import find_latest_checkpoint
from helpers import build_smoke_job
from safetensors.torch import load_file
from training_runs import run_training

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("process_group")]
SIMVP = [
    "model={family: simvp, context_frames: 5, width: 2, translator_width: 4, translator_depth: 2}",
    *("train.masks=predict-5-5", "evaluate.tasks=predict-5-5", "train.validation_clips=1"),
]


def train_steps(shards, directory, steps, *overrides, stop_at=None):
    stage = f"train.stages.deterministic={{steps: {steps}, batch_size: 2, schedule: constant, warmup_steps: 0"
    job = build_smoke_job(shards, directory, *SIMVP, stage + ", final_learning_rate: 1e-7}", *overrides)
    run_training(job, stop_at)
    return job, load_file(directory / "model/model.safetensors")


def test_the_model_is_the_average_of_the_weights_of_each_step(pan_shards, tmp_path):
    averaged = [train_steps(pan_shards, tmp_path / "ema", steps, "train.ema_decay=0.15")[1] for steps in (2, 3)]
    raw = train_steps(pan_shards, tmp_path / "raw", 3)[1]
    name = "module.stem.0.weight"
    assert not torch.equal(averaged[1][name], raw[name])
    torch.testing.assert_close(averaged[1][name], 0.15 * averaged[0][name] + 0.85 * raw[name])


@pytest.mark.parametrize("zero_stage", [0, 2])
def test_resuming_and_validating_change_no_weight(pan_shards, tmp_path, zero_stage):
    overrides = ["train.ema_decay=0.9", f"train.zero_stage={zero_stage}"]
    expected = train_steps(pan_shards, tmp_path / "expected", 8, *overrides)[1]
    with pytest.raises(KeyboardInterrupt):
        train_steps(pan_shards, tmp_path, 8, *overrides, "train.validate_every=1", stop_at=("deterministic", 6))
    job, actual = train_steps(pan_shards, tmp_path, 8, *overrides)
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)
    torch.testing.assert_close(find_latest_checkpoint(job.checkpoints, ["deterministic"]).load().weights, expected)
