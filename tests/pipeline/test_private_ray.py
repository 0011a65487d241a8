"""The private Ray cluster that a command starts: its resources, its listening sockets, and its cleanup."""

import os
import re
import threading
import time
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import psutil
import pytest
from framecast.core.events import Finished, Progress
from framecast.pipeline.cluster.channel import run_remote
from helpers import FRAMECAST, generate_pan, get_user_environment, run_framecast, wait_until, write_segments
from manifests import start_server

pytestmark = pytest.mark.slow
UNUSABLE_GPUS = {
    "RAY_OVERRIDE_RESOURCES": '{"GPU": 1}',
    "CUDA_VISIBLE_DEVICES": "99",
}  # Ray reports a GPU that torch cannot use


@pytest.fixture
def shards(tmp_path):
    return write_segments(tmp_path / "shards", [generate_pan(60, 32, 32, 1)])


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def test_a_run_binds_to_loopback_inherits_niceness_and_is_cleaned_up_after_sigkill(shards, tmp_path):
    (temp_directory := tmp_path / ("long" * 16)).mkdir()
    command = ["nice", "-n", "1", FRAMECAST, "train", "smoke", "--data", str(shards), "--out", tmp_path / "run"]
    command += ["train.workers=2", "train.device=cpu", "train.stages.autoencoder.steps=100000"]
    with start_server(
        command, log := tmp_path / "screen.txt", env=get_user_environment() | {"TMPDIR": str(temp_directory)}
    ) as run:
        wait_until(lambda: run.poll() is not None or "left in all" in log.read_text())
        assert run.poll() is None, log.read_text()
        descendants = psutil.Process(run.pid).children(recursive=True)
        listening = [
            connection
            for process in descendants
            for connection in process.net_connections()
            if connection.status == "LISTEN"
        ]
        addresses = {connection.laddr.ip.removeprefix("::ffff:") for connection in listening}
        assert len(listening) > 5 and all(ip_address(address).is_loopback for address in addresses), listening
        assert {process.nice() for process in descendants} == {psutil.Process(run.pid).nice()}
        command_lines = " ".join(argument for process in descendants for argument in process.cmdline())
        [directory] = set(re.findall(r"--temp[-_]dir=(\S+)", command_lines))
        assert Path(directory).exists()
        # A suspended actor simulates one that does not detect the loss of its node.
        next(process for process in descendants if "TrainController" in " ".join(process.cmdline())).suspend()
        run.kill()
        wait_until(lambda: not any(map(is_alive, descendants)), 15)
    assert not Path(directory).exists() and not list(temp_directory.glob("ray*"))


def test_a_dry_run_times_each_stage_on_the_permitted_core_if_the_gpu_is_unusable(shards, tmp_path):
    command = ["train", "smoke", "--data", shards, "--out", tmp_path / "run", "train.stages.stochastic.steps=100000"]
    one_core = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    output = run_framecast(*command, "--dry-run", prefix=one_core, env=get_user_environment() | UNUSABLE_GPUS)
    assert "Using the CPU, because torch cannot use GPU" in output and "Starting 1 CPU worker with 1 core." in output
    rows = re.findall(r"(\w+) +([\d,]+) +([\d,]+) ms +(\d+):(\d+):\d+ +([\d.]+) GiB", output)
    assert [row[:2] for row in rows] == [("autoencoder", "8"), ("deterministic", "8"), ("stochastic", "100,000")]
    milliseconds, hours, minutes, memory = (float(text.replace(",", "")) for text in rows[-1][2:])
    assert 0.9 < (60 * hours + minutes) * 60 / (100 * milliseconds) < 3 and 0.2 < memory < 8
    assert {path.name for path in (tmp_path / "run").iterdir()} == {".framecast-lock", "framecast.log"}


def test_an_unusable_gpu_is_an_error_with_device_cuda(shards, tmp_path):
    command = ["train", "smoke", "--data", shards, "--out", tmp_path / "run", "train.device=cuda"]
    output = run_framecast(*command, env=get_user_environment() | UNUSABLE_GPUS, status=2)
    assert output.startswith("Error: The device is cuda, but torch cannot use GPU") and output.count("\n") == 1


@pytest.mark.usefixtures("cluster")
def test_reports_are_ordered_and_do_not_block():
    def send_reports(channel):
        import ray

        pid = ray.get(channel.mailbox.__ray_call__.remote(lambda _: os.getpid()))
        psutil.Process(pid).suspend()
        threading.Timer(2, psutil.Process(pid).resume).start()
        start_time = time.monotonic()
        for step in range(50):
            channel.report(Progress("stage", step, 50, "large" * 50_000 * (step % 7 == 0)))
        channel.report(Finished(str(time.monotonic() - start_time)))

    events = []
    run_remote(send_reports, events.extend, lambda: None)
    assert [event.done for event in events[:-1]] == list(range(50)) and float(events[-1].stage) < 1
