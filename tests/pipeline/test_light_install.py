"""The `predict` dependency group."""

import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions, requires

import pytest
from helpers import ROOT, generate_pan, get_user_environment, write_video
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
GROUP = PROJECT["dependency-groups"]["predict"]


def list_required_distributions(requirements):
    names, pending = {"framecast"}, [*map(Requirement, requirements)]
    while pending:
        requirement = pending.pop()
        name = canonicalize_name(requirement.name)
        if name not in names and (not requirement.marker or requirement.marker.evaluate({"extra": ""})):
            names.add(name)
            pending += map(Requirement, requires(name) or [])
    return names


def test_the_group_is_a_subset_of_the_dependencies():
    assert {*GROUP} < {*PROJECT["project"]["dependencies"]}
    assert not {"ray", "deepspeed", "mlflow"} & list_required_distributions(GROUP)


@pytest.mark.slow
def test_predict_needs_only_the_group(tmp_path):
    installed = list_required_distributions(GROUP)
    absent = [
        module for module, names in packages_distributions().items() if not {*map(canonicalize_name, names)} & installed
    ]
    program = f"import sys; sys.modules.update(dict.fromkeys({absent} - sys.modules.keys()))\n"
    command = [sys.executable, "-c", program + "from framecast.pipeline.cli import main; main()"]
    options = {"cwd": tmp_path, "env": get_user_environment(), "capture_output": True, "text": True}
    write_video(tmp_path / "in.mp4", generate_pan(4, 32, 32, 3), 25)
    assert not subprocess.run([*command, "predict", "in.mp4", "--rate", "2", "--out", "out.mp4"], **options).stderr
    assert (tmp_path / "out.mp4").exists()
    assert "full installation" in subprocess.run([*command, "run", "smoke", "--out", "run"], **options).stderr
