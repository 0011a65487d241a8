"""The script that test_workers.py runs on each rank. All cases share one process group, since start-up is slow."""

import json
import os
import sys
from contextlib import closing, suppress
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
from framecast.core.clips import Clips
from framecast.core.storage import resolve_location
from framecast.train.augmentation import SpatialAugmentation
from framecast.train.engine import Engine
from framecast.train.interruptions import StoppedError
from framecast.train.loader import Loader
from framecast.train.loop import train
from framecast.train.muon import Muon, compute_momentum
from framecast.train.validation import get_worker_slice
from helpers import TINY_WARP, build_smoke_job, build_tiny_network

CPU = torch.device("cpu")
NO_DROPOUT = ["model.dropout=0", "model.stochastic_depth=0"]


def run_one_step(shards, stage, settings, learning_rate):
    """BatchNorm is in eval mode, so that the result does not depend on how the batch is divided."""
    engine = Engine(build_tiny_network(*NO_DROPOUT, stage=stage).train(), settings.stages[stage], settings, CPU)
    for module in engine.network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.eval()
    loader = Loader(
        Clips(shards, "train"), settings.mask_tasks, 4, None, 1, SpatialAugmentation("both"), [0], get_worker_slice()
    )
    engine.step(next(loader.iterate_batches(range(1), CPU)), learning_rate)
    return closing(engine)


def compute_muon_step(shards, *overrides):
    """Return a weight matrix after one Muon step, and its scaled momentum, which reflects the gradient clipping."""
    settings = build_smoke_job(shards, "unused", "train.stages.deterministic.clip_gradients=0.01", *overrides).train
    with run_one_step(shards, "deterministic", settings, 0.01) as engine:
        name = "predictor.decoder.0.conv_ffn.expand.weight"
        return engine.trainable_parameters[name].detach().clone(), 1e4 * engine.gather_optimiser_state()[
            f"momentum/{name}"
        ]


def compute_gradients(shards, stage, *overrides):
    """Recover one step's gradients from the optimiser state: with beta1=0, each first moment is a multiple of them."""
    options = f"train.stages.{stage}={{betas: [0, 0.9], clip_gradients: 0}}"
    settings = build_smoke_job(shards, "unused", options, *overrides).train
    with run_one_step(shards, stage, settings, 0.0) as engine:
        gradient_scales, moments = {"exp_avg": 1, "momentum": 1 - compute_momentum(0)}, engine.gather_optimiser_state()
    return {
        name: value / gradient_scales[kind]
        for name, value in moments.items()
        if (kind := name.split("/")[0]) in gradient_scales
    }


FAMILY_RECIPES = {
    "demo-sdvi": ["train.stages.stochastic={steps: 6, batch_size: 2}", "train.zero_stage=1"],
    "demo-warp": [
        TINY_WARP,
        "train.stages={deterministic: {steps: 2, batch_size: 2}, stochastic: {steps: 4, batch_size: 2}}",
    ],
}


def build_family_job(recipe, shards, directory):
    return build_smoke_job(shards, directory, "train.validation_clips=1", *FAMILY_RECIPES[recipe], recipe=recipe)


def draw_matrix_gradients():
    """Stacks of 1, 2, 3 and 5 matrices. Two workers must pad the last two, of which one is wide and one is tall."""
    generator, stack_sizes = torch.Generator().manual_seed(0), {(8, 8): 1, (16, 16): 2, (8, 4, 3, 3): 3, (24, 8): 5}
    return {
        f"{shape}/{index}": torch.randn(shape, generator=generator)
        for shape, stack_size in stack_sizes.items()
        for index in range(stack_size)
    }


def save_optimiser_results(shards, directory, rank):
    for zero_stage in (0, 1, 2):
        zero_option, accumulate_option = f"train.zero_stage={zero_stage}", f"train.accumulate={1 + zero_stage // 2}"
        for stage in ("autoencoder", "stochastic"):
            result = compute_gradients(shards, stage, zero_option, accumulate_option)
            torch.save(result, directory / f"gradients-{stage}-{zero_stage}-{rank}.pt")
        torch.save(compute_muon_step(shards, zero_option), directory / f"updated-{zero_stage}-{rank}.pt")
    matrices = draw_matrix_gradients()
    torch.save(Muon(matrices, torch.float32).compute_updates(matrices), directory / f"muon-stacks-{rank}.pt")


def save_step_counts(directory, rank):
    step_counts = {}
    for shards_name, loader_workers in [
        ("single-shard", 0),
        ("uneven", 0),
        ("uneven", 1),
        ("uneven", 3),
        ("single-shard", 3),
    ]:
        name, shards = f"{shards_name}-{loader_workers}", resolve_location(f"{directory}/{shards_name}")
        options = ["train.validation_clips=1", "train.stages.stochastic.steps=0", "evaluate.tasks=predict-5-5"]
        job = build_smoke_job(shards, directory / name, f"train.loader_workers={loader_workers}", *options)
        with mock.patch.object(Engine, "step", autospec=True, side_effect=Engine.step) as step_spy:
            train(job, CPU, len)
        step_counts[name] = step_spy.call_count
    (directory / f"steps-{rank}.json").write_text(json.dumps(step_counts))


def train_with_and_without_interruptions(recipe, shards, directory):
    uninterrupted_job, resumed_job = (build_family_job(recipe, shards, directory / f"{recipe}-{n}") for n in (1, 2))
    train(uninterrupted_job, CPU, len)
    for stop_requests in ([False, True], [True]):  # one value per step
        with suppress(StoppedError):
            train(resumed_job, CPU, len, iter(stop_requests).__next__)
        dist.barrier()
    assert not resumed_job.model_directory.exists()
    train(resumed_job, CPU, len)


def main(directory, rank):
    os.environ["LOCAL_RANK"] = str(rank)
    dist.init_process_group("gloo", f"file://{directory}/rendezvous", rank=rank, world_size=2)
    shards = resolve_location(f"{directory}/single-shard")
    save_optimiser_results(shards, directory, rank)
    save_step_counts(directory, rank)
    train(
        build_smoke_job(shards, directory / "zero", "train.zero_stage=2", "train.stages.stochastic.steps=4"), CPU, len
    )
    for recipe in FAMILY_RECIPES:
        train_with_and_without_interruptions(recipe, shards, directory)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
