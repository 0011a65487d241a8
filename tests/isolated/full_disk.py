"""Errors on a full file system, which is a small tmpfs."""

import shutil
import subprocess

import pytest
from framecast.core.storage import resolve_location
from framecast.predict import predict_video, resumable_output
from framecast.train.checkpoints import load_latest_checkpoint
from helpers import (
    FRAMECAST,
    generate_noise,
    get_user_environment,
    read_images,
    read_video,
    run_framecast,
    save_images,
    wait_until,
    write_segments,
)


def test_a_full_disk_is_reported_and_the_last_checkpoint_is_kept(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=20m", "none", disk], check=True)
    shards = write_segments(tmp_path / "shards", [generate_noise(20, 32, 32, 1)])
    options = ["train.workers=1", "train.stages.autoencoder.steps=5000", "train.checkpoint_every=40"]
    command = [FRAMECAST, "train", "smoke", "--data", shards, "--out", disk / "run", *options]
    with subprocess.Popen(command, env=get_user_environment(), stderr=subprocess.PIPE, text=True) as process:
        wait_until((disk / "run/checkpoints/autoencoder.safetensors").exists)
        (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - 200_000))  # too little for a checkpoint
        message = process.stderr.read()
    assert process.returncode == 2 and message.count("\n") == 1, message
    assert f"Cannot write {disk}/run/" in message and "No space left" in message
    checkpoint, _, damaged = load_latest_checkpoint(resolve_location(str(disk / "run/checkpoints")), ["autoencoder"])
    assert checkpoint.step % 40 == 0 and not damaged and not list(disk.rglob("*.partial"))


def test_preprocess_reports_a_full_disk_and_needs_no_temporary_space(tmp_path):
    (small_disk := tmp_path / "small").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "none", small_disk], check=True)
    options = ["frames=1000", "size=96", "train_sequences=1", "val_sequences=1", "test_sequences=1", "--workers", 1]
    run_framecast(
        "preprocess",
        "smmnist",
        "--out",
        tmp_path / "shards",
        *options,
        env=get_user_environment() | {"TMPDIR": str(small_disk)},
    )
    output = run_framecast("preprocess", "smmnist", "--out", small_disk / "shards", *options, status=2)
    [message] = [line for line in output.splitlines() if not line.startswith("preprocess")]
    assert message.count("Cannot write") == 1 and str(small_disk) in message and "No space left" in message


@pytest.mark.parametrize("name", ["out.mkv", "frames"])
def test_predict_resumes_once_the_disk_has_space(tmp_path, monkeypatch, name):
    monkeypatch.setattr(resumable_output, "CHECKPOINT_INTERVAL_SECONDS", 0)
    (disk := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "none", disk], check=True)
    (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - 100_000))
    video, events = save_images(tmp_path / "in", generate_noise(20, 48, 48, 3)), []
    options = {"rate": 2, "cuts": False} | ({"quality": "lossless"} if "." in name else {})
    with pytest.raises(OSError, match=f"Cannot write {disk}.*No space left"):
        predict_video(video, disk / name, **options)
    (disk / "filler").unlink()
    predict_video(video, disk / name, report=events.append, **options)
    predict_video(video, tmp_path / name, **options)
    read_frames = (lambda path: read_video(path)[0]) if "." in name else read_images
    assert events[0].message.startswith("Resuming") and (read_frames(disk / name) == read_frames(tmp_path / name)).all()
