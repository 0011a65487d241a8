"""`framecast evaluate` on a saved model."""

import json
from functools import partial

import numpy as np
import pytest
from framecast.core.clips import Clips, Position
from framecast.core.errors import UserError
from framecast.core.storage import resolve_location, write_json
from framecast.evaluate.results import flatten_scores, read_finished_results
from framecast.evaluate.settings import EvaluateSettings
from framecast.models import load
from framecast.models.model import Model
from framecast.pipeline.cli import commands
from framecast.pipeline.cluster.placement import plan_worker_pool
from framecast.train.masks import build_clip_spec, parse_mask
from framecast.train.validation import validate_prediction
from helpers import build_tiny_network, generate_noise, run_evaluation, run_framecast, save_model, write_segments


@pytest.mark.usefixtures("process_group")
@pytest.mark.parametrize("route", ["validation", "evaluate"])
def test_predictions_do_not_depend_on_the_target_frames(tmp_path, monkeypatch, route):
    settings, network = EvaluateSettings(tasks=["predict-5-10"], samples=2), build_tiny_network()
    directory, real_predict = save_model(network, tmp_path / "model"), Model.predict

    def collect_predictions(name, replaced):
        frames, outputs = generate_noise(15, 32, 32, 1), []
        frames[replaced] = generate_noise(15, 32, 32, 1, seed=1)[replaced]
        shards = write_segments(tmp_path / name, [frames])
        monkeypatch.setattr(
            Model, "predict", lambda *args, **kwargs: outputs.append(real_predict(*args, **kwargs)) or outputs[-1]
        )
        if route == "validation":
            scores = validate_prediction(Model(network, "cpu"), Clips(shards, "val"), settings, 8)[0]
        else:
            scores = run_evaluation(directory, Clips(shards, "test"), settings).results["tasks"]
        return np.stack(outputs), scores

    plain, plain_scores = collect_predictions("plain", [])
    noisy, noisy_scores = collect_predictions("targets", slice(5, None))
    assert np.array_equal(plain, noisy) and plain_scores != noisy_scores
    assert not np.array_equal(plain, collect_predictions("context", [4])[0])


@pytest.mark.slow
def test_the_command_scores_every_method_and_keeps_earlier_results(tmp_path):
    ramp = np.arange(0, 200, 10, dtype=np.uint8)[:, None, None, None] * np.ones((32, 32, 1), np.uint8)
    shards, model = write_segments(tmp_path / "shards", [ramp]), save_model(build_tiny_network(), tmp_path / "model")
    command = ["evaluate", model, "--data", shards, "--out", tmp_path / "out", "--task", "predict-5-5", "halves-3"]
    assert "best of 3" in run_framecast(*command, "--samples", 3)
    written = (tmp_path / "out/results.json").read_text()
    results = json.loads(written)
    assert results["protocol"]["clips"] == {"predict-5-5": 2, "halves-3": 4}
    future, gaps = results["tasks"].values()
    assert list(future) == ["model", "nearest", "black", "flow"]
    assert gaps["blend"]["psnr"]["mean"] == pytest.approx(80, abs=0.01)
    expected = [-20 * np.log10(10 * offset / 255) for offset in range(1, 6)]
    assert future["nearest"]["psnr"]["per_frame"] == pytest.approx(expected, abs=1e-3)
    assert future["model"]["psnr"]["best"] > future["model"]["psnr"]["mean"]
    assert future["model"]["diversity"]["mean"] > 0

    assert "samples: was 3, now 2" in run_framecast(*command, "--samples", 2, status=2)
    assert (tmp_path / "out/results.json").read_text() == written
    assert "needs 25 consecutive frames" in run_framecast(*command, "sparse-7", status=2)


@pytest.mark.slow
def test_temperature_0_scores_one_forecast_and_is_recorded(tmp_path):
    shards = write_segments(tmp_path / "shards", [generate_noise(10, 32, 32, 1)])
    model = save_model(build_tiny_network(), tmp_path / "model")
    command = ["evaluate", model, "--data", shards, "--task", "predict-5-5", "--out"]
    assert "temperature 0" in run_framecast(*command, tmp_path / "cold", "--temperature", 0)
    frames = Clips(shards, "test").read(Position(0, 0), 10).frames_THWC
    error = load(model).predict(frames[:5], range(5), range(5, 10), temperature=0)[0] - frames[5:] / 255
    scored = json.loads((tmp_path / "cold/results.json").read_text())["tasks"]["predict-5-5"]["model"]["psnr"]
    assert scored["mean"] == pytest.approx(-10 * np.log10(np.square(error).mean((1, 2, 3))).mean(), abs=1e-4)
    assert "temperature: was 0" in run_framecast(*command, tmp_path / "cold", status=2)
    assert "temperature" in run_framecast(*command, tmp_path / "other", "--temperature", -1, status=2)


def test_a_model_for_another_frame_shape_is_rejected(tmp_path):
    clips = Clips(write_segments(tmp_path / "shards", [generate_noise(10, 16, 16, 3)]), "test")
    with pytest.raises(UserError, match=r"32x32 grey.*16x16 RGB"):
        run_evaluation(
            save_model(build_tiny_network(), tmp_path / "model"), clips, EvaluateSettings(tasks=["predict-5-5"])
        )


@pytest.mark.slow
@pytest.mark.usefixtures("cluster")
def test_each_clip_is_scored_once_for_any_worker_count_and_batch_size(tmp_path):
    # Each clip fades at a different speed, so the score of `nearest` shows which clips were scored.
    speeds = np.arange(1, 12)
    fades = [np.arange(10, dtype=np.uint8)[:, None, None, None] * np.full((32, 32, 1), n, np.uint8) for n in speeds]
    segments = [np.concatenate([*fades[:7], fades[0][:9]]), fades[0][:6], np.concatenate(fades[7:])]
    clips = Clips(write_segments(tmp_path / "shards", segments), "test")
    model = save_model(build_tiny_network(), tmp_path / "model")
    tasks = ["predict-5-5", "interpolate-3-4-3", "rewind-5-5", "complete-4-6"]
    settings = EvaluateSettings(tasks=tasks, samples=7, metrics=["psnr", "ssim", "lms"])
    serial = run_evaluation(model, clips, settings).results
    expected = [np.mean(-20 * np.log10(speeds * offset / 255)) for offset in range(1, 6)]
    assert serial["tasks"]["predict-5-5"]["nearest"]["psnr"]["per_frame"] == pytest.approx(expected, abs=2e-3)

    settings = settings.model_copy(update={"batch_size": 3})
    parallel = run_evaluation(model, clips, settings, (pool := plan_worker_pool("auto", "workers"))).results
    assert pool.workers == 2 and parallel["protocol"] == serial["protocol"]
    assert flatten_scores(parallel["tasks"], "") == pytest.approx(flatten_scores(serial["tasks"], ""), abs=1e-4)


def test_an_untrained_task_requires_anyway_and_is_noted(tmp_path):
    network, shards = build_tiny_network(), write_segments(tmp_path / "shards", [generate_noise(30, 32, 32, 1)])
    network.clip = build_clip_spec(network.settings, network.clip.frame, [parse_mask("rewind-5-5", 10)], 10)
    locations = save_model(network, tmp_path / "model"), shards, tmp_path / "out"
    score = partial(commands.run_evaluation, *map(str, locations), tasks=["predict-10-20"], samples=2)
    with pytest.raises(UserError, match="predict-10-20: the model was not trained to predict the future"):
        score()
    score(anyway=True)
    assert "27.66" not in (tmp_path / "out/report.html").read_text()
    score(anyway=True, paper="kth-predict")
    page = (tmp_path / "out/report.html").read_text()
    assert "was not trained to predict the future" in page and "<td>27.66</td>" in page and "not measured" in page
    for difference in ("evaluate.convention is standard here, and npvp", "model.base_width is 4 here", "00sequences"):
        assert difference in page


def test_results_are_recomputed_only_to_add_missing_metric_weights(tmp_path):
    without_weights = {"metrics": ["psnr", "lpips"], "samples": 1}
    with_weights, directory = without_weights | {"lpips": {"net": "vgg"}}, resolve_location(str(tmp_path))
    write_json(directory / "results.json", {"format_version": 1, "protocol": without_weights})
    assert read_finished_results(directory, without_weights) and not read_finished_results(directory, with_weights)
    write_json(directory / "results.json", {"format_version": 1, "protocol": with_weights})
    assert read_finished_results(directory, without_weights)
    with pytest.raises(UserError, match=r"lpips\.net: was vgg, now alex"):
        read_finished_results(directory, without_weights | {"lpips": {"net": "alex"}})
