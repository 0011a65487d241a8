"""Training with two real DeepSpeed workers, compared with one worker."""

import json
import subprocess
import sys

import pytest
import torch
import two_workers
from framecast.core.shards import read_manifest
from framecast.core.storage import resolve_location
from framecast.train.checkpoints import load_latest_checkpoint
from framecast.train.engine import Engine
from framecast.train.loop import train
from framecast.train.muon import Muon
from helpers import build_smoke_job, build_tiny_network, generate_noise, write_segments
from two_workers import CPU, compute_gradients

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("process_group")]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("workers")
    write_segments(directory / "single-shard", [generate_noise(30, 32, 32, 1)])
    uneven = write_segments(
        directory / "uneven", [generate_noise(length, 32, 32, 1) for length in (90, 10, 3)], max_bytes=35_000
    )
    assert [shard.frames for shard in read_manifest(uneven).splits["train"].shards] == [90, 10, 3]
    processes = [subprocess.Popen([sys.executable, two_workers.__file__, directory, rank]) for rank in "01"]
    try:
        assert [process.wait(900) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    return resolve_location(str(directory))


@pytest.mark.parametrize("stage", ["autoencoder", "stochastic"])
def test_gradients_do_not_depend_on_workers_zero_accumulation_or_recomputation(directory, stage):
    expected = compute_gradients(directory / "single-shard", stage)
    assert max(value.abs().max() for value in expected.values()) > 1e-2
    results = [torch.load(path.path) for path in directory.glob(f"gradients-{stage}-*.pt")]
    assert len(results) == 6
    for options in (["train.accumulate=4"], ["train.activation_checkpointing=true"]):
        results.append(compute_gradients(directory / "single-shard", stage, *options))
    for result in results:
        torch.testing.assert_close(result, expected, atol=1e-5, rtol=0)


def test_a_muon_step_does_not_depend_on_workers_or_zero(directory):
    expected, results = two_workers.compute_muon_step(directory / "single-shard"), list(directory.glob("updated-*.pt"))
    assert (expected[0] - build_tiny_network().predictor.decoder[0].conv_ffn.expand.weight).abs().max() > 2e-3
    assert len(results) == 6 and 0.01 < expected[1].norm() < 1e4 * 0.01 * 0.05
    for path in results:
        torch.testing.assert_close(torch.load(path.path), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("rank", [0, 1])
def test_muon_updates_match_one_worker_for_stacks_that_do_not_divide_evenly(directory, rank):
    matrices = two_workers.draw_matrix_gradients()
    muon = Muon(matrices, torch.float32)
    assert sorted(len(names) for names, _ in muon.stacks) == [1, 2, 3, 5]
    updates = torch.load((directory / f"muon-stacks-{rank}.pt").path)
    torch.testing.assert_close(updates, muon.compute_updates(matrices), atol=1e-5, rtol=0)


def test_the_step_count_does_not_depend_on_shards_or_loader_workers(directory):
    for rank in (0, 1):
        assert list(json.loads((directory / f"steps-{rank}.json").read_text()).values()) == [16] * 5
    assert len({(directory / f"uneven-{n}/model/model.safetensors").read_bytes() for n in (0, 1, 3)}) == 1


def test_a_two_worker_checkpoint_resumes_on_one_worker(directory, monkeypatch):
    job, restored_steps, real_restore = (
        build_smoke_job(directory / "single-shard", directory / "zero"),
        [],
        Engine.restore,
    )
    saved_state = load_latest_checkpoint(job.checkpoints, job.train.stages).state

    def restore_and_check(engine, *arguments):
        real_restore(engine, *arguments)
        torch.testing.assert_close(
            (engine.network.state_dict(), engine.gather_optimiser_state()), tuple(saved_state), atol=0, rtol=0
        )
        restored_steps.append(arguments[1])

    monkeypatch.setattr(Engine, "restore", restore_and_check)
    train(job, CPU, len)
    assert restored_steps == [4] and load_latest_checkpoint(job.checkpoints, job.train.stages).checkpoint.step == 8


@pytest.mark.parametrize("recipe", two_workers.FAMILY_RECIPES)
def test_every_family_resumes_exactly_on_two_workers(directory, recipe):
    uninterrupted, resumed = ((directory / f"{recipe}-{n}/model/model.safetensors").read_bytes() for n in (1, 2))
    assert uninterrupted == resumed
