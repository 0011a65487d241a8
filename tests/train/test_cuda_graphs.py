"""These need a GPU. test_gpu_path.py checks on a CPU that a step can be captured."""

import os

import pytest
import torch
import torch.distributed as dist
from framecast.models.network import Batch
from framecast.train.engine import Engine
from framecast.train.settings import Resources, StageSettings
from helpers import build_perturbed_network

pytestmark = [
    pytest.mark.skipif(os.environ["DS_ACCELERATOR"] != "cuda", reason="it needs a GPU, and DS_ACCELERATOR=cuda"),
    pytest.mark.usefixtures("nccl_group"),
]
DEVICE, STEP_COUNT = torch.device("cuda", 0), 10


@pytest.fixture(scope="module")
def nccl_group():
    os.environ["LOCAL_RANK"] = "0"
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def build_batch(step):
    """Odd and even steps have different shapes."""
    generator, context = torch.Generator().manual_seed(step), [0, 8, 16, 24, 25][: 4 + step % 2]
    frames, times = torch.rand(2, 26, 32, 32, 1, generator=generator), torch.arange(26.0).expand(2, -1)
    batch = Batch(frames[:, context], times[:, context], frames[:, 9:16], times[:, 9:16], torch.arange(2) + 9 * step)
    return batch.map_tensors(lambda tensor: tensor.to(DEVICE))


def build_engine(network, notices, **resources):
    stage = StageSettings(steps=STEP_COUNT, batch_size=2, optimiser="muon", clip_gradients=1)
    return Engine(network.train(), stage, Resources(precision="float32", **resources), DEVICE, notices.append)


def run_steps(engine, steps):
    losses = []
    for step in steps:
        torch.manual_seed(step)
        losses.append(engine.step(build_batch(step), 1e-4 * (step + 1), step / STEP_COUNT)["loss"])
    return torch.stack(losses).tolist()


@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize("recipe", ["smoke", "demo-sdvi", "demo-warp", "digits-sprites"])
def test_replayed_steps_give_the_eager_losses(recipe, accumulate):
    notices = []
    eager, graphed = (
        build_engine(build_perturbed_network(recipe), notices, cuda_graphs=enabled, accumulate=accumulate)
        for enabled in (False, True)
    )
    assert run_steps(graphed, range(STEP_COUNT)) == pytest.approx(run_steps(eager, range(STEP_COUNT)), rel=5e-3)
    assert not notices and [bool(static.graph) for static in graphed.graphed_step.static_steps.values()] == [True] * 2


def test_a_resumed_stage_gives_the_losses_of_an_uninterrupted_one():
    first = build_engine(build_perturbed_network("smoke"), [])
    run_steps(first, range(7))
    network = build_perturbed_network("smoke")
    network.load_state_dict(first.network.state_dict())
    resumed = build_engine(network, [])
    resumed.restore(first.gather_optimiser_state(), 7, build_batch(0))
    assert run_steps(resumed, range(7, 14)) == pytest.approx(run_steps(first, range(7, 14)), rel=1e-4)


def test_a_host_read_falls_back_to_eager_steps_with_one_notice():
    network, notices = build_perturbed_network("smoke"), []
    network.register_forward_hook(lambda _, __, terms: terms | {"loss": terms["loss"] + 0 * terms["loss"].item()})
    expected = run_steps(build_engine(build_perturbed_network("smoke"), [], cuda_graphs=False), range(STEP_COUNT))
    assert run_steps(build_engine(network, notices), range(STEP_COUNT)) == pytest.approx(expected, rel=5e-3)
    assert len(notices) == 1 and "without CUDA graphs" in notices[0].message
