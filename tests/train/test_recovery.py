"""Recovery of a real two-worker run whose processes are killed.

Each restart takes many seconds, so the tests divide the stages among them. test_resuming.py stops in every stage.
"""

import os
import re
import signal
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest
import torch
from framecast.core.storage import resolve_location
from framecast.train.checkpoints import find_latest_checkpoint
from helpers import (
    FRAMECAST,
    find_free_port,
    generate_pan,
    get_user_environment,
    run_framecast,
    wait_until,
    write_segments,
)
from manifests import get_status, start_server
from mlflow import MlflowClient
from safetensors.torch import load_file

pytestmark = pytest.mark.slow
STAGES, STEP_COUNT = ("autoencoder", "deterministic", "stochastic"), 48


class TrainingRun:
    def __init__(self, directory, shards, *options, **env):
        self.directory, self.env = directory, get_user_environment() | env
        steps = [f"train.stages.{stage}.steps={STEP_COUNT}" for stage in STAGES]
        self.arguments = ["train", "smoke", "--data", shards, "--out", directory, "train.workers=2", *steps, *options]

    @contextmanager
    def start_process(self):
        command = [FRAMECAST, *map(str, self.arguments)]
        with start_server(command, self.directory.with_suffix(".txt"), env=self.env) as self.process:
            yield self.process

    def read_output(self):
        return self.directory.with_suffix(".txt").read_text()

    def wait_until(self, condition):
        wait_until(lambda: self.process.poll() is not None or condition())
        assert self.process.poll() is None, self.read_output()

    def read_checkpoint_progress(self):
        with suppress(FileNotFoundError):  # a save is replacing the file
            if checkpoint := find_latest_checkpoint(resolve_location(str(self.directory / "checkpoints")), STAGES):
                return STAGES.index(checkpoint.stage), checkpoint.step
        return 0, 0

    def find_worker(self, rank):
        """The search is limited to the descendants of this run's process."""
        pid = re.findall(rf"pid=(\d+)\) world_rank={rank}", (self.directory / "framecast.log").read_text())[-1]
        return next(child for child in psutil.Process(self.process.pid).children(True) if child.pid == int(pid))

    def wait_for_phase(self, phase):
        """Wait until the stage `phase` is in progress or, for "saving", until rank 0 is suspended during a save."""
        if phase != "saving":
            self.wait_until(lambda: self.read_checkpoint_progress() >= (STAGES.index(phase), 8))
            assert self.read_checkpoint_progress() < (STAGES.index(phase), STEP_COUNT)
            return
        initial_progress, partial_file = (
            self.read_checkpoint_progress(),
            self.directory / "checkpoints/.stochastic.safetensors.partial",
        )
        self.wait_until(lambda: self.read_checkpoint_progress() > max(initial_progress, (2, 0)))
        process = self.find_worker(0)
        while self.read_checkpoint_progress() < (2, STEP_COUNT):
            if any(partial_file.exists() for _ in range(2000)):
                process.suspend()
                wait_until(lambda: process.status() == psutil.STATUS_STOPPED)
                if partial_file.exists():
                    return
                process.resume()
        pytest.fail("rank 0 was not suspended during any save of the stochastic stage")

    def load_weights(self):
        return load_file(self.directory / "model/model.safetensors")

    def read_logged_steps(self, uri=None):
        """Return the steps for each stage. Also check that MLflow has one finished parent run and three stage runs."""
        client = MlflowClient(uri or f"sqlite:///{self.directory}/mlflow.db")
        runs = client.search_runs([client.get_experiment_by_name("framecast").experiment_id])
        assert len(runs) == 4 and {run.info.status for run in runs} == {"FINISHED"}
        histories = {run.info.run_name: client.get_metric_history(run.info.run_id, "train/loss") for run in runs}
        return {stage: {metric.step for metric in histories[stage]} for stage in STAGES}


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return write_segments(tmp_path_factory.mktemp("recovery") / "shards", [generate_pan(60, 32, 32, 1)])


@pytest.fixture(scope="module")
def uninterrupted_run(shards, tmp_path_factory):
    run = TrainingRun(tmp_path_factory.mktemp("uninterrupted") / "run", shards, "train.checkpoint_every=1000")
    run_framecast(*run.arguments)
    return run


def require_same_result(run, uninterrupted_run, uri=None):
    torch.testing.assert_close(run.load_weights(), uninterrupted_run.load_weights(), atol=1e-6, rtol=0)
    assert all(steps >= set(range(2, STEP_COUNT + 1, 2)) for steps in run.read_logged_steps(uri).values())


def test_a_run_recovers_from_a_worker_killed_in_a_step_and_during_a_save(shards, uninterrupted_run, tmp_path):
    run = TrainingRun(tmp_path / "run", shards, "train.restarts=1")  # a new checkpoint resets that budget
    with run.start_process() as process:
        for phase, rank in (("autoencoder", 1), ("saving", 0)):
            run.wait_for_phase(phase)
            run.find_worker(rank).kill()
            start_count = (run.directory / "framecast.log").read_text().count("world_rank=0")
            run.wait_until(lambda: (run.directory / "framecast.log").read_text().count("world_rank=0") > start_count)  # noqa: B023
        assert process.wait(300) == 0, run.read_output()
    require_same_result(run, uninterrupted_run)


def test_a_run_resumes_after_the_driver_is_killed_in_a_step_and_during_a_save(shards, uninterrupted_run, tmp_path):
    run = TrainingRun(tmp_path / "run", shards)
    for phase in ("deterministic", "saving"):
        with run.start_process() as process:
            if phase == "deterministic":
                run.wait_until((run.directory / "framecast.log").exists)
                assert "Another framecast command" in run_framecast(*run.arguments, status=2)
            run.wait_for_phase(phase)
            workers = [run.find_worker(0), run.find_worker(1)]
            process.kill()
            if phase == "saving":
                workers[0].kill()
            wait_until(lambda: all(map(has_ended, workers)), 60)  # noqa: B023
    run_framecast(*run.arguments)
    require_same_result(run, uninterrupted_run)


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_sigterm_saves_first_and_an_mlflow_outage_loses_nothing(shards, uninterrupted_run, tmp_path):
    uri = f"http://127.0.0.1:{(port := find_free_port())}"
    server = [sys.executable, "-m", "mlflow", "server", "--port", str(port), "--workers", "1"]
    options = {"cwd": tmp_path, "env": os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}}
    run = TrainingRun(tmp_path / "run", shards, "train.checkpoint_every=1000", MLFLOW_TRACKING_URI=uri)
    with start_server(server, tmp_path / "server.log", **options) as mlflow:
        wait_until(lambda: get_status(f"{uri}/health") == 200)
        with run.start_process() as process:
            run.wait_until(lambda: "deterministic 0/" in run.read_output())
            os.killpg(mlflow.pid, signal.SIGKILL)
            run.find_worker(1).terminate()
            run.wait_until(lambda: "stochastic    0/" in run.read_output())
            process.terminate()
            assert process.wait(120) != 0
    stops = re.findall(r"Asked to stop: saved step (\d+) of (\w+)", run.read_output())
    assert [stage for _, stage in stops] == ["deterministic", "stochastic"] and run.read_checkpoint_progress() == (
        2,
        int(stops[1][0]),
    )
    assert "MLflow is not taking records" in run.read_output() and "Traceback" not in run.read_output()

    # The run resumes while the MLflow server is down, and sends its records after the server restarts.
    assert "The same command sends the rest" in run_framecast(*run.arguments, env=run.env)
    with start_server(server, tmp_path / "server.log", **options):
        wait_until(lambda: get_status(f"{uri}/health") == 200)
        assert "MLflow" not in run_framecast(*run.arguments, env=run.env)
        require_same_result(run, uninterrupted_run, uri)
        assert len(MlflowClient(uri, uri).search_model_versions("name = 'smoke'")) == 1
    assert not (run.directory / "mlflow-unsent").exists()
