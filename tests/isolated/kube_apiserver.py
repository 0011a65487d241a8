"""Validates the manifests against a real API server with KubeRay's CRDs."""

import copy
import gzip
import json
import os
import shlex
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest
import yaml
from framecast.pipeline.recipes.recipe import load_recipe
from helpers import ROOT, wait_until
from manifests import OVERLAYS, list_pod_templates, render_overlay, resolve_environment, start_server


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    directory = tmp_path_factory.mktemp("kube")
    subprocess.run(["openssl", "genrsa", "-out", directory / "key", "2048"], check=True, capture_output=True)
    (directory / "tokens").write_text("test-token,admin,admin,system:masters\n")
    server = ["kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--cert-dir=.", "--token-auth-file=tokens"]
    server += ["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"]
    server += ["--service-account-issuer=test", "--service-account-key-file=key"]
    server += ["--service-account-signing-key-file=key", "--service-cluster-ip-range=10.0.0.0/24"]
    client = ["kubectl", "--server=https://127.0.0.1:6443", "--insecure-skip-tls-verify", "--token=test-token"]
    client += [f"--cache-dir={directory}/cache", f"--kubeconfig={os.devnull}"]

    def run_kubectl(*arguments, text=None):
        return subprocess.run([*client, *arguments], input=text, capture_output=True, text=True)

    with (
        start_server(["etcd"], directory / "etcd.log", cwd=directory),
        start_server(server, directory / "server.log", cwd=directory),
    ):
        wait_until(lambda: run_kubectl("get", "--raw=/readyz").returncode == 0)
        for path in Path(os.environ["FRAMECAST_SHARED"], "kuberay").glob("*.yaml.gz"):
            run_kubectl(
                "apply", "--server-side", "-f-", text=gzip.decompress(path.read_bytes()).decode()
            ).check_returncode()
        wait_until(lambda: run_kubectl("get", "rayjobs").returncode == 0)
        run_kubectl("apply", "-f", ROOT / "k8s/base/namespace.yaml").check_returncode()
        run_kubectl("create", "serviceaccount", "default", "-n", "framecast").check_returncode()
        yield run_kubectl


def validate_manifests(kubectl, manifests):
    """Return the server's errors. Pod templates are also submitted as Pods, since a RayJob gets only schema checks."""
    pods = [
        {"apiVersion": "v1", "kind": "Pod", **template, "metadata": {"name": name, "namespace": "framecast"}}
        for name, template in list_pod_templates(manifests).items()
    ]
    items = json.dumps({"apiVersion": "v1", "kind": "List", "items": [*manifests.values(), *pods]})
    completed = kubectl("apply", "--dry-run=server", "--validate=strict", "-f-", text=items)
    assert bool(completed.returncode) == bool(completed.stderr), completed.stderr
    return completed.stderr


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_every_overlay_is_accepted(kubectl, overlay):
    manifests = render_overlay(overlay)
    assert not validate_manifests(kubectl, manifests)
    assert "Secret" not in {kind for kind, _ in manifests}
    for name, template in list_pod_templates(manifests).items():
        [container] = template["spec"]["containers"]
        assert {"cpu", "memory"} <= set(container["resources"]["limits"]) and ":" in container["image"]
        assert name == "submitter" or {"readinessProbe", "livenessProbe"} <= set(container)
    recipe, _, _, *overrides = shlex.split(manifests["RayJob", "framecast"]["spec"]["entrypoint"].partition(" run ")[2])
    train = load_recipe(recipe, overrides).train
    assert train.workers == 2 and sum(train.steps.values()) <= 20_000


def test_a_failed_head_is_evicted_before_the_operator_times_out():
    [timeout] = yaml.safe_load((ROOT / "k8s/operator-values.yaml").read_text())["env"]
    assert timeout["name"] == "RAYJOB_STATUS_CHECK_TIMEOUT_SECONDS" and int(timeout["value"]) >= 1800
    assert "--values k8s/operator-values.yaml" in (ROOT / "docs/kubernetes.md").read_text()
    for name in ("head", "submitter"):
        toleration_seconds = {
            toleration["key"]: toleration["tolerationSeconds"]
            for toleration in list_pod_templates(render_overlay("cpu"))[name]["spec"]["tolerations"]
        }
        assert toleration_seconds == {"node.kubernetes.io/not-ready": 60, "node.kubernetes.io/unreachable": 60}


def test_a_gpu_worker_finds_gkes_driver_and_runs_at_full_priority():
    manifests = render_overlay("gpu")
    values = resolve_environment(
        list_pod_templates(manifests)["gpu"]["spec"]["containers"][0], manifests, defaultdict(str)
    )
    assert values["LD_LIBRARY_PATH"] == "/usr/local/nvidia/lib64" and values["RAY_worker_niceness"] == "0"


@pytest.mark.parametrize(
    ("mutate", "message"),
    [
        (lambda head: head["containers"][0].update(imagePolicy="Always"), "unknown field"),
        (lambda head: head.pop("volumes"), "Not found"),
        (lambda head: head.pop("securityContext"), "runAsNonRoot"),
    ],
)
def test_an_invalid_manifest_is_rejected(kubectl, mutate, message):
    manifests = copy.deepcopy(render_overlay("cpu"))
    mutate(list_pod_templates(manifests)["head"]["spec"])
    assert message in validate_manifests(kubectl, manifests)
