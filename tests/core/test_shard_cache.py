"""Reading shards from object storage, through the cache on the local disk."""

import os

import numpy as np
import pytest
import torch
from framecast.core.clips import Clips, Position
from framecast.core.errors import UserError
from framecast.core.shard_files import get_cache_directory
from framecast.core.storage import remove_file
from framecast.evaluate.tasks import parse_task
from framecast.train.augmentation import SpatialAugmentation
from framecast.train.loader import Loader
from helpers import generate_noise, wait_until, write_segments

pytestmark = pytest.mark.slow

SEGMENTS = [generate_noise(6, 130, 130, 1, seed=seed) for seed in range(4)]  # a shard of about 120 kB each


@pytest.fixture
def remote_clips(s3, tmp_path):
    s3.fs.put(f"{write_segments(tmp_path / 'shards', SEGMENTS, max_bytes=200_000)}/", f"{s3.path}/", recursive=True)
    return Clips(s3, "train")


def has_expected_frames(clips):
    return np.array_equal(
        [clips.read(Position(segment_index, 0), 6).frames_THWC for segment_index in range(4)], SEGMENTS
    )


def test_batches_are_the_same_cold_warm_and_local(remote_clips, tmp_path):
    def iterate_batches(clips):
        loader = Loader(
            clips,
            [[parse_task("predict-2-2")]],
            4,
            None,
            1,
            SpatialAugmentation(crop=(32, 32), pan=2),
            [0],
            slice(None),
        )
        return (batch.target_BTHWC for batch in loader.iterate_batches(range(9), torch.device("cpu")))

    local_batches = iterate_batches(Clips(write_segments(tmp_path / "local", SEGMENTS), "train"))
    for step, (actual, expected) in enumerate(zip(iterate_batches(remote_clips), local_batches, strict=True)):
        assert torch.equal(actual, expected)
        if step == 0:  # later steps can read only from the cache
            wait_until(lambda: remote_clips.files.is_on_local_disk, 60)
            for shard in remote_clips.files.shards:
                remove_file(remote_clips.directory / shard.path)
    assert get_cache_directory().stat().st_mode & 0o077 == 0


def test_the_cache_evicts_least_recently_used_files_to_stay_within_its_limit(remote_clips, monkeypatch):
    monkeypatch.setenv("FRAMECAST_CACHE_GIGABYTES", "0.0003")
    get_cache_directory().mkdir(parents=True)
    for age, name in enumerate(["killed.tar3", "recent.tar", "old.tar"]):
        (get_cache_directory() / name).write_bytes(bytes(30_000))
        os.utime(get_cache_directory() / name, (1000 - age, 1000 - age))
    with remote_clips.files.cache_in_background():
        wait_until(lambda: all(map(os.path.exists, remote_clips.files.local_paths[:2])), 60)
    cached_paths = {str(path) for path in get_cache_directory().glob("*.tar*")}
    assert cached_paths == {*remote_clips.files.local_paths[:2], str(get_cache_directory() / "recent.tar")}
    assert (
        sum(map(os.path.getsize, cached_paths)) <= 300_000
        and not remote_clips.files.is_on_local_disk
        and has_expected_frames(remote_clips)
    )


def test_a_damaged_download_is_not_kept(remote_clips):
    (remote_clips.directory / remote_clips.files.shards[0].path).write_bytes(b"something else")
    with remote_clips.files.cache_in_background():
        wait_until(lambda: all(map(os.path.exists, remote_clips.files.local_paths[1:])), 60)
    assert not os.path.exists(remote_clips.files.local_paths[0])


def test_reading_works_without_a_cache_directory(remote_clips, tmp_path):
    (tmp_path / "cache").touch()  # a file, so that the cache directory cannot be created
    with remote_clips.files.cache_in_background():
        assert has_expected_frames(remote_clips)


def test_a_non_numeric_cache_limit_is_rejected(remote_clips, monkeypatch):
    monkeypatch.setenv("FRAMECAST_CACHE_GIGABYTES", "20GB")
    with (
        pytest.raises(UserError, match="FRAMECAST_CACHE_GIGABYTES must be a number"),
        remote_clips.files.cache_in_background(),
    ):
        pass
