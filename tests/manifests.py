"""Helpers that render the Kubernetes manifests and run their containers' commands as local processes."""

import os
import signal
import subprocess
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress

import yaml
from helpers import ROOT

OVERLAYS = sorted(path.name for path in (ROOT / "k8s/overlays").iterdir())


def render_overlay(overlay):
    completed = subprocess.run(["kustomize", "build", ROOT / "k8s/overlays" / overlay], capture_output=True, check=True)
    return {(item["kind"], item["metadata"]["name"]): item for item in yaml.safe_load_all(completed.stdout)}


def list_pod_templates(manifests):
    job = manifests["RayJob", "framecast"]["spec"]
    cluster = job["rayClusterSpec"]
    return {
        "submitter": job["submitterPodTemplate"],
        "head": cluster["headGroupSpec"]["template"],
        **{group["groupName"]: group["template"] for group in cluster["workerGroupSpecs"]},
        **{name: item["spec"]["template"] for (kind, name), item in manifests.items() if kind == "Deployment"},
    }


def resolve_environment(container, manifests, secrets):
    values = {}
    for source in container.get("envFrom", []):
        values |= manifests["ConfigMap", source["configMapRef"]["name"]]["data"]
    for entry in container.get("env", []):
        values[entry["name"]] = (
            entry["value"] if "value" in entry else secrets[entry["valueFrom"]["secretKeyRef"]["key"]]
        )
    return values


@contextmanager
def start_server(command, log_path, **options):
    with log_path.open("ab") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, start_new_session=True, **options)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def get_status(url):
    try:
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=10).status
    except urllib.error.HTTPError as error:
        return error.code
    except OSError:
        return None
