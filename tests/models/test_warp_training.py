"""warp's loss, and warp in the training loop."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from framecast.core.clips import Clips
from framecast.core.errors import UserError
from framecast.core.storage import resolve_location
from framecast.evaluate import evaluate_model
from framecast.evaluate.settings import EvaluateSettings
from framecast.models import load
from framecast.models.network import Batch
from framecast.models.warp.loss_functions import compute_crps_loss, compute_ssim_loss, compute_texture_crps_loss
from framecast.pipeline.recipes.recipe import load_recipe
from framecast.pipeline.run import Run
from framecast.train.loop import train
from helpers import (
    TINY_WARP,
    build_smoke_job,
    build_tiny_warp,
    generate_pan,
    run_evaluation,
    save_model,
    write_segments,
)

TIMES = [0, 1, 5, 6]


def build_batch(context_times, target_times, seeds=(0, 1)):
    frames_BTHWC = torch.from_numpy(generate_pan(14, 32, 32, 3))[None].expand(len(seeds), -1, -1, -1, -1) / 255
    times_BT = torch.arange(14.0).expand(len(seeds), -1)
    parts = [x[:, index] for index in (context_times, target_times) for x in (frames_BTHWC, times_BT)]
    return Batch(*parts, torch.tensor(seeds))


@pytest.mark.parametrize(
    ("context_times", "target_times"),
    [([0, 1, 2, 3, 8, 9, 10], [4, 7]), ([0, 4, 5, 6, 7, 8], [2]), ([0, 1, 2, 3, 4, 5], [6, 9]), ([4, 5, 6, 7, 8], [1])],
)
def test_four_frame_window_gives_the_loss_of_the_whole_context(context_times, target_times):
    """Only the term `flow` differs: it averages over the pairs whose flow was estimated."""
    network, batch = build_tiny_warp("model.side_frames=3").train(), build_batch(context_times, target_times, [0])
    with torch.no_grad():
        actual, expected = (network(batch._replace(single_gap=single_gap)) for single_gap in (True, False))
    assert actual.pop("flow") != expected.pop("flow")
    del actual["loss"], expected["loss"]
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def test_best_of_loss_does_not_depend_on_how_clips_are_divided_among_workers():
    network = build_tiny_warp().train()
    with torch.no_grad():
        whole, *halves = (network(build_batch(TIMES, [2, 4], seeds))["loss"] for seeds in ([3, 4], [3], [4]))
    assert halves[0] != halves[1] and torch.isclose(whole, sum(halves) / 2, atol=1e-4)


def test_some_clips_train_the_prediction_at_temperature_zero():
    network, noises = build_tiny_warp("model.best_of=0").train(), []
    network.sampler.register_forward_pre_hook(lambda _, inputs: noises.append(inputs[1]))
    with torch.no_grad():
        network(build_batch([0, 1], [2], range(40)))
    [noise_SBD] = noises
    assert len(noise_SBD) == 2 and 0.04 < (noise_SBD == 0).all(2).all(0).float().mean() < 0.3


def test_ssim_loss_is_zero_only_for_equal_frames():
    frames_NCHW = torch.from_numpy(generate_pan(2, 16, 16, 1)).movedim(-1, 1) / 255
    assert compute_ssim_loss(frames_NCHW, frames_NCHW).abs() < 1e-3 < 1 < compute_ssim_loss(*frames_NCHW.split(1))


def test_texture_crps_penalises_stripes_that_pixelwise_crps_accepts():
    true_NCHW, *samples = torch.randn(3, 5000, 1, 1, 1, generator=torch.Generator().manual_seed(0))
    uniform, striped = (
        torch.cat([sample * pattern - true_NCHW for sample in samples]).expand(-1, -1, 8, 8)
        for pattern in (torch.ones(8), torch.tensor([1, -1]).repeat(4))
    )
    assert abs(compute_crps_loss(striped) - compute_crps_loss(uniform)) < 0.05
    assert compute_texture_crps_loss(striped) > compute_texture_crps_loss(uniform) + 0.5


@pytest.mark.parametrize("deviation", [0.002, 0.2])
def test_crps_loss_is_lowest_at_the_true_spread(deviation):
    true, *samples = deviation * torch.randn(3, 100_000, generator=torch.Generator().manual_seed(0))
    losses = {
        scale: compute_crps_loss(torch.cat([scale * sample - true for sample in samples]))
        for scale in (0, 0.8, 1, 1.2, 50)
    }
    assert min(losses, key=losses.get) == 1


@pytest.mark.slow
@pytest.mark.usefixtures("process_group")
def test_ensemble_learns_the_spread_of_its_data(tmp_path):
    levels_NT111 = np.random.default_rng(0).normal(128, 5, (200, 3, 1, 1, 1)).astype(np.uint8)
    shards = write_segments(tmp_path / "shards", np.tile(levels_NT111, (16, 16, 1)))
    overrides = [TINY_WARP, "train.masks=predict-2-1", "evaluate.tasks=predict-2-1", "train.validation_clips=1"]
    overrides += ["train.stages.stochastic={steps: 160, warmup_steps: 5, learning_rate: 1e-2}"]
    train(job := build_smoke_job(shards, tmp_path, *overrides, recipe="my-fields"), torch.device("cpu"), len)
    results = evaluate_model(job.model_directory, shards, tasks=["predict-2-1"], metrics=["crps"], samples=8, clips=60)
    assert 0.2 < results["tasks"]["predict-2-1"]["model"]["spread_to_error"]["mean"] < 2  # untrained, it is 0


@pytest.mark.usefixtures("process_group")
@pytest.mark.parametrize(
    ("recipe_name", "stage", "channels"),
    [("general", "deterministic", 3), ("general", "deterministic", 1), ("demo-warp", "stochastic", 1)],
)
def test_start_from_an_rgb_model_preserves_its_predictions(tmp_path, recipe_name, stage, channels):
    frames = generate_pan(13, 32, 32, channels) // 2 + 64
    start = save_model(build_tiny_warp(recipe=recipe_name), tmp_path / "start")
    shards = write_segments(tmp_path / "shards", [frames])
    overrides = [TINY_WARP, "seed=1", f"train={{start_from: {start}, validation_clips: 1, synthetic: 1}}"]
    overrides += [f"train.stages.{stage}={{steps: 1, batch_size: 1, learning_rate: 1e-30, final_learning_rate: 0}}"]
    recipe = load_recipe(recipe_name, [*overrides, "evaluate={tasks: [sparse-1], samples: 1, clips: 1}"])
    run = Run("tuned", replace(recipe, data=None), resolve_location(str(tmp_path / "run")), shards)
    run.copy_start_model()
    train(run.job, torch.device("cpu"), len)
    expected, actual = (load(path).predict(frames[TIMES], TIMES, [3, 8]) for path in (start, tmp_path / "run/model"))
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_rgb_model_is_scored_on_grayscale_shards(tmp_path):
    clips = Clips(write_segments(tmp_path / "shards", [generate_pan(13, 32, 32, 1)]), "test")
    model = save_model(build_tiny_warp(recipe="general"), tmp_path / "model")
    scores = run_evaluation(model, clips, EvaluateSettings(tasks=["sparse-1"], samples=1, clips=1)).results["tasks"][
        "sparse-1"
    ]
    assert scores["model"]["psnr"]["mean"] > scores["black"]["psnr"]["mean"]


@pytest.fixture
def mixed_size_shards(tmp_path):
    return write_segments(tmp_path / "shards", [generate_pan(12, 24, 40, 3), generate_pan(12, 52, 36, 3)])


def test_shards_of_several_frame_sizes_require_a_crop(mixed_size_shards, tmp_path):
    with pytest.raises(UserError, match=r"several sizes.*train\.crop"):
        Run("crops", load_recipe("demo-warp"), resolve_location(str(tmp_path / "run")), mixed_size_shards)


@pytest.mark.usefixtures("process_group")
@pytest.mark.slow
def test_model_trains_on_crops_and_is_scored_on_whole_frames(mixed_size_shards, tmp_path):
    overrides = [TINY_WARP, "train={crop: 32, pan: 2, validation_clips: 1}", "evaluate.samples=2"]
    overrides += ["train.stages={deterministic: {steps: 1, batch_size: 2}, stochastic: {steps: 1, batch_size: 2}}"]
    train(job := build_smoke_job(mixed_size_shards, tmp_path, *overrides, recipe="demo-warp"), torch.device("cpu"), len)
    assert load(job.model_directory).clip.frame == (24, 24, 3)
    settings = EvaluateSettings(tasks=["interpolate-2-3-2"], samples=2)
    results = run_evaluation(tmp_path / "model", Clips(mixed_size_shards, "test"), settings).results
    scores = results["tasks"]["interpolate-2-3-2"]
    assert scores["model"]["psnr"]["mean"] > scores["blend"]["psnr"]["mean"]
