"""Run directories and predicted frames that earlier commits wrote. See released/README.md."""

import dataclasses
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from framecast.core.clips import Clips
from framecast.core.errors import UserError
from framecast.core.shards import read_manifest, verify_shards
from framecast.core.storage import read_json, resolve_location
from framecast.evaluate import compare_runs, evaluate_model
from framecast.evaluate.results import flatten_scores, read_results
from framecast.evaluate.settings import EvaluateSettings
from framecast.evaluate.tables import build_notes, build_score_table
from framecast.models import load
from framecast.models.families import build_network
from framecast.models.runs import RUN_RECORD_FILE
from framecast.pipeline.recipes.recipe import load_recipe
from framecast.pipeline.rerun import get_default_method
from framecast.pipeline.run import Run, load_run_recipe
from framecast.train.best import BestSnapshot
from framecast.train.checkpoints import load_latest_checkpoint
from framecast.train.loop import train
from framecast.train.start import load_start_weights
from helpers import generate_pan, run_evaluation, write_segments

RELEASED = Path(__file__).with_name("released")


@pytest.fixture(params=["npvp", "sdvi", "warp"])
def format_1_run(request, tmp_path):
    shutil.unpack_archive(RELEASED / f"format-1-{request.param}.zip", tmp_path / request.param)
    return resolve_location(str(tmp_path / request.param))


def test_format_1_model_and_shards_reproduce_the_stored_scores(format_1_run):
    verify_shards(format_1_run / "shards", read_manifest(format_1_run / "shards"))
    settings, stored = (
        EvaluateSettings(**read_json(format_1_run / RUN_RECORD_FILE)["recipe"]["evaluate"]),
        read_results(format_1_run),
    )
    results = run_evaluation(Path(format_1_run.path, "model"), Clips(format_1_run / "shards", "test"), settings).results
    assert results["protocol"] == stored["protocol"]
    expected, actual = (flatten_scores(item["tasks"], "") for item in (stored, results))
    expected = {key: value for key, value in expected.items() if "/flow/" not in key}  # that baseline has been improved
    assert {key: actual[key] for key in expected} == pytest.approx(expected, abs=1e-3)
    old_row, new_row = ([cell.split(" ±")[0] for cell in build_score_table(item)[1][0]] for item in (stored, results))
    assert old_row == new_row and not build_notes(stored)  # the intervals now count videos
    assert "Scored by an earlier framecast" in compare_runs({"then": format_1_run, "now": results})


def test_format_1_model_predicts_the_stored_frames(format_1_run):
    model, stored = load(format_1_run / "model", "cpu"), np.load(RELEASED / "format-1-frames.npz")
    requests = {name.rpartition("/")[0] for name in stored if name.startswith(format_1_run.name)}
    assert len(requests) >= 2
    for request in requests:
        *arguments, frames = (stored[f"{request}/{part}"] for part in ("context", "times", "target_times", "frames"))
        np.testing.assert_allclose(model.predict(*arguments, samples=2, seed=3), frames, atol=1e-3)


@pytest.mark.usefixtures("process_group")
@pytest.mark.parametrize("format_1_run", ["npvp", "sdvi"], indirect=True)
@pytest.mark.slow
def test_format_1_training_resumes_from_the_stored_checkpoint(format_1_run):
    recipe = load_recipe(
        str(format_1_run / "recipe.yaml"), ["train.stages.stochastic.steps=10"], get_default_method(format_1_run)
    )
    run, events = Run("old", dataclasses.replace(recipe, data=None), format_1_run, format_1_run / "shards"), []
    train(run.job, torch.device("cpu"), events.append)
    assert events[0][:3] == ("stochastic", 8, 10) and events[-1] == ("stochastic",)


@pytest.mark.parametrize("format_1_run", ["warp"], indirect=True)
def test_rerun_of_format_1_warp_is_rejected_with_the_upgrade_step(format_1_run):
    with pytest.raises(UserError, match=r"warp1, which can no longer be trained.*my-videos"):
        load_run_recipe(str(format_1_run / "recipe.yaml"), [], format_1_run, None)


TRAINABLE_RUNS = ["npvp", "sdvi", "custom", "warp-deterministic"]
LEGACY_RUNS = ["warp1", "warp-denoising", "warp-crps", "warp-separation", "warp-tracking"]


@pytest.fixture(params=TRAINABLE_RUNS + LEGACY_RUNS)
def format_2_run(request, tmp_path, monkeypatch):
    shutil.unpack_archive(RELEASED / f"format-2-{request.param}.zip", tmp_path / request.param)
    monkeypatch.syspath_prepend(RELEASED)
    yield resolve_location(str(tmp_path / request.param))
    sys.modules.pop("released_network", None)


@pytest.mark.parametrize("temperature", [1, 0])
def test_format_2_model_predicts_the_stored_frames(format_2_run, temperature):
    model, stored = load(format_2_run / "model", "cpu", trust_code=True), np.load(RELEASED / "format-2-frames.npz")
    requests = sorted({key.rpartition("/")[0] for key in stored if key.startswith(f"{format_2_run.name}/")})
    assert len(requests) >= 2
    for request in requests:
        context, times, target_times = (stored[f"{request}/{key}"] for key in ("context", "times", "target_times"))
        # Flow reuse was always on in format 2.
        actual = model.predict(
            context, times, target_times, samples=2, seed=3, temperature=temperature, reuse_flow=True
        )
        expected = stored[f"{request}/frames-temperature-{temperature}"]
        value_range = 1 if context.dtype == np.uint8 else np.ptp(context)
        np.testing.assert_allclose(actual, expected, atol=1e-3 * value_range, err_msg=request)


def test_format_2_model_and_shards_reproduce_the_stored_scores(format_2_run):
    stored = read_results(format_2_run)
    verify_shards(format_2_run / "shards", read_manifest(format_2_run / "shards"))
    results = evaluate_model(
        format_2_run, format_2_run / "shards", list(stored["tasks"]), samples=2, clips=2, trust_code=True
    )
    actual, expected = (flatten_scores(item["tasks"], "") for item in (results, stored))
    assert {key: actual[key] for key in expected} == pytest.approx(expected, abs=1e-3)


@pytest.mark.usefixtures("process_group")
@pytest.mark.parametrize("format_2_run", TRAINABLE_RUNS, indirect=True)
@pytest.mark.slow
def test_format_2_training_resumes_from_the_stored_checkpoint(format_2_run):
    stage = load(format_2_run / "model", "cpu", trust_code=True).spec.stage
    recipe = load_recipe(str(format_2_run / "recipe.yaml"), [f"train.stages.{stage}.steps=5"])
    run, events = Run("old", dataclasses.replace(recipe, data=None), format_2_run, format_2_run / "shards"), []
    train(run.job, torch.device("cpu"), events.append)
    assert events[0][:3] == (stage, 4, 5) and events[-1] == (stage,)


@pytest.mark.parametrize("format_2_run", ["warp-deterministic", *LEGACY_RUNS], indirect=True)
def test_format_2_checkpoint_opens_as_the_stored_model(format_2_run):
    expected = load(format_2_run / "model", "cpu").network.state_dict()
    shutil.rmtree(format_2_run / "model")
    torch.testing.assert_close(load(format_2_run, "cpu").network.state_dict(), expected, atol=0, rtol=0)


@pytest.mark.parametrize("format_2_run", ["warp-deterministic"], indirect=True)
def test_format_2_optimiser_state_and_best_weights_get_the_current_names(format_2_run):
    expected = load(f"{format_2_run}@best", "cpu").network.state_dict().keys()
    moments = load_latest_checkpoint(format_2_run / "checkpoints", ["deterministic"]).state.moments
    assert {name.partition("/")[2] for name in moments} == expected
    assert BestSnapshot(format_2_run / "checkpoints/deterministic.best.safetensors").read_weights().keys() == expected


@pytest.mark.parametrize("format_2_run", LEGACY_RUNS, indirect=True)
def test_rerun_of_a_legacy_run_is_rejected_with_the_upgrade_step(format_2_run):
    for name in "demo-warp", str(format_2_run / "recipe.yaml"):
        with pytest.raises(UserError, match=r"can no longer be trained.*another --out\. Use model\.family=warp"):
            load_run_recipe(name, [], format_2_run, None)


@pytest.mark.parametrize("format_2_run", ["warp-crps"], indirect=True)
def test_legacy_crps_recipe_resolves_to_the_motion_sampler(format_2_run):
    settings = load_recipe(str(format_2_run / "recipe.yaml")).model
    assert (settings.family, settings.sampler_depth, settings.best_of) == ("warp", 1, 0)


@pytest.mark.parametrize("format_2_run", ["warp-denoising", "warp-tracking"], indirect=True)
def test_warp_starts_from_the_flow_network_of_a_legacy_model(format_2_run, tmp_path):
    legacy = load(format_2_run, "cpu").network
    shards = write_segments(tmp_path / "shards", [generate_pan(12, 16, 16, 3)])
    overrides = [f"model.{key}={getattr(legacy.settings, key)}" for key in ("stride", "width", "matcher_width")]
    overrides += [f"train.start_from={format_2_run}", "train.start_parts=encoder,matcher"]
    run = Run("new", load_recipe("demo-warp", overrides), resolve_location(str(tmp_path / "new")), shards)
    run.copy_start_model()
    load_start_weights(network := build_network(run.job.model, legacy.clip), run.job)
    for part in "encoder", "flow_estimator":
        torch.testing.assert_close(*(model.get_submodule(part).state_dict() for model in (network, legacy)))
