"""End-to-end runs of the command installed from a wheel, with real Ray, DeepSpeed and MLflow."""

import json
import re
import shutil
import subprocess
import sys
import sysconfig
import urllib.request
import zipfile
from ipaddress import ip_address
from pathlib import Path

import numpy as np
import pytest
from framecast.core.network_defaults import OFFLINE_ENVIRONMENT
from framecast.models import load
from helpers import FRAMECAST, ROOT, find_free_port, generate_noise, get_user_environment, run_framecast, wait_until
from manifests import get_status, start_server
from mlflow import MlflowClient

pytestmark = pytest.mark.slow
LOOPBACK_NAMESPACE = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
SMOKE = ["run", "smoke", "train.workers=2", "train.device=cpu"]


def is_tracing_available():
    has_tools = all(shutil.which(tool) for tool in ("strace", "unshare", "ip"))
    return has_tools and subprocess.run([*LOOPBACK_NAMESPACE, "strace", "true"], capture_output=True).returncode == 0


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    shutil.copytree(ROOT, directory / "source", ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info"))
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run(
        [*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", directory, directory / "source"], check=True
    )
    shutil.rmtree(directory / "source")
    [file] = directory.glob("*.whl")
    # A new virtual environment that shares the dependencies, but cannot import the checkout.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", directory / "venv"], check=True)
    subprocess.run([*pip, "--python", directory / "venv", "install", "--no-deps", "--no-index", file], check=True)
    [packages] = directory.glob("venv/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return file


@pytest.fixture(scope="module")
def smoke(wheel, tmp_path_factory):
    """Run `smoke` from the wheel with an empty home directory, under strace if available."""
    directory = tmp_path_factory.mktemp("smoke")
    (directory / "home").mkdir()
    trace = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,sendto", "-o", directory / "trace"]
    command = [
        *([*LOOPBACK_NAMESPACE, *trace] if is_tracing_available() else []),
        wheel.parent / "venv/bin/framecast",
        *SMOKE,
    ]
    env = get_user_environment() | {"HOME": str(directory / "home")}
    completed = subprocess.run([*command, "--out", "my run é"], cwd=directory, env=env, capture_output=True, text=True)
    assert completed.returncode == 0 and not completed.stderr, completed.stdout + completed.stderr
    return directory / "my run é", completed.stdout


def test_the_wheel_installs_one_top_level_name(wheel):
    names = {name.split("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert {name for name in names if not name.endswith(".dist-info")} == {"framecast"}


def test_smoke_runs_on_two_workers_and_prints_no_library_output(smoke):
    run, output = smoke
    assert "world_rank=1" in (run / "framecast.log").read_text() and "pid=" not in output
    assert re.search(r"predict-5-5 +model +\d+\.\d\d", output) and str(run / "report.html") in output
    tasks = json.loads((run / "results.json").read_text())["tasks"]
    assert list(tasks["interpolate-2-3-2"]) == ["model", "nearest", "black", "blend", "flow"]
    assert not [path for path in (run.parent / "home").rglob("*") if "ray" in path.name]


def test_only_loopback_addresses_are_contacted(smoke):
    trace = smoke[0].parent / "trace"
    if not trace.exists():
        pytest.skip("strace and a private network namespace are needed")
    pattern = r'sin6?_port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"(?:::ffff:)?([^"]+)"'
    contacted = set(re.findall(pattern, trace.read_text(errors="replace")))
    resolvers = {("53", host) for host in re.findall(r"nameserver\s+(\S+)", Path("/etc/resolv.conf").read_text())}
    assert len(contacted) > 5 and all(ip_address(host).is_loopback for _, host in contacted - resolvers), contacted


def test_mlflow_has_a_parent_and_a_child_for_each_stage(smoke):
    client = MlflowClient(f"sqlite:///{smoke[0]}/mlflow.db")
    runs = {
        run.info.run_name: run for run in client.search_runs([client.get_experiment_by_name("framecast").experiment_id])
    }
    parent = runs.pop("my run é")
    assert set(runs) == {"preprocess", "autoencoder", "deterministic", "stochastic", "evaluate"}
    assert {run.data.tags["mlflow.parentRunId"] for run in runs.values()} == {parent.info.run_id}
    assert {run.info.status for run in (parent, *runs.values())} == {"FINISHED"}
    assert (
        parent.data.params["model.decoder_blocks"] == "1" and "test/predict-5-5/model/ssim/best" in parent.data.metrics
    )
    terms = {f"train/{name}" for name in ("loss", "pixel", "kl", "clips_per_second")}
    assert terms | {"val/predict-5-5/model/psnr/mean"} <= set(runs["stochastic"].data.metrics)
    assert {"curves/loss", "val/predict-5-5/model/psnr/mean"} <= set(parent.data.metrics)
    assert {"recipe.yaml", "model", "results.json"} <= {file.path for file in client.list_artifacts(parent.info.run_id)}
    assert client.list_artifacts(runs["stochastic"].info.run_id, "samples/predict-5-5")[0].path.endswith(".gif")


def test_the_dashboard_serves_a_copied_run_from_the_copy(smoke, tmp_path):
    copy = shutil.copytree(smoke[0], tmp_path / "copy")
    [gif] = copy.glob("mlflow-artifacts/*/artifacts/samples/predict-5-5.gif")
    gif.write_bytes(gif.read_bytes() + b"only in the copy")
    port, run = find_free_port(), (smoke[0] / "mlflow-run-id").read_text()
    command = [FRAMECAST, "ui", copy, "--port", str(port), "--no-browser"]
    with subprocess.Popen(command, env=get_user_environment(), stdout=subprocess.PIPE, text=True) as server:
        try:
            assert f"http://127.0.0.1:{port}" in server.stdout.readline()
            url = f"http://127.0.0.1:{port}/get-artifact?run_uuid={run}&path=samples/predict-5-5.gif"
            assert urllib.request.urlopen(url).read() == gif.read_bytes()
        finally:
            server.terminate()
    assert server.returncode == 0


def test_the_registered_model_scores_the_same(smoke, tmp_path):
    run, env = smoke[0], get_user_environment() | {"MLFLOW_TRACKING_URI": f"sqlite:///{smoke[0]}/mlflow.db"}
    options = ["--task", "predict-5-5", "--samples", 2, "--clips", 8]
    run_framecast("evaluate", "models:/smoke/1", "--data", run / "shards", "--out", tmp_path, *options, env=env)
    actual, expected = (
        json.loads((directory / "results.json").read_text())["tasks"]["predict-5-5"] for directory in (tmp_path, run)
    )
    assert actual["model"]["psnr"]["per_frame"] == pytest.approx(expected["model"]["psnr"]["per_frame"], abs=1e-3)


def test_a_served_model_returns_the_same_frames_as_predict(smoke, tmp_path):
    port = find_free_port()
    request = {"context": generate_noise(5, 32, 32, 1), "times": np.arange(5.0), "target_times": [5.5, 7.0]}
    env = get_user_environment() | OFFLINE_ENVIRONMENT | {"MLFLOW_TRACKING_URI": f"sqlite:///{smoke[0]}/mlflow.db"}
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    command = ["mlflow", "models", "serve", "-m", "models:/smoke/1", "--env-manager", "local", "--port", str(port)]
    inputs = {name: np.asarray(values).tolist() for name, values in request.items()}
    body = json.dumps({"inputs": inputs, "params": {"samples": 2, "seed": 3}}).encode()
    address = f"http://127.0.0.1:{port}"
    with start_server(command, log := tmp_path / "log", env=env, cwd=tmp_path) as server:
        wait_until(lambda: server.poll() is not None or get_status(f"{address}/ping") == 200, 120)
        assert server.poll() is None, log.read_text()
        post = urllib.request.Request(f"{address}/invocations", body, {"Content-Type": "application/json"})
        predictions = json.load(urllib.request.urlopen(post))["predictions"]
    np.testing.assert_allclose(predictions, load(smoke[0]).predict(**request, samples=2, seed=3), atol=1e-5)


def test_reruns_modify_no_files_and_changed_settings_are_rejected(smoke):
    def get_modification_times():
        paths = [*smoke[0].glob("[cms][hoa]*/*"), smoke[0] / "results.json"]
        return {path: path.stat().st_mtime_ns for path in paths}

    original_times, recipe = get_modification_times(), (smoke[0] / "recipe.yaml").read_text()
    assert "model.heads: was 2, now 4" in run_framecast(*SMOKE, "--out", smoke[0], "model.heads=4", status=2)
    assert "data.seed: was 0, now 1" in run_framecast(*SMOKE, "--out", smoke[0], "data.seed=1", status=2)
    assert (smoke[0] / "recipe.yaml").read_text() == recipe
    (smoke[0] / "recipe.yaml").write_text(recipe.replace("heads: 2", "heads: 4"))
    assert "model.heads: was 2" in run_framecast("run", smoke[0] / "recipe.yaml", "--out", smoke[0], status=2)
    assert "predict-5-5" in run_framecast(*SMOKE, "--out", smoke[0])
    assert get_modification_times() == original_times
    assert {path.parent.name for path in original_times} >= {"checkpoints", "model", "shards"}


def test_a_finished_run_can_be_extended_under_zero_stage_2_unless_a_shard_is_corrupt(smoke, tmp_path):
    run = shutil.copytree(smoke[0], tmp_path / "run")
    command = [*SMOKE, "--out", run, "train.zero_stage=2", "train.stages.stochastic.steps=12"]
    shard = next(run.glob("shards/train-*.tar"))
    original_bytes = shard.read_bytes()
    shard.write_bytes(original_bytes[:5000] + bytes([original_bytes[5000] ^ 1]) + original_bytes[5001:])
    assert f"{shard.name}: its checksum differs" in run_framecast(*command, status=2)
    shard.write_bytes(original_bytes)

    output = run_framecast(*command)
    assert "8/12" in output and "deterministic" not in output
    for name in ("model/model.safetensors", "results.json"):
        assert (run / name).read_bytes() != (smoke[0] / name).read_bytes()
    assert len(MlflowClient(*[f"sqlite:///{run}/mlflow.db"] * 2).search_model_versions()) == 2
