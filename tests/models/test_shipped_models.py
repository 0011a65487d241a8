"""The weights that come with framecast."""

import json

import cv2
import numpy as np
import pytest
import torch
from framecast.core.clips import Clips
from framecast.core.errors import UserError
from framecast.core.events import Notice
from framecast.core.storage import resolve_location
from framecast.evaluate.evaluation import Evaluation
from framecast.evaluate.library import evaluate_model
from framecast.evaluate.metric_suite import MetricSuite
from framecast.evaluate.metrics import compute_psnr
from framecast.evaluate.report import render_report
from framecast.models import load
from framecast.models.families import LEGACY_FAMILIES
from framecast.models.serialization import read_spec
from framecast.models.shipped import SHIPPED
from framecast.pipeline.recipes.recipe import load_recipe
from framecast.pipeline.run import Run
from framecast.predict import predict_video
from framecast.preprocess.sources.smmnist import StochasticMovingMnist
from framecast.train.best import BestSnapshot
from framecast.train.loop import train
from helpers import generate_pan, read_images, run_framecast, write_segments


def compute_mean_psnr(predicted, expected):
    return (
        compute_psnr(torch.tensor(predicted, dtype=torch.float32), torch.from_numpy(expected.copy()) / 255)
        .mean()
        .item()
    )


@pytest.mark.parametrize("name", SHIPPED)
def test_settings_match_the_recipe_of_the_same_name(name):
    settings = read_spec(SHIPPED[name]).settings
    assert settings.family in LEGACY_FAMILIES or settings == load_recipe(name).model


def test_total_size_is_under_60_mb():
    assert "general" in SHIPPED
    assert sum(file.stat().st_size for directory in SHIPPED.values() for file in directory.iterdir()) < 60_000_000


@pytest.mark.slow
def test_models_command_lists_every_model():
    listing = run_framecast("models")
    assert [line.split()[0] for line in listing.splitlines()] == [f"shipped:{name}" for name in SHIPPED]


@pytest.mark.slow
def test_models_command_prints_a_card():
    assert "Blender Foundation" in run_framecast("models", "general")


def test_misspelled_name_gets_a_suggestion():
    with pytest.raises(UserError, match="general"):
        load("shipped:generel")


@pytest.mark.parametrize("channels", [1, 3])
def test_general_follows_a_fast_pan_in_every_direction_of_time(channels):
    frames, context_times = generate_pan(64, 96, 128, channels)[::9], [1, 2, 4, 5]
    predicted = load("shipped:general", "cpu").predict(frames[context_times], context_times, [0, 3, 6])[0]
    inner = np.s_[:, 24:-24]  # content that enters the frame cannot be predicted
    assert (
        min(
            compute_mean_psnr(item[None][:, *inner], expected[None][:, *inner])
            for item, expected in zip(predicted, frames[::3], strict=False)
        )
        > 27
    )


@pytest.mark.parametrize("vertical", [False, True])
def test_general_follows_a_pan_of_64_pixels(vertical):
    frames = generate_pan(193, 120, 160, 3)[::32]
    frames = frames.swapaxes(1, 2) if vertical else frames
    assert (
        compute_mean_psnr(load("shipped:general", "cpu").predict(frames[::2], [0, 2, 4, 6], [3])[0], frames[3:4]) > 25
    )


def test_general_keeps_static_text_over_a_pan():
    frames, text_image = generate_pan(25, 96, 128, 3)[::4].copy(), np.zeros((96, 128), np.uint8)
    text_mask = cv2.putText(text_image, "REC 12:34", (8, 50), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (255,), 1) > 127
    frames[:, text_mask] = 255
    assert load("shipped:general", "cpu").predict(frames[::2], [0, 2, 4, 6], [3])[0, 0, text_mask].mean() > 0.98


@pytest.mark.parametrize(("name", "task"), [("digits-npvp", "interpolate-5-5-5"), ("digits-sdvi", "sparse-7")])
def test_digits_model_beats_every_baseline(name, task, tmp_path):
    clips = StochasticMovingMnist(source="smmnist", frames=25).generate(None, "val", range(8))
    shards = write_segments(tmp_path / "shards", [frames.pixels_THWC for frames in clips])
    scores = evaluate_model(f"shipped:{name}", shards, task, samples=1, metrics=["psnr"], device="cpu")["tasks"][task]
    best_baseline = max(scores[method]["psnr"]["mean"] for method in ("nearest", "black", "blend", "flow"))
    assert scores["model"]["psnr"]["mean"] > best_baseline + 1


def test_digits_sprites_fills_gaps_exactly_and_samples_different_futures():
    model, gaps, futures = load("shipped:digits-sprites", "cpu"), [], []
    for clip in StochasticMovingMnist(source="smmnist", frames=25).generate(None, "val", range(8)):
        frames, context_times = clip.pixels_THWC, [*range(5), *range(10, 15)]
        gaps.append(
            compute_mean_psnr(model.predict(frames[context_times], context_times, range(5, 10))[0], frames[5:10])
        )
        futures.append(model.predict(frames[:5], range(5), [9], samples=4).std(0).mean())
    assert np.median(gaps) > 40 and np.median(futures) > 0.01


def test_digits_warp_still_loads_and_agrees_with_digits_sprites():
    [clip] = StochasticMovingMnist(source="smmnist", frames=25).generate(None, "val", range(1))
    times = [*range(5), *range(10, 15)]
    models = (load(f"shipped:digits-{name}", "cpu") for name in ("warp", "sprites"))
    assert np.array_equal(*(model.predict(clip.pixels_THWC[times], times, [5, 8], samples=2) for model in models))


def test_predict_uses_general_by_default(tmp_path):
    frames = generate_pan(10, 64, 64, 3)
    np.save(tmp_path / "in.npy", frames[::2])
    predict_video(tmp_path / "in.npy", tmp_path / "out", rate=2)
    assert compute_mean_psnr(read_images(tmp_path / "out")[1:8:2] / 255, frames[1:8:2]) > 35


@pytest.mark.slow
def test_predict_command_rejects_a_third_positional_argument(tmp_path):
    assert "MODEL and a VIDEO" in run_framecast(
        "predict", "a", "b", "c", "--rate", 2, "--out", tmp_path / "x", status=2
    )


def test_best_snapshot_is_no_worse_than_the_initial_weights_on_any_task(tmp_path):
    best = BestSnapshot(resolve_location(str(tmp_path / "best.safetensors")))
    for step, psnrs, expected_step in [
        (0, (30, 20), 0),
        (1, (40, 19), 0),
        (2, (31, 23), 2),
        (3, (31, 22), 2),
        (4, (35, 21), 4),
    ]:
        scores = {f"val/{task}/model/psnr/mean": float(value) for task, value in enumerate(psnrs)}
        best.update_if_better({"w": torch.tensor([step])}, step, scores | {"val/0/flow/psnr/mean": 99.0 * step})
        assert best.read_record()["step"] == best.read_weights()["w"].item() == expected_step


@pytest.mark.usefixtures("process_group")
@pytest.mark.slow
def test_my_videos_keeps_the_initial_weights_if_training_diverges(tmp_path):
    shards, events = write_segments(tmp_path / "shards", [generate_pan(12, 32, 32, 3)]), []
    diverging_stage = "train.stages.deterministic={steps: 2, batch_size: 2, learning_rate: 0.05, warmup_steps: 0}"
    recipe = load_recipe("my-videos", [diverging_stage, "evaluate.tasks=interpolate-2-3-2"])
    run = Run("mine", recipe, resolve_location(str(tmp_path / "run")), shards)
    run.copy_start_model()
    train(run.job, torch.device("cpu"), events.append)
    assert json.loads((tmp_path / "run/model/config.json").read_text())["origin"]["kept_step"] == 0
    assert any(isinstance(event, Notice) and "did not improve" in event.message for event in events)
    evaluation = Evaluation(tmp_path / "run/model", Clips(shards, "test"), recipe.evaluate, SHIPPED["general"])
    output = evaluation.run(MetricSuite(recipe.evaluate), len)
    scores = output.results["tasks"]["interpolate-2-3-2"]
    assert scores["model"] == scores["start"] and "start" in render_report(output)
