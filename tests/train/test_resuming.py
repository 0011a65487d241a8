"""Checkpoints, and resuming from them."""

import pytest
import torch
from framecast.core.errors import UserError
from framecast.core.events import Saving
from framecast.train.loop import train
from helpers import build_smoke_job
from safetensors.torch import load_file
from training_runs import CPU, load_stage_weights, run_training

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("process_group")]


def test_resuming_in_every_stage_gives_the_same_weights(uninterrupted_weights, pan_shards, tmp_path):
    job = build_smoke_job(pan_shards, tmp_path)
    for stop_at in [("autoencoder", 6), ("deterministic", 2), ("deterministic", 6), ("stochastic", 6)]:
        with pytest.raises(KeyboardInterrupt):
            run_training(job, stop_at)
    assert {(event.stage, event.step) for event in run_training(job)} == {("stochastic", 6), ("stochastic", 8)}
    resumed = load_file(tmp_path / "model/model.safetensors")
    assert all(torch.equal(resumed[name], uninterrupted_weights[name]) for name in uninterrupted_weights)


@pytest.mark.parametrize("method", ["classic", "fast"])
@pytest.mark.parametrize(("zero_stage_before", "zero_stage_after"), [(0, 2), (1, 0), (2, 1)])
def test_the_zero_stage_may_change_on_resuming(pan_shards, tmp_path, zero_stage_before, zero_stage_after, method):
    overrides = ["model.attention_units=false", "train.stages.deterministic.steps=1", "train.stages.stochastic.steps=0"]
    overrides += [f"train.method={method}"]
    with pytest.raises(KeyboardInterrupt):
        run_training(
            build_smoke_job(pan_shards, tmp_path / "a", *overrides, f"train.zero_stage={zero_stage_before}"),
            ("autoencoder", 6),
        )
    jobs = [
        build_smoke_job(pan_shards, tmp_path / name, *overrides, f"train.zero_stage={zero_stage_after}")
        for name in "ab"
    ]
    for job in jobs:
        run_training(job)
    torch.testing.assert_close(*(load_stage_weights(job, "autoencoder") for job in jobs), atol=1e-4, rtol=1e-4)
    saved = load_file(tmp_path / "a/model/model.safetensors")
    torch.testing.assert_close(saved, load_stage_weights(jobs[0], "deterministic"), atol=0, rtol=0)


def list_saved_steps(job):
    events = []
    train(job, CPU, events.append)
    return [event.step for event in events if isinstance(event, Saving)]


def test_timed_checkpoints_change_no_weight_and_are_pruned(uninterrupted_weights, pan_shards, tmp_path):
    options = ["train.checkpoint_every=1000", "train.checkpoint_minutes=1e-9", "train.activation_checkpointing=true"]
    assert list_saved_steps(build_smoke_job(pan_shards, tmp_path, *options)) == [*range(1, 9)] * 3
    torch.testing.assert_close(load_file(tmp_path / "model/model.safetensors"), uninterrupted_weights, atol=0, rtol=0)
    names = sorted(path.stem for path in (tmp_path / "checkpoints").iterdir())
    assert names[:3] == ["autoencoder", "deterministic", "deterministic.best"]
    assert names[3:] == ["stochastic", "stochastic.best", "stochastic.previous"]


def test_a_preemption_warning_saves_once_and_changes_no_weight(
    uninterrupted_weights, pan_shards, tmp_path, monkeypatch
):
    monkeypatch.setenv("FRAMECAST_PREEMPTION_FILE", str(tmp_path))
    assert list_saved_steps(build_smoke_job(pan_shards, tmp_path, "train.checkpoint_every=1000")) == [1, 8, 8, 8]
    torch.testing.assert_close(load_file(tmp_path / "model/model.safetensors"), uninterrupted_weights, atol=0, rtol=0)


@pytest.mark.parametrize("corruption", ["bit flip", "truncated", "empty"])
def test_a_corrupt_checkpoint_falls_back_to_the_previous_one(uninterrupted_weights, pan_shards, tmp_path, corruption):
    job, events = build_smoke_job(pan_shards, tmp_path, "train.checkpoint_every=2"), []
    with pytest.raises(KeyboardInterrupt):
        run_training(job, ("stochastic", 8))
    newest = job.checkpoints / "stochastic.safetensors"
    content = newest.read_bytes()
    newest.write_bytes(
        {"bit flip": content[:-1] + bytes([content[-1] ^ 1]), "truncated": content[:-99], "empty": b""}[corruption]
    )
    train(job, CPU, events.append)
    assert "is damaged, and is kept as stochastic.safetensors.damaged. Resuming from step 4" in events[0].message
    torch.testing.assert_close(load_file(tmp_path / "model/model.safetensors"), uninterrupted_weights, atol=0, rtol=0)


def test_training_fails_if_every_checkpoint_is_corrupt(pan_shards, tmp_path):
    job = build_smoke_job(pan_shards, tmp_path)
    job.checkpoints.mkdir()
    for name in ("autoencoder", "deterministic", "stochastic", "stochastic.previous"):
        (job.checkpoints / f"{name}.safetensors").write_bytes(b"")
    with pytest.raises(UserError, match=r"Every checkpoint in .* is damaged"):
        run_training(job)
