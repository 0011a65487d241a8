"""The published KTH model on random frames, 2 clips of 10 + 10. It needs DeepSpeed, but neither Ray nor MLflow."""

import os
from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from framecast.core.frames import FrameShape
from framecast.models.families import build_network
from framecast.models.hardware import choose_device, choose_precision
from framecast.models.model import Model
from framecast.models.network import Batch, Network
from framecast.models.npvp.settings import NpvpSettings
from framecast.models.spec import ClipSpec
from framecast.train.settings import Resources, StageSettings
from timing import Row, measure_seconds
from torch.utils.flop_counter import FlopCounterMode

CLIPS = int(os.environ.get("BENCH_CLIPS", "2"))
DEVICE = choose_device("auto")
PRECISION = choose_precision(os.environ.get("BENCH_PRECISION", "auto"), DEVICE)
_EXTRA_SAMPLES = 2


def measure_device_seconds(function: Callable[[], object]) -> float:
    return measure_seconds(lambda: (function(), DEVICE.type == "cuda" and torch.cuda.synchronize()))


def measure_matmul_rate() -> float:
    """Floating-point operations per second in a large matrix product."""
    side = 8192 if DEVICE.type == "cuda" else 2048
    matrix = torch.randn(side, side, device=DEVICE, dtype=getattr(torch, PRECISION))
    return 2 * side**3 / min(measure_device_seconds(lambda: matrix @ matrix) for _ in range(8))


def count_operations(function: Callable[[], object]) -> int:
    def count_convolution_backward(grad: Any, inputs: Any, weight: Any, *rest: Any, **_: Any) -> int:
        """torch's built-in count ignores groups."""
        transposed, output_mask = rest[4], rest[7]
        return 2 * prod(inputs if transposed else grad) * prod(weight[1:]) * sum(output_mask[:2])

    mapping = {torch.ops.aten.convolution_backward: count_convolution_backward}
    with FlopCounterMode(display=False, custom_mapping=mapping) as counter:
        function()
    return counter.get_total_flops()


def build_published_network(stage: str, device: torch.device) -> tuple[Network, Batch]:
    settings = NpvpSettings(pixel_weight=1, feature_weight=0.01)
    with device:
        network = build_network(settings, ClipSpec(FrameShape(64, 64, 1), 20, 10)).to(device)
        frames_BTHWC, times_BT = torch.rand(CLIPS, 20, 64, 64, 1), torch.arange(20.0).expand(CLIPS, -1)
    network.set_stage(stage)
    context_count = 0 if stage == "autoencoder" else 10
    columns = (
        frames_BTHWC[:, :context_count],
        times_BT[:, :context_count],
        frames_BTHWC[:, context_count:],
        times_BT[:, context_count:],
    )
    return network.train(), Batch(*columns, torch.arange(CLIPS, device=device))


def build_step_row(stage: str) -> Row:
    from framecast.train.engine import Engine

    os.environ["LOCAL_RANK"] = "0"
    dist.init_process_group("nccl" if DEVICE.type == "cuda" else "gloo", store=dist.HashStore(), rank=0, world_size=1)
    network, batch = build_published_network(stage, DEVICE)
    defaults = next(spec.classic for spec in NpvpSettings.stages if spec.name == stage)
    settings = StageSettings.model_validate({"steps": 100_000, "batch_size": CLIPS, **defaults})
    resources = Resources.model_validate({"precision": PRECISION, "compile": os.environ.get("BENCH_COMPILE", "auto")})
    engine = Engine(network, settings, resources, DEVICE)

    def measure_floor() -> float:
        meta_network, meta_batch = build_published_network(stage, torch.device("meta"))
        return count_operations(lambda: meta_network(meta_batch)["loss"].backward()) / measure_matmul_rate()

    return Row(lambda: measure_device_seconds(partial(engine.step, batch, 1e-4)), measure_floor)


def build_sample_row() -> Row:
    """The marginal cost of one more sample in `predict`."""
    model = Model(build_published_network("stochastic", DEVICE)[0], DEVICE, PRECISION)
    contexts_BTHWC = np.random.default_rng(0).integers(256, size=(CLIPS, 10, 64, 64, 1), dtype=np.uint8)

    def measure_marginal_cost(measure: Callable[[Callable[[], object]], float]) -> float:
        def predict_clips(samples: int) -> None:
            for context_THWC in contexts_BTHWC:
                model.predict(context_THWC, range(10), range(10, 20), samples)

        base_cost, total_cost = (measure(partial(predict_clips, samples)) for samples in (2, 2 + 2 * _EXTRA_SAMPLES))
        return (total_cost - base_cost) / (2 * _EXTRA_SAMPLES)

    return Row(
        lambda: measure_marginal_cost(measure_device_seconds),
        lambda: measure_marginal_cost(count_operations) / measure_matmul_rate(),
    )
