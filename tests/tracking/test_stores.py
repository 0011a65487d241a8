"""The store that a registered model's page and the dashboard use, and a store that is damaged."""

import json
import os
import re
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from framecast.core.errors import UserError
from framecast.core.storage import resolve_location
from framecast.models import load
from framecast.pipeline.cli import dashboard
from framecast.tracking.store import relocate_store_paths
from framecast.tracking.tracker import Tracker
from helpers import build_tiny_network, find_free_port, generate_noise, save_model, wait_until
from manifests import get_status, start_server
from mlflow import MlflowClient

pytestmark = pytest.mark.slow  # creating a store runs all of MLflow's migrations


@pytest.fixture(scope="module")
def original_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stores") / "original"
    save_model(build_tiny_network(), directory / "model", steps={"stochastic": 1})
    with Tracker(resolve_location(str(directory)), "tiny", {}, pytest.fail) as tracker:
        tracker.register_model()
    return directory


@pytest.fixture
def copy_run(original_run, tmp_path):
    return lambda name: resolve_location(str(shutil.copytree(original_run, tmp_path / name)))


@pytest.fixture
def list_dashboard_runs(monkeypatch):
    """A function that lists the run names in the store that `framecast ui` passes to MLflow's server."""

    def list_runs(*directories):
        names = []

        def read_store(uri, *_):
            names.extend(run.info.run_name for run in MlflowClient(uri).search_runs(["1"]))

        monkeypatch.setattr(dashboard, "_run_mlflow_server", read_store)
        dashboard.serve_dashboard([*directories], find_free_port(), open_browser=False)
        return sorted(names)

    return list_runs


def get_model_description(directory):
    return MlflowClient(*[f"sqlite:///{directory}/mlflow.db"] * 2).get_model_version("tiny", "1").description


def test_the_model_pages_commands_run_in_a_clean_environment(copy_run, tmp_path):
    relocate_store_paths(run := copy_run("moved run"))
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", get_model_description(run), re.S))
    (home := tmp_path / "home").mkdir()
    options = {"cwd": home, "env": {"HOME": str(home), "PATH": f"{Path(sys.executable).parent}:{os.defpath}"}}
    # The page's black context is copied without the network, so the test supplies frames, as a user would.
    np.save(home / "context.npy", context := generate_noise(5, 32, 32, 1))
    script = blocks["python"].replace("np.zeros((5, 32, 32, 1), np.uint8)", "np.load('context.npy')")
    expected = load(run).predict(context, range(5), range(5, 10))

    subprocess.run([sys.executable, "-c", script + "np.save('frames.npy', frames)"], check=True, **options)
    np.testing.assert_allclose(np.load(home / "frames.npy"), expected, atol=1e-5)

    url, log = f"http://127.0.0.1:{(port := find_free_port())}", tmp_path / "server.log"
    with start_server(["sh", "-c", blocks["sh"].replace("--port 5001", f"--port {port}")], log, **options) as server:
        wait_until(lambda: server.poll() is not None or get_status(f"{url}/ping") == 200, 600)
        assert server.poll() is None, log.read_text()
        example = json.loads((run / "model/serving_input_example.json").read_bytes())
        body = json.dumps(example | {"inputs": example["inputs"] | {"context": context.tolist()}}).encode()
        request = urllib.request.Request(f"{url}/invocations", body, {"Content-Type": "application/json"})
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
        np.testing.assert_allclose(json.load(response)["predictions"], expected, atol=1e-5)


def test_the_model_page_names_the_new_location_of_a_moved_store(original_run, copy_run):
    relocate_store_paths(run := copy_run("moved"))
    assert get_model_description(run).count(f"sqlite:///{run}/mlflow.db") == 2 and str(
        original_run
    ) not in get_model_description(run)


def test_the_dashboard_shows_the_named_runs_regardless_of_the_tracking_uri(copy_run, list_dashboard_runs, monkeypatch):
    first, second, other = map(copy_run, ("a", "b", "other"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{other}/mlflow.db")
    before = (other / "mlflow.db").read_bytes()
    assert list_dashboard_runs(first, second) == ["a", "b"] and (other / "mlflow.db").read_bytes() == before


def test_a_run_without_a_store_must_be_in_the_store_at_the_tracking_uri(copy_run, list_dashboard_runs, monkeypatch):
    run, shared = map(copy_run, ("a", "shared"))
    (run / "mlflow.db").unlink()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{shared}/mlflow.db")
    assert list_dashboard_runs(run) == ["original"]
    (run / "mlflow-run-id").write_text("0" * 32)
    with pytest.raises(UserError, match=r"Cannot find .*/a in the store at MLFLOW_TRACKING_URI"):
        list_dashboard_runs(run)


@pytest.mark.parametrize("damage", ["overwritten", "cut off", "zeroed"])
@pytest.mark.parametrize("reader", ["one run", "two runs", "registry"])
def test_a_damaged_store_is_named_in_the_error(copy_run, list_dashboard_runs, monkeypatch, damage, reader):
    content = (file := (run := copy_run("a")) / "mlflow.db").read_bytes()
    half = content[: len(content) // 2]
    file.write_bytes({"overwritten": b"text" * 999, "cut off": half, "zeroed": half.ljust(len(content), b"\0")}[damage])
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{file}")
    with pytest.raises(UserError, match=r"a/mlflow\.db is damaged"):
        if reader == "registry":
            load("models:/tiny/1")
        else:
            list_dashboard_runs(run, *([copy_run("b")] if reader == "two runs" else []))


def test_a_run_with_a_damaged_store_keeps_its_records_for_a_new_store(copy_run, monkeypatch):
    monkeypatch.setattr("framecast.tracking.outbox.RETRY_SECONDS", 0.01)
    run, messages = copy_run("a"), []
    (run / "mlflow.db").write_bytes(b"text" * 999)
    with Tracker(run, "tiny", {}, messages.append) as tracker:
        tracker.register_model()
    assert "mlflow.db is damaged" in messages[0]
    (run / "mlflow.db").unlink()
    with Tracker(run, "tiny", {}, pytest.fail):
        pass
    assert "models:/tiny/1" in get_model_description(run)
