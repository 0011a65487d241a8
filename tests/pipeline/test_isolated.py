"""Runs each file of `tests/isolated/` in new network, PID and mount namespaces, with only a loopback interface."""

import shutil
import subprocess
import sys

import pytest
from helpers import ROOT

SANDBOX = ["unshare", "-rnpf", "--mount-proc", "--kill-child", "sh", "-c", 'ip link set lo up && "$@"', "sh"]
REQUIRED_TOOLS = {
    "cluster_job": ["kustomize", "weed"],
    "kube_apiserver": ["kustomize", "kubectl", "kube-apiserver", "etcd", "openssl"],
    "full_disk": [],
    "two_nodes": ["weed"],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", REQUIRED_TOOLS)
def test_module_passes_in_isolated_namespaces(name, tmp_path, request):
    if missing := [tool for tool in ("unshare", "ip", *REQUIRED_TOOLS[name]) if not shutil.which(tool)]:
        pytest.skip(f"requires {', '.join(missing)}")
    if subprocess.run([*SANDBOX, "true"], capture_output=True).returncode:
        pytest.skip("requires user namespaces")
    if name == "kube_apiserver":
        request.getfixturevalue("sample_data")  # KubeRay's CRDs are in the same shared directory
    command = [sys.executable, "-m", "pytest", ROOT / f"tests/isolated/{name}.py", "-x", "--basetemp", tmp_path]
    completed = subprocess.run([*SANDBOX, *command], capture_output=True, text=True, timeout=1800)
    assert completed.returncode == 0 and "skipped" not in completed.stdout, completed.stdout + completed.stderr
