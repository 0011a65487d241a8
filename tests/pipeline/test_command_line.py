"""Argument parsing, usage errors and the `recipes` command."""

import subprocess
import sys

import pytest
from framecast.pipeline.cli import app, expand_list_options
from framecast.pipeline.recipes.files import SHIPPED
from framecast.pipeline.recipes.recipe import load_recipe


def test_the_recipes_command_lists_the_shipped_recipes(capsys):
    app(["recipes"], standalone_mode=False)
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == list(SHIPPED)


def test_the_recipes_command_prints_a_resolved_recipe(capsys):
    app(["recipes", "kth-ablation-1"], standalone_mode=False)
    assert capsys.readouterr().out == load_recipe("kth-ablation-1").to_yaml()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--help"], "Usage"),
        (["run", "smoke", "--out", "new", "train.wokers=2"], "train.wokers"),
        (["run", "smoke", "--out", "new", "data.size=50"], "data.size"),
        (["run", "smoke", "--out", "new", "data.input=nowhere"], "nowhere does not exist"),
        (["run", "recipe.yaml", "--out", "."], "already holds other files"),
        (["run", "smoke", "--out", "memory://bucket/run"], "MLFLOW_TRACKING_URI"),
        (["train", "smoke", "--data", "nowhere", "--out", "new"], "nowhere does not exist"),
        (["train", "smoke", "--data", ".", "--out", "new", "data.size=16"], "no effect"),
        (["preprocess", "smmnist", ".", "--out", "new"], "idx3-ubyte"),
        (["evaluate", "nowhere", "--data", ".", "--task", "predict-1-1", "--out", "new"], "nowhere does not exist"),
        (["import-npvp", "nowhere.ckpt", "--dataset", "kth", "--out", "new"], "nowhere.ckpt"),
        (["preprocess", "videos", ".", "--out", "new"], "found 1 other files, such as recipe.yaml"),
        (["preprocess", "kth", "nowhere", "--out", "new"], "nowhere does not exist"),
        (["preprocess", "kitty", ".", "--out", "new"], "Did you mean kitti"),
        (["run", "my-videos", "--out", "new"], "data.input"),
        (["predict", "nowhere", ".", "--out", "new", "--future", "1"], "nowhere does not exist"),
        (["score", "nowhere", ".", "--out", "new"], "nowhere does not exist"),
        (["inspect", "."], "has no manifest.json"),
        (["ui", "."], "not a run directory"),
    ],
)
def test_usage_errors_precede_slow_imports_and_file_writes(tmp_path, arguments, message):
    (tmp_path / "recipe.yaml").write_text("extends: smoke")
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'ray', 'mlflow', 'deepspeed']));"
        "from framecast.pipeline.cli import main; main()"
    )
    completed = subprocess.run([sys.executable, "-c", script, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert completed.returncode == (0 if arguments == ["--help"] else 2)
    assert message in completed.stdout + completed.stderr and completed.stderr.count("\n") <= 1
    assert [path.name for path in tmp_path.iterdir()] == ["recipe.yaml"]


def test_an_option_may_take_several_values():
    expanded = expand_list_options(["m", "--task", "a", "b", "--out", "o", "x"])
    assert expanded == ["m", "--task", "a", "--task", "b", "--out", "o", "x"]
