"""`framecast preprocess` and `inspect`, as a user runs them."""

import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from footage import generate_shot, write_video, write_zip
from helpers import FRAMECAST, generate_noise, get_user_environment, run_framecast, wait_until
from PIL import Image

pytestmark = pytest.mark.slow
SETTINGS = ("shard_megabytes=1", "scene_cuts=false", "--size", "16")


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    directory = tmp_path_factory.mktemp("videos")
    for index in range(12):
        write_video(
            directory / f"{index}.mp4", list(generate_shot(index, 1500, 24, 24)), options={"preset": "ultrafast"}
        )
    (directory / "[bold]broken.mp4").touch()
    return directory


@pytest.fixture(scope="module")
def shards(videos, tmp_path_factory):
    out = tmp_path_factory.mktemp("shards")
    console_output = run_framecast("preprocess", "videos", videos, *SETTINGS, "--out", out, "--workers", 2)
    assert "Skipped: [bold]broken.mp4: the file is empty" in console_output and "15,000" in console_output
    return out


def test_a_killed_and_resumed_single_worker_run_equals_a_two_worker_run(videos, shards, tmp_path):
    command = ["preprocess", "videos", videos, *SETTINGS, "--out", tmp_path, "--workers", "1"]
    with subprocess.Popen(
        [FRAMECAST, *command], env=get_user_environment(), stdout=subprocess.DEVNULL, start_new_session=True
    ) as process:
        try:
            wait_until(lambda: len(list(tmp_path.glob("*.tar"))) >= 5)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    time.sleep(3)  # Ray's workers exit shortly after their parent
    assert "has no manifest.json" in run_framecast("inspect", tmp_path, status=2)
    assert "data.size: was 16x16, now 8x8" in run_framecast(*command, "--size", 8, status=2)
    modification_times = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*.tar")}
    run_framecast(*command)
    assert read_files(tmp_path) == read_files(shards) and not (tmp_path / ".framecast-unfinished").exists()
    assert len(modification_times) < len(list(tmp_path.glob("*.tar")))
    assert modification_times == {path: path.stat().st_mtime_ns for path in modification_times}


def test_inspect_counts_frames_and_renders_a_contact_sheet(shards, tmp_path):
    copy = shutil.copytree(shards, tmp_path / "copy")
    console_output = run_framecast("inspect", copy)
    assert (
        "15,000" in console_output
        and "shards match" in console_output
        and "webdataset reads all 18,000 frames" in console_output
    )
    assert np.ptp(Image.open(copy / "contact-sheet.png").crop((0, 20, 1280, 140))) > 150


def test_inspect_reports_corrupt_and_missing_shards(shards, tmp_path):
    copy = shutil.copytree(shards, tmp_path / "copy")
    corrupt, missing = sorted(copy.glob("train*.tar"))[:2]
    with corrupt.open("r+b") as file:
        file.seek(2000)
        file.write(b"\x01")
    missing.unlink()
    console_output = run_framecast("inspect", copy, status=2)
    assert (
        f"{corrupt.name}: its checksum differs" in console_output and f"{missing.name}: it is missing" in console_output
    )


def test_archives_are_read_in_place_on_s3(s3, tmp_path):
    for person in (1, 5, 17):
        write_video(tmp_path / f"avis/person{person:02d}_boxing_d1_uncomp.avi", 9, "mpeg4")
    (s3 / "kth/boxing.zip").write_bytes(write_zip(tmp_path / "boxing.zip", tmp_path / "avis").read_bytes())
    run_framecast("preprocess", "kth", s3 / "kth", "--out", s3 / "shards")
    run_framecast("preprocess", "kth", tmp_path / "avis", "--out", tmp_path / "shards")
    assert "all 3 shards match" in run_framecast("inspect", s3 / "shards")
    for tar in (tmp_path / "shards").glob("*.tar"):
        assert (s3 / "shards" / tar.name).read_bytes() == tar.read_bytes()
    assert not (s3 / "shards/.framecast-unfinished").exists()


PEAK_MEMORY_SCRIPT = """
import re, sys
from functools import partial
from pathlib import Path
from framecast.core.storage import resolve_location
from framecast.preprocess.decoder import DECODER
from framecast.media.files import list_files
from framecast.media.frame_sources import VideoFile
from framecast.media.images import FrameTransform
from framecast.preprocess.job import write_shards
from framecast.preprocess.source import WorkItem, assign_whole_source
from framecast.preprocess.sources import parse_source

videos = [VideoFile(file.name, file) for file in list_files(resolve_location(sys.argv[1])).files]
transform, split_ranges = FrameTransform(None, 3), assign_whole_source("train")
items = [WorkItem(video.name, 0, partial(video.read, transform), split_ranges) for video in videos]
assert write_shards("0", items, resolve_location(sys.argv[2]), parse_source({"source": "videos"}), int).shards["train"]
statuses = [Path(f"/proc/{process}/status").read_text() for process in ("self", DECODER.child[0].pid)]
print(sum(int(re.search(r"VmHWM:\\s+(\\d+)", status)[1]) for status in statuses))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_tasks_memory_does_not_grow_with_the_footage(tmp_path):
    frames = list(generate_noise(1, 192, 192, 3)) * 200
    write_video(tmp_path / "one/0.avi", frames, "mpeg4")
    write_video(tmp_path / "longer/0.avi", frames * 10, "mpeg4")
    for index in range(10):
        shutil.copytree(tmp_path / "one", tmp_path / f"more/{index}")
    baseline_peak, longer_peak, more_files_peak = (
        int(
            subprocess.check_output(
                [sys.executable, "-c", PEAK_MEMORY_SCRIPT, tmp_path / name, tmp_path / f"{name}-out"]
            )
        )
        for name in ("one", "longer", "more")
    )
    assert max(longer_peak, more_files_peak) < 1.2 * baseline_peak
