"""Ray nodes in separate network namespaces, with host names that resolve to 127.0.1.1 and access to one S3 prefix."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from framecast.core.errors import UserError
from framecast.core.storage import resolve_location
from framecast.pipeline.cluster.channel import run_remote
from framecast.pipeline.cluster.placement import describe_placement, plan_training_placement
from framecast.pipeline.cluster.start import open_ray_cluster
from framecast.pipeline.recipes.recipe import load_recipe
from framecast.train.launch import Placement, launch_training
from helpers import FRAMECAST, ROOT, build_smoke_job, get_user_environment, run_framecast, wait_until
from manifests import get_status, start_server
from upath import UPath

HEAD, WORKER, STEPS = "10.77.0.1", "10.77.0.2", 60
STAGES = ("autoencoder", "deterministic", "stochastic")
ENDPOINT = f"http://{HEAD}:8333"
ADMIN, LIMITED = ({"accessKey": name, "secretKey": secrets.token_hex(16)} for name in ("admin", "limited"))
STORE = ["weed", "server", "-dir=.", "-ip=127.0.0.1", "-filer", "-volume.max=0", "-master.volumeSizeLimitMB=64"]
STORE += ["-master.telemetry=false"]
GATEWAY = ["weed", "s3", "-filer=127.0.0.1:8888", f"-ip.bind={HEAD}", "-config=s3.json", "-port.iceberg=0"]
NODE = ["ray", "start", "--block", "--object-store-memory=200000000"]


def run_shell(script):
    subprocess.run(script, shell=True, check=True)


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    (directory / "hosts").write_text(f"127.0.0.1 localhost\n127.0.1.1 {os.uname().nodename}\n")
    (directory / "ray_bootstrap_config.yaml").write_text("{}")
    run_shell(f"mount --bind {directory}/hosts /etc/hosts && ip link add name switch type bridge")
    run_shell("mkdir -p /tmp/ray && mount -t tmpfs none /tmp/ray")
    run_shell(f"ip addr add {HEAD}/24 dev switch && ip link set switch up")
    permissions = [f"{action}:bucket/allowed/*" for action in ("Read", "Write", "List")]
    identities = [{"name": "admin", "credentials": [ADMIN], "actions": ["Admin"]}]
    identities.append({"name": "limited", "credentials": [LIMITED], "actions": permissions})
    (directory / "s3.json").write_text(json.dumps({"identities": identities}))
    env = {name: value for name, value in get_user_environment().items() if not name.lower().endswith("_proxy")}
    env |= {name: value for name, value in os.environ.items() if name.startswith(("RAY_USAGE", "RAY_GRAFANA"))}
    env |= {"HOME": str(directory), "PATH": f"{Path(sys.executable).parent}:{env['PATH']}", "RAY_worker_niceness": "0"}
    env |= {"CUDA_VISIBLE_DEVICES": "96,97,98,99"}  # indices of GPUs that do not exist
    env |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32), "AWS_DEFAULT_REGION": "us-east-1"}
    keys = {"AWS_ACCESS_KEY_ID": "limited", "AWS_SECRET_ACCESS_KEY": LIMITED["secretKey"], "AWS_ENDPOINT_URL": ENDPOINT}
    with ExitStack() as stack:
        stack.enter_context(start_server(STORE, directory / "store.log", env=env, cwd=directory))
        gateway = stack.enter_context(ExitStack())
        gateway.enter_context(start_server(GATEWAY, directory / "gateway.log", env=env, cwd=directory))
        head = [*NODE, "--head", "--num-cpus=1", f"--node-ip-address={HEAD}", "--include-dashboard=false"]
        stack.enter_context(start_server(head, directory / "head.log", env=env | keys))
        wait_until(
            lambda: get_status(ENDPOINT) == 403 and "Ray runtime started" in (directory / "head.log").read_text(), 120
        )
        bucket = UPath("s3://bucket", key="admin", secret=ADMIN["secretKey"], endpoint_url=ENDPOINT)
        bucket.fs.mkdir("bucket")
        yield SimpleNamespace(directory=directory, env_without_keys=env, env=env | keys, gateway=gateway)


@contextmanager
def start_worker_node(deployment, host_index, *resources):
    """Start a Ray worker node at 10.77.0.`host_index`. Exiting the context kills all its processes."""
    address, log = f"10.77.0.{host_index}", deployment.directory / f"node-{host_index}.log"
    script = f"until ip addr add {address}/24 dev eth{host_index}; do sleep 0.1; done; "
    script += f'mount -t tmpfs none /tmp/ray && ip link set lo up && ip link set eth{host_index} up && exec "$@"'
    command = ["unshare", "-npf", "--mount-proc", "--kill-child", "sh", "-c", script, "sh", *NODE, *resources]
    with start_server(
        [*command, f"--address={HEAD}:6379", f"--node-ip-address={address}"], log, env=deployment.env
    ) as node:
        wait_until(lambda: "Cannot find device" in log.read_text(), 30)
        run_shell(f"ip link add name port{host_index} type veth peer name eth{host_index} netns {node.pid}")
        run_shell(f"ip link set port{host_index} master switch up")
        wait_until(lambda: "Ray runtime started" in log.read_text(), 120)
        yield


def test_smoke_recovers_from_a_lost_node_and_a_storage_outage(deployment):
    steps = [f"train.stages.{stage}.steps={STEPS}" for stage in STAGES[:2]]
    command = [FRAMECAST, "run", "smoke", "--out", "s3://bucket/allowed/run", "train.checkpoint_every=20", *steps]
    command += ["evaluate.workers=1", "evaluate.tasks=predict-5-5"]
    env = deployment.env | {
        "RAY_ADDRESS": f"{HEAD}:6379",
        "MLFLOW_TRACKING_URI": f"sqlite:///{deployment.directory}/mlflow.db",
    }
    log = deployment.directory / "screen.txt"

    def wait_until_printed(text):
        wait_until(lambda: run.poll() is not None or text in log.read_text(), 200)
        assert text in log.read_text(), log.read_text()

    with ExitStack() as stack:
        with start_worker_node(deployment, 2, "--num-cpus=1"):
            run = stack.enter_context(start_server(command, log, env=env, cwd=deployment.directory))
            wait_until_printed("autoencoder   0/")
            deployment.gateway.close()
            wait_until_printed("storage is failing")
            stack.enter_context(
                start_server(
                    GATEWAY,
                    deployment.directory / "gateway.log",
                    env=deployment.env_without_keys,
                    cwd=deployment.directory,
                )
            )
            wait_until_printed("deterministic 0/")
        wait_until_printed("Waiting for the cluster to take 2 CPU workers with 1 core each. Its nodes have room for 1")
        with start_worker_node(deployment, 3, "--num-cpus=1"):
            assert run.wait(300) == 0, log.read_text()
        check_results()


def check_results():
    directory = UPath("s3://bucket/allowed/run", key="admin", secret=ADMIN["secretKey"], endpoint_url=ENDPOINT)
    workers = set(re.findall(r"\(ip=([\d.]+), pid=(\d+)\) world_rank", (directory / "framecast.log").read_text()))
    # Two workers, restarted once for the lost node. The storage outage causes no restart.
    assert sorted(address for address, _ in workers) == [HEAD, HEAD, WORKER, "10.77.0.3"]
    assert json.loads((directory / "results.json").read_text())["tasks"]["predict-5-5"]["model"]["psnr"]["mean"] > 0
    with pytest.raises(PermissionError):
        UPath("s3://bucket/forbidden", key="limited", secret=LIMITED["secretKey"], endpoint_url=ENDPOINT).write_bytes(
            b"x"
        )


def test_a_custom_class_trains_on_a_node_without_its_source_file(deployment):
    """The run also starts while Ray still lists the previous test's dead node as alive."""
    code = shutil.copytree(ROOT / "examples", "/tmp/ray/code")  # each node mounts a private /tmp/ray
    sizes = ["data={train_sequences: 4, val_sequences: 2, test_sequences: 4}", "train.stages.deterministic.steps=2"]
    env = deployment.env | {
        "RAY_ADDRESS": f"{HEAD}:6379",
        "MLFLOW_TRACKING_URI": f"sqlite:///{deployment.directory}/mlflow.db",
    }
    with start_worker_node(deployment, 6, "--num-cpus=1"):
        options = ["--out", run := deployment.directory / "custom", "evaluate.workers=2"]
        run_framecast("run", "own_model.yaml", *options, *sizes, env=env, cwd=code)
    assert re.search(r"\(ip=10\.77\.0\.6, pid=\d+\) world_rank", (run / "framecast.log").read_text())
    assert json.loads((run / "results.json").read_text())["tasks"]["predict-5-5"]["model"]["psnr"]["mean"] > 0


def test_gpu_workers_fit_the_nodes_that_have_the_gpus(deployment, monkeypatch, tmp_path):
    """The GPUs are logical Ray resources, with no devices behind them."""
    for name, value in deployment.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("RAY_ADDRESS", f"{HEAD}:6379")
    from ray.util import placement_group, remove_placement_group

    def schedule_workers(*overrides):
        settings = load_recipe("smoke", overrides).train
        placement = plan_training_placement(settings, "cuda", can_grow=True)
        group = placement_group([placement.resources] * placement.workers)
        assert group.wait(20)
        remove_placement_group(group)
        return describe_placement(placement, settings)

    with (
        start_worker_node(deployment, 4, "--num-cpus=4"),
        start_worker_node(deployment, 5, "--num-cpus=2", "--num-gpus=4"),
        open_ray_cluster(),
    ):
        assert schedule_workers() == "Starting 4 GPU workers with 0.5 cores each."
        assert schedule_workers("train.workers=1").endswith(
            "2 cores. That leaves 3 of 4 GPUs idle: train.workers is 1."
        )
        assert "3 GPU workers" in schedule_workers(*(f"train.stages.{stage}.batch_size=6" for stage in STAGES))
        assert "2 of 4 GPUs idle: to use them all, make each stage's batch_size a multiple of 8" in schedule_workers(
            "train.accumulate=2"
        )
        # Simulates a node that joined after the GPU probe.
        placement = Placement(1, use_gpu=True, cpus=1)
        with pytest.raises(UserError, match=r"torch cannot use a GPU of the node at 10\.77\.0\.5"):
            run_remote(
                partial(launch_training, build_smoke_job(resolve_location(str(tmp_path)), tmp_path), placement),
                len,
                lambda: None,
            )
