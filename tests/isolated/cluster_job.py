"""Runs the `cpu` overlay's commands and environment as local processes: storage, MLflow, and two Ray nodes."""

import json
import os
import re
import secrets
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import ROOT, generate_noise, get_user_environment, read_images, run_framecast, save_images, wait_until
from manifests import get_status, list_pod_templates, render_overlay, resolve_environment, start_server
from upath import UPath

SECRETS = {
    key: secrets.token_hex(16) for key in ("s3-access-key", "s3-secret-key", "mlflow-password", "mlflow-session-key")
}
TOKEN = secrets.token_hex(32)
NODES = {"head": "127.0.0.2", "cpu": "127.0.0.3"}
JOB_SERVER_URL = f"http://{NODES['head']}:8265"


@pytest.fixture(scope="module")
def pods(tmp_path_factory):
    directory, manifests = tmp_path_factory.mktemp("pods"), render_overlay("cpu")
    containers = {name: template["spec"]["containers"][0] for name, template in list_pod_templates(manifests).items()}
    (directory / "hosts").write_text(f"127.0.0.1 localhost mlflow storage {os.uname().nodename}\n")
    subprocess.run(["mount", "--bind", directory / "hosts", "/etc/hosts"], check=True)
    base_environment = {
        name: value for name, value in get_user_environment().items() if not name.lower().endswith("_proxy")
    }
    base_environment |= {
        "PATH": f"{Path(sys.executable).parent}:{base_environment['PATH']}",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    base_environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": TOKEN}  # as the operator adds them
    envs = {
        name: base_environment | {"HOME": str(directory / name)} | resolve_environment(container, manifests, SECRETS)
        for name, container in containers.items()
    }
    for name in (*containers, "disk"):
        (directory / name).mkdir()
    for name, text in manifests["ConfigMap", "ray-bootstrap"]["data"].items():
        (directory / "head" / name).write_text(text)
    assert manifests["RayJob", "framecast"]["spec"]["rayClusterSpec"]["rayVersion"] == version("ray")

    node_command = ["ray", "start", "--block", "--num-cpus=1", "--object-store-memory=500000000"]
    private_mount = ["unshare", "-m", "sh", "-c", f'mount -t tmpfs none {directory}/disk && exec "$@"', "sh"]
    commands = {
        "storage": (containers["storage"]["command"], "storage:8333"),
        "mlflow": (containers["mlflow"]["command"], "mlflow:5000"),
        "head": ([*node_command, "--head", "--dashboard-host", NODES["head"]], f"{NODES['head']}:52365"),
        "cpu": (
            [*private_mount, *node_command, f"--address={NODES['head']}:6379", "--dashboard-agent-listen-port=52366"],
            f"{NODES['cpu']}:52366",
        ),
    }
    with ExitStack() as stack:
        for name, (command, address) in commands.items():
            command = [*command, *([f"--node-ip-address={NODES[name]}"] if name in NODES else [])]
            log = directory / f"{name}.log"
            probe_url = f"http://{address}{containers[name]['readinessProbe']['httpGet']['path']}"
            process = stack.enter_context(start_server(command, log, env=envs[name], cwd=directory / name))
            wait_until(lambda: process.poll() is not None or get_status(probe_url) == 200, 120)  # noqa: B023
            assert process.poll() is None, log.read_text()
        yield SimpleNamespace(directory=directory, envs=envs, job=manifests["RayJob", "framecast"]["spec"])


def submit_job(pods, entrypoint, options=(), **env):
    command = ["ray", "job", "submit", "--address", JOB_SERVER_URL, *options, "--", *shlex.split(entrypoint)]
    return subprocess.run(command, env=pods.envs["submitter"] | env, capture_output=True, text=True, timeout=900)


@pytest.fixture(scope="module")
def run(pods):
    completed = submit_job(pods, pods.job["entrypoint"])
    assert completed.returncode == 0, completed.stdout + completed.stderr
    keys = {"key": SECRETS["s3-access-key"], "secret": SECRETS["s3-secret-key"], "endpoint_url": "http://storage:8333"}
    return UPath("s3://framecast/runs/smoke", **keys), completed.stdout + completed.stderr


def test_each_server_requires_authentication(pods):
    assert get_status("http://mlflow:5000/api/2.0/mlflow/registered-models/search") == 401
    assert get_status("http://storage:8333/framecast") == 403
    assert submit_job(pods, "true", RAY_AUTH_TOKEN="0" * 64).returncode


def test_the_job_trains_on_both_nodes_and_registers_a_model(pods, run, tmp_path):
    directory, output = run
    log = (directory / "framecast.log").read_text()
    assert all(f"(ip={address}, pid=" in log for address in NODES.values()) and "MLflow" not in output
    assert json.loads((directory / "results.json").read_text())["tasks"]["predict-5-5"]["model"]["psnr"]["mean"] > 0
    video = save_images(tmp_path / "in", generate_noise(5, 32, 32, 1))
    for name, model in {"registry": "models:/smoke/1", "bucket": directory / "model"}.items():
        run_framecast("predict", model, video, "--out", tmp_path / name, "--future", 2, env=pods.envs["head"])
    assert (read_images(tmp_path / "registry") == read_images(tmp_path / "bucket")).all()


def test_the_documented_sweep_prints_a_latex_table_and_resumes(pods, tmp_path):
    [command] = re.findall(r"framecast sweep flow-matching.*", (ROOT / "docs/research.md").read_text())[:1]
    directory = shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (directory / "npvp.yaml").write_text("extends: mmnist-npvp-small\ntrain: {stages: {autoencoder: {steps: 1}}}")
    command = re.sub(r"--out \S+", "--out s3://framecast/runs/sweep", command).replace("mmnist-npvp-small", "npvp.yaml")
    command += "".join(f" data.{split}_sequences=2" for split in ("train", "val", "test")) + " evaluate.samples=2"
    command += " train.stages.deterministic.steps=2 train.stages.deterministic.batch_size=1 train.validation_clips=1"
    outputs = [submit_job(pods, command, ["--working-dir", directory]) for _ in range(2)]
    assert not any(output.returncode for output in outputs), outputs[0].stdout + outputs[0].stderr
    first, second = (re.search(r"\\begin{tabular}.*\\end{tabular}", output.stdout, re.DOTALL)[0] for output in outputs)
    assert first == second and "Seeds: 3." in first and "GFLOPs" in first and "flow-matching, best of 2" in first
    assert all(re.search(rf"& {name} & .*\$\\pm\$", first) for name in ("flow-matching", "mmnist-simvp-small", "npvp"))
    assert "trials        0/9" in outputs[0].stdout and "trials        0/9" not in outputs[1].stdout


def test_a_node_local_output_directory_is_rejected(pods):
    completed = submit_job(pods, f"framecast run smoke --out {pods.directory}/disk/run")
    assert completed.returncode and f"the node at {NODES['cpu']} does not see it" in completed.stdout
    assert not (pods.directory / "disk/run/shards").exists()


def test_a_mistyped_recipe_stops_the_job_so_that_kuberay_does_not_retry_it(pods):
    completed = submit_job(pods, pods.job["entrypoint"].replace("run smoke", "run smoek"))
    assert "Did you mean smoke?" in completed.stdout and "was stopped" in completed.stdout + completed.stderr, (
        completed.stdout
    )


def test_no_secret_is_written_anywhere(pods, run, tmp_path):
    directory, output = run
    invalid_environment = pods.envs["head"] | {
        "MLFLOW_TRACKING_URI": f"http://admin:{TOKEN}@mlflow:5000",
        "RAY_ADDRESS": "local",
    }
    error_output = run_framecast("run", "smoke", "--out", tmp_path, env=invalid_environment, status=2)
    assert "MLFLOW_TRACKING_PASSWORD" in error_output
    files = [
        *directory.rglob("*"),
        *tmp_path.rglob("*"),
        *(pods.directory / "mlflow").rglob("*"),
        *pods.directory.glob("*.log"),
    ]
    contents = {str(path): path.read_bytes() for path in files if path.is_file()} | {
        "": (output + error_output).encode()
    }
    assert {"recipe.yaml", "mlflow.db", "framecast.log", "report.html"} <= {Path(name).name for name in contents}
    for secret in (TOKEN, *(value for key, value in SECRETS.items() if key != "s3-access-key")):
        assert not [name for name, content in contents.items() if secret.encode() in content]
