"""A rerun notices that a custom network's code was edited."""

import pickle
import subprocess
import sys

import pytest
from framecast.core.errors import UserError
from framecast.core.storage import resolve_location, write_json
from framecast.models.custom_class import import_custom_class
from framecast.pipeline.code_digest import compute_code_digest
from framecast.pipeline.rerun import write_record
from framecast.pipeline.run import Run, load_run_recipe
from helpers import generate_noise, write_segments

SOURCES = {
    "digest_layers": "def activate(x):\n    return x.relu()\n",
    "digest_nets": '''
import torch
import digest_layers

GAIN = 2


class Base(torch.nn.Module):
    def scale(self, x, bias=0.5):
        return x * GAIN + bias


class Net(Base):
    def __init__(self, frame):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))

    @torch.autocast("cpu", enabled=False)
    def forward(self, context, times, target_times):
        """A docstring."""
        return digest_layers.activate(self.scale(context[:, -1:]) * self.weight)  # a comment


class Unrelated:
    width = 8
''',
}


@pytest.fixture
def import_edited(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def remove_modules():
        for name in SOURCES:
            sys.modules.pop(name, None)

    def import_code(old="", new=""):
        assert old in "".join(SOURCES.values())
        remove_modules()
        for name, source in SOURCES.items():
            (tmp_path / f"{name}.py").write_text(source.replace(old, new))
        return import_custom_class("digest_nets:Net")

    yield import_code
    remove_modules()


@pytest.mark.parametrize(
    ("old", "new", "is_change"),
    [
        ("* self.weight", "+ self.weight", True),
        ("-1:", "-2:", True),
        ("relu", "tanh", True),
        ("GAIN = 2", "GAIN = 3", True),
        ("bias=0.5", "bias=0.25", True),
        ("A docstring.", "Another docstring.", False),
        ("# a comment", "\n\n# another comment", False),
        ("import torch\n", "\n\nimport torch\n", False),
        ("width = 8", "width = 9", False),
    ],
)
def test_only_edits_to_code_that_the_class_uses_change_the_digest(import_edited, old, new, is_change):
    original_digest = compute_code_digest(import_edited().module_class)
    assert (compute_code_digest(import_edited(old, new).module_class) != original_digest) == is_change


@pytest.mark.slow
def test_a_pickled_class_has_the_same_digest_in_another_process(import_edited):
    code = import_edited()
    script = "import pickle, sys; from framecast.pipeline.code_digest import compute_code_digest; "
    script += "print(compute_code_digest(pickle.load(sys.stdin.buffer).module_class)['sha256'])"
    output = subprocess.check_output([sys.executable, "-P", "-c", script], input=pickle.dumps(code))
    assert output.decode().split() == [compute_code_digest(code.module_class)["sha256"]]


def test_a_rerun_with_an_edited_class_is_rejected(import_edited, tmp_path):
    shards, run_directory = (
        write_segments(tmp_path / "shards", [generate_noise(20, 32, 32, 1)]),
        resolve_location("run"),
    )
    recipe = load_run_recipe(
        "smoke",
        ["model.family=digest_nets:Net", "train.stages.deterministic={steps: 4, batch_size: 4}"],
        run_directory,
        shards,
    )
    write_record(run_directory, recipe, Run("run", recipe, run_directory, shards, code=import_edited()).code_digest)
    write_json(run_directory / "model/config.json", {"origin": {"steps": recipe.train.steps}})
    Run("run", recipe, run_directory, shards, code=import_edited())
    with pytest.raises(UserError, match="The code of digest_nets:Net has changed"):
        Run("run", recipe, run_directory, shards, code=import_edited("relu", "tanh"))
