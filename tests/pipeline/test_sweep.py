"""A sweep's grid, its table, and a stopped sweep."""

import csv
import json
import signal
import subprocess
from statistics import fmean, stdev

import pytest
from framecast.core.errors import UserError
from framecast.core.storage import resolve_location
from framecast.evaluate import compare_runs
from framecast.pipeline.recipes.files import split_values
from framecast.pipeline.sweep.grid import list_trials, parse_grid
from framecast.pipeline.sweep.sweep import Sweep
from helpers import FRAMECAST, generate_pan, get_user_environment, run_framecast, wait_until, write_segments
from hypothesis import given
from hypothesis import strategies as st
from mlflow import MlflowClient

VALUES = st.lists(
    st.sampled_from(["1", "3e-4", "[1,2]", "[1, [2]]", "{a: 1, b: 2}", "a/b", "A/b", "a?b", ".."]),
    min_size=1,
    unique=True,
)


@given(VALUES, VALUES)
def test_every_point_of_a_grid_has_its_own_directory(first, second):
    assert split_values(",".join(first)) == first
    grid = parse_grid([f"model.width={','.join(first)}", "seed=0,1", f"train.width={','.join(second)}"])
    trials = list_trials(["demo", "x/mine.yaml"], grid, [])
    assert len({trial.name.lower() for trial in trials}) == len(trials) == 4 * len(first) * len(second)
    assert len({trial.configuration for trial in trials}) == len(trials) // 2
    assert not any({*"/?% "} & {*trial.name} for trial in trials)


@pytest.mark.parametrize(
    ("recipes", "grid", "message"),
    [
        (["smoke"], ["seed"], "KEY=A,B"),
        (["smoke"], ["seed=1,1"], "distinct"),
        (["smoke"], ["data.size=32,64"], "share their shards"),
        (["smoke"], ["sede=0,1"], "Did you mean seed"),
        (["smoke", "demo"], [], "share their shards, but data.size differs"),
        (["smoke"], [f"{key}={','.join(map(str, range(40)))}" for key in "ab"], "the limit is 1,000"),
    ],
)
def test_an_invalid_sweep_is_rejected_before_anything_is_written(tmp_path, recipes, grid, message):
    with pytest.raises(UserError, match=message):
        Sweep(list_trials(recipes, parse_grid(grid), []), resolve_location(str(tmp_path / "out")), None, None)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_stopped_sweep_resumes_and_a_failed_trial_does_not_stop_the_others(tmp_path):
    shards, out = write_segments(tmp_path / "shards", [generate_pan(20, 16, 16, 1)]), tmp_path / "out"
    arguments = ["sweep", "mmnist-simvp-small", "--data", str(shards), "--out", str(out), "--grid", "seed=0,1"]
    arguments += ["--grid", "train.stages.deterministic.learning_rate=1e-3,1e30", "train.checkpoint_every=20"]
    arguments += ["model={width: 2, translator_width: 4, translator_depth: 2}", "train.stages.deterministic.steps=100"]
    with subprocess.Popen([FRAMECAST, *arguments], env=get_user_environment(), stdout=subprocess.PIPE) as process:
        wait_until(lambda: list(out.glob("trials/*/checkpoints/deterministic.safetensors")))
        process.send_signal(signal.SIGINT)
        assert b"The same command resumes" in process.stdout.read() and not list(out.glob("trials/*/cost.json"))
    output = run_framecast(*arguments, status=1)
    assert "2 of 4 trials failed" in output and "diverged" in output and "2 of 2 trials are unfinished" in output

    results = [json.loads(path.read_text()) for path in out.glob("trials/*/results.json")]
    scores = [result["tasks"]["predict-10-10"]["model"]["mse"]["mean"] for result in results]
    row = next(csv.DictReader(compare_runs([out], "csv").splitlines()))
    assert (float(row["mean"]), float(row["std"])) == pytest.approx((fmean(scores), stdev(scores))) and stdev(scores)
    assert all(float(row[key]) > 0 for key in ("parameters", "flops", "seconds"))
    client, sweep_id = MlflowClient(f"sqlite:///{out}/mlflow.db"), (out / "mlflow-run-id").read_text()
    children = client.search_runs(["1"], f"tags.`mlflow.parentRunId` = '{sweep_id}'")
    assert sorted(child.info.status for child in children) == ["FAILED", "FAILED", "FINISHED", "FINISHED"]
