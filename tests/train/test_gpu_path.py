"""The code paths of GPU training, as far as a CPU can check them."""

import sysconfig
from functools import partial

import pytest
import torch
from framecast.core.errors import UserError
from framecast.models.hardware import choose_device
from framecast.models.network import FLOW_STRIDE, Batch
from framecast.models.npvp.blocks import Attention, build_last_frame_bias
from framecast.train.compilation import MIN_COMPILED_STEPS, compile_blocks, should_compile
from framecast.train.engine import Engine
from framecast.train.settings import Resources, StageSettings
from helpers import TINY_WARP, build_perturbed_network, build_tiny_network, build_tiny_warp
from operator_log import OperatorLog
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.testing import CompileCounter


def build_batch(context_indices, target_indices, device="cpu"):
    frames, times = torch.rand(2, 25, 32, 32, 1, device=device), torch.arange(25.0, device=device).expand(2, -1)
    return Batch(
        frames[:, context_indices],
        times[:, context_indices],
        frames[:, target_indices],
        times[:, target_indices],
        torch.arange(2, device=device),
    )


def require_static_step(network, batch):
    """A CUDA graph requires this. Tensors on the meta device have no values, so a host read raises an error."""
    network.progress, logs = torch.ones((), device="meta"), []
    for _ in range(2):
        network.zero_grad()
        with OperatorLog() as log:
            terms = network(batch)
            terms["loss"].backward()
        logs.append(log)
    assert logs[0].calls == logs[1].calls and not logs[0].host_operators
    assert all(value.grad is not None for value in network.parameters() if value.requires_grad)
    return terms


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["smoke", "demo-sdvi", "demo-warp", "my-fields", "general", "digits-sprites"])
def test_a_step_is_one_fixed_sequence_of_operators_with_no_host_transfer(recipe):
    network = build_perturbed_network(recipe).to("meta").train()
    assert network.supports_cuda_graphs
    for stage in network.settings.stages:
        network.set_stage(stage.name)
        require_static_step(network, build_batch(slice(0, 25, 8), slice(9, 16), "meta"))


@pytest.mark.slow
def test_a_crps_step_with_a_nodata_mask_and_a_single_gap_is_static():
    network, batch = build_tiny_warp(recipe="my-fields", channels=1), build_batch(slice(6), slice(6, 8), "meta")
    batch = batch._replace(known_BTHWC=batch.target_BTHWC > 0, single_gap=True)
    assert "texture" in require_static_step(network.to("meta").train(), batch)  # only the CRPS loss has this term


@pytest.mark.slow
def test_a_step_with_ground_truth_flow_is_static():
    network, batch = build_tiny_warp(recipe="general", channels=1), build_batch(slice(0, 25, 8), slice(9, 10), "meta")
    flows_BFT2HW = torch.empty(2, 5, 4, 2, 32 // FLOW_STRIDE, 32 // FLOW_STRIDE, device="meta")
    require_static_step(network.to("meta").train(), batch._replace(flows_BFT2HW=flows_BFT2HW))


@pytest.mark.parametrize("bias", [None, build_last_frame_bias(5, torch.device("cpu"))])
def test_fused_attention_matches_unfused_attention(bias):
    attention = Attention(build_tiny_network().settings, in_windows=False).eval()
    query, (key, value) = torch.randn(3, 4, 4, 2, 5, 16), torch.randn(2, 1, 4, 4, 2, 5, 16)
    torch.testing.assert_close(
        *(attend(query, key, value, bias) for attend in (attention.attend_fused, attention.attend_unfused))
    )


@pytest.mark.slow
def test_compiled_blocks_do_not_recompile_for_each_random_context():
    network, counter = build_tiny_network("model.dropout=0", "model.stochastic_depth=0").train(), CompileCounter()
    batches = [build_batch(slice(context_count), slice(context_count, 20)) for context_count in range(2, 19)]
    eager_loss = network(batches[-1])["loss"]
    torch._dynamo.reset()
    network.list_blocks = lambda: [*network.predictor.encoder, *network.predictor.decoder]
    compile_blocks(network, counter)
    losses = [network(batch)["loss"] for batch in batches]
    # For each of two block types: the first shape, a dynamic shape, and the CPU's convolution kernel for few frames.
    assert 0 < counter.frame_count <= 6 and torch.allclose(losses[-1], eager_loss)


# A subset of each family's blocks. Compiling all blocks would take many minutes on a CPU.
COMPILED_BLOCKS = {
    "smoke": lambda network: [network.autoencoder.decoder, network.predictor.encoder[0]],
    "demo-sdvi": lambda network: [network.reference],
    "demo-warp": lambda network: [
        network.flow_estimator.blocks[-1],
        network.sampler.encoder,
        network.sampler.decoder,
        network.refiners[-1],
    ],
}


@pytest.mark.slow
@pytest.mark.usefixtures("process_group")
@pytest.mark.parametrize(
    ("recipe", "backend"), [("smoke", "inductor"), ("demo-sdvi", "aot_eager"), ("demo-warp", "aot_eager")]
)
def test_compiling_with_activation_checkpointing_matches_eager_gradients(recipe, backend, monkeypatch):
    """`aot_eager` traces both passes as inductor does, and omits only the C++ kernels, which a GPU does not use."""
    monkeypatch.setattr("framecast.train.engine.compile_blocks", partial(compile_blocks, backend=backend))
    torch._dynamo.reset()
    torch._dynamo.utils.counters.clear()
    batch, notices = build_batch(slice(0, 25, 8), slice(9, 16)), []
    overrides = {"smoke": ["model.dropout=0", "model.stochastic_depth=0"], "demo-warp": [TINY_WARP]}.get(recipe, [])
    stages = build_perturbed_network(recipe, *overrides).settings.stages
    for stage in stages[-1:] if backend == "inductor" else stages:  # generating C++ kernels takes a minute a stage
        moments = []
        for is_compiled in (False, True):
            network = build_perturbed_network(recipe, *overrides)
            network.set_stage(stage.name)
            blocks = COMPILED_BLOCKS[recipe](network)
            assert set(blocks) <= set(network.list_blocks())
            network.list_blocks = lambda blocks=blocks: blocks
            resources = Resources(precision="float32", compile=is_compiled, activation_checkpointing=is_compiled)
            settings = StageSettings(steps=1, batch_size=2)
            engine = Engine(network.train(), settings, resources, torch.device("cpu"), notices.append)
            engine.step(batch, 0.0)
            moments.append(torch.cat([state["exp_avg"].flatten() for state in engine.adam.state.values() if state]))
            engine.close()
        assert not notices and (moments[1] - moments[0]).norm() / moments[0].norm() < 0.01, stage.name
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"]


@pytest.mark.slow
@pytest.mark.parametrize("failing_compiler", ["fw_compiler", "bw_compiler"])
def test_a_compile_failure_is_reported_once_and_falls_back_to_eager_mode(failing_compiler):
    def raise_error(*_):
        raise RuntimeError("no Python.h")

    torch._dynamo.reset()
    network, notices = build_tiny_network(stage="autoencoder").train(), []
    batch = build_batch(slice(2), slice(2, 4))
    eager_loss = network(batch)["loss"]
    compile_blocks(
        network, aot_autograd(**{"fw_compiler": lambda graph, _: graph, failing_compiler: raise_error}), notices.append
    )
    for _ in range(2):
        (loss := network(batch)["loss"]).backward()
        assert torch.allclose(loss, eager_loss)
    assert len(notices) == 1 and "no Python.h" in notices[0].message


def test_auto_compiles_only_with_a_compiler_and_python_headers(tmp_path, monkeypatch):
    notices, gpu = [], torch.device("cuda")
    monkeypatch.setenv("CC", "sh")
    monkeypatch.setattr(sysconfig, "get_path", lambda *_: str(tmp_path))
    assert not should_compile(Resources(), MIN_COMPILED_STEPS, gpu, notices.append)
    assert f"{tmp_path}/Python.h" in notices[0].message
    (tmp_path / "Python.h").touch()
    assert should_compile(Resources(), MIN_COMPILED_STEPS, gpu, notices.append)
    assert not should_compile(Resources(), MIN_COMPILED_STEPS - 1, gpu, notices.append)
    assert not should_compile(Resources(), MIN_COMPILED_STEPS, torch.device("cpu"), notices.append)
    monkeypatch.setenv("CC", "no-such-compiler")
    assert not should_compile(Resources(), MIN_COMPILED_STEPS, gpu, notices.append)
    assert "C compiler" in notices[1].message


@pytest.mark.skipif(torch.cuda.is_available(), reason="it needs a machine where an operation on a GPU fails")
def test_an_unusable_gpu_falls_back_to_the_cpu_only_for_auto(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with pytest.warns(UserWarning, match="Using the CPU"):
        assert choose_device("auto").type == "cpu"
    with pytest.raises(UserError, match="torch cannot use it"):
        choose_device("cuda")
