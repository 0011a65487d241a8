"""A training run in a real MLflow store: its metrics, its registered model, and later evaluations."""

import json
import shutil

import mlflow.pyfunc
import numpy as np
import pytest
import torch
from framecast.core.errors import UserError
from framecast.core.storage import resolve_location
from framecast.evaluate import evaluate_model
from framecast.models import load
from framecast.models.shipped import SHIPPED
from framecast.pipeline.recipes.recipe import load_recipe
from framecast.tracking.merged import MergedStore, find_runs
from framecast.tracking.mlmodel import add_mlmodel
from framecast.tracking.tracker import Tracker
from framecast.train.loop import train
from helpers import (
    ROOT,
    build_perturbed_network,
    build_smoke_job,
    generate_noise,
    generate_pan,
    save_model,
    write_segments,
)
from mlflow import MlflowClient

pytestmark = pytest.mark.slow

OVERRIDES = ["evaluate.tasks=predict-5-5", "train.validate_every=24"]
REQUEST = {"context": generate_noise(5, 32, 32, 1), "times": np.arange(5.0), "target_times": np.array([5.5, 7])}


@pytest.fixture(scope="module")
def run(process_group, tmp_path_factory):
    """A run directory as `framecast train` writes it."""
    directory = tmp_path_factory.mktemp("tracked") / "first"
    shards = write_segments(directory.parent / "shards", [generate_pan(20, 32, 32, 1)])
    directory.mkdir()
    with Tracker(
        resolve_location(str(directory)), "smoke", load_recipe("smoke", OVERRIDES).to_dict(), pytest.fail
    ) as tracker:
        train(
            build_smoke_job(shards, directory, *OVERRIDES),
            torch.device("cpu"),
            lambda event: tracker.record_events([event]),
        )
        tracker.register_model()
    return directory


@pytest.fixture(autouse=True)
def change_working_directory(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def cast_context_to_uint8(example):
    return example | {"context": example["context"].astype(np.uint8)}


def read_store(directory):
    client = MlflowClient(*[f"sqlite:///{directory}/mlflow.db"] * 2)
    return client, {mlflow_run.info.run_name: mlflow_run for mlflow_run in client.search_runs(["1"])}


def test_summary_curves_sort_first_and_baseline_scores_are_omitted(run):
    _, runs = read_store(run)
    names = sorted(runs["stochastic"].data.metrics)
    validation_curves = ("val_psnr", "val_psnr_posterior", "val_sample_diversity")
    assert names[:4] == ["curves/loss", *(f"curves/{curve}.predict-5-5" for curve in validation_curves)]
    assert {name.split("/")[2] for name in names if name.startswith("val/")} == {"model"}


def test_the_parent_run_has_the_curves_of_all_stages(run):
    client, runs = read_store(run)
    psnr_curve = "curves/val_psnr.predict-5-5"

    def list_steps(name, metric):
        return sorted(point.step for point in client.get_metric_history(runs[name].info.run_id, metric))

    assert list_steps("stochastic", psnr_curve) == [6, 8] and list_steps("first", psnr_curve) == [14, 16, 22, 24]
    assert list_steps("first", "curves/loss") == list(range(2, 25, 2))


def test_later_scores_are_logged_to_the_parent_run(run, tmp_path):
    copy, scores = shutil.copytree(run, tmp_path / "copy"), {}
    for prefix, model, split in [("test", "", "test"), ("val-split", "/model", "val"), ("test-best", "@best", "test")]:
        results = evaluate_model(f"{copy}{model}", run.parent / "shards", "predict-5-5", split=split, out=prefix)
        scores[f"{prefix}/predict-5-5/model/psnr/mean"] = results["tasks"]["predict-5-5"]["model"]["psnr"]["mean"]
    run_data = read_store(copy)[1]["first"].data
    assert scores.items() <= run_data.metrics.items() and "val/predict-5-5/model/psnr/mean" in run_data.metrics
    assert run_data.params["model.heads"] == "2" and list(
        copy.glob("mlflow-artifacts/*/artifacts/scores/test/report.html")
    )
    assert not scores.keys() & read_store(run)[1]["first"].data.metrics.keys()


def test_the_registered_model_loads_from_a_moved_copy_and_holds_no_pickle(run, tmp_path, monkeypatch):
    moved, expected = shutil.copytree(run, tmp_path / "moved"), load(run).predict(**REQUEST, samples=2, seed=3)
    with pytest.raises(UserError, match="Set MLFLOW_TRACKING_URI"):
        load("models:/smoke/1")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{moved}/mlflow.db")
    hidden = run.rename(run.with_name("hidden"))
    try:
        assert np.array_equal(load("models:/smoke/latest").predict(**REQUEST, samples=2, seed=3), expected)
        model = mlflow.pyfunc.load_model("models:/smoke/1")
    finally:
        hidden.rename(run)
    assert np.array_equal(model.predict(REQUEST, params={"samples": 2, "seed": 3}), expected)
    assert model.metadata.get_input_schema().input_names() == list(REQUEST)
    assert 'load("models:/smoke/1")' in read_store(moved)[0].get_model_version("smoke", "1").description
    suffixes = {path.suffix for path in moved.glob("mlflow-artifacts/*/artifacts/model/*/*")}
    assert suffixes == {"", ".json", ".safetensors", ".txt", ".yaml"}


def test_a_run_of_the_first_release_gains_an_mlflow_model_when_it_is_repeated(tmp_path):
    shutil.unpack_archive(ROOT / "tests/released/format-1-npvp.zip", tmp_path / "old")
    with Tracker(resolve_location("old"), "smoke", {}, pytest.fail) as tracker:
        tracker.register_model()
    model = mlflow.pyfunc.load_model("old/model")
    assert np.array_equal(
        model.predict(model.input_example), load("old").predict(**cast_context_to_uint8(model.input_example))
    )


@pytest.mark.parametrize("family", ["npvp", "sdvi", "warp"])
def test_each_family_predicts_from_its_input_example(tmp_path, family):
    if family == "warp":
        directory = shutil.copytree(SHIPPED["general"], tmp_path / "model")
    else:
        directory = save_model(
            build_perturbed_network({"npvp": "smoke", "sdvi": "demo-sdvi"}[family]), tmp_path / "model"
        )
    add_mlmodel(resolve_location(str(directory)))
    model = mlflow.pyfunc.load_model(str(directory))
    example = model.input_example
    assert np.array_equal(model.predict(example), load(directory).predict(**cast_context_to_uint8(example)))


def test_an_mlflow_model_cannot_trust_its_own_code(run, tmp_path):
    directory = shutil.copytree(run / "model", tmp_path / "model")
    config = json.loads((directory / "config.json").read_text())
    (directory / "config.json").write_text(json.dumps(config | {"model": {"family": "theirs:Net"}}))
    with pytest.raises(UserError, match="trust_code=True"):
        mlflow.pyfunc.load_model(str(directory))
    with pytest.raises(UserError, match="Cannot import theirs:Net"):
        mlflow.pyfunc.load_model(str(directory), model_config={"trust_code": True})
    (directory / "MLmodel").write_text(
        (directory / "MLmodel").read_text().replace("trust_code: false", "trust_code: true")
    )
    with pytest.raises(UserError, match="only the caller may"):
        mlflow.pyfunc.load_model(str(directory))


def test_the_merged_store_has_each_run_and_its_later_changes(run, tmp_path):
    directories = [shutil.copytree(run, tmp_path / "all" / name) for name in ("a", "sweep/b")]
    before = (directories[0] / "mlflow.db").read_bytes()
    (tmp_path / "merged").mkdir()
    merged, run_directories = (
        MergedStore(tmp_path / "merged"),
        find_runs([resolve_location("all"), resolve_location("all/a")]),
    )
    merged.update(run_directories)
    client, runs = read_store(tmp_path / "merged")
    for name, directory in zip(("a", "sweep/b"), directories, strict=True):
        assert runs[name].data.metrics == read_store(run)[1]["first"].data.metrics
        assert runs[name].info.artifact_uri.startswith(directory.as_uri())
        assert len(client.search_runs(["1"], f"tags.`mlflow.parentRunId` = '{runs[name].info.run_id}'")) == 3
        assert client.list_artifacts(runs[name].info.run_id, "model")
    assert (directories[0] / "mlflow.db").read_bytes() == before

    evaluate_model(directories[1], run.parent / "shards", "predict-5-5", out="scores")
    merged.update(run_directories)
    runs = read_store(tmp_path / "merged")[1]
    assert [any(key.startswith("test/") for key in runs[name].data.metrics) for name in ("a", "sweep/b")] == [0, 1]
    with pytest.raises(UserError, match="holds none"):
        find_runs([resolve_location("scores")])
