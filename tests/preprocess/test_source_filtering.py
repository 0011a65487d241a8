"""Duplicate, undersized and edited sources in preprocessing."""

import io
import shutil
import zipfile
from functools import partial

import cv2
import numpy as np
import pytest
from footage import ALL_TRAIN, generate_shot, run_preprocess, write_video
from framecast.core.clips import Clips
from helpers import generate_noise

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cluster")]


@pytest.fixture
def preprocess(directory, tmp_path):
    return partial(run_preprocess, "videos", directory, tmp_path / "out")


def write_npy_zip(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, frames in members:
            np.save(content := io.BytesIO(), frames)
            archive.writestr(name, content.getvalue())
    return path


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_every_member_of_a_zip_is_stored_once(tmp_path):
    path = write_npy_zip(
        tmp_path / "a.zip", [("a.npy", generate_shot(0)), ("a.npy", generate_shot(1)), ("../up.npy", generate_shot(2))]
    )
    stored = run_preprocess("videos", path, tmp_path / "out", size="native", **ALL_TRAIN)
    for seed, name in enumerate(["a.npy", "a.npy (2)", "../up.npy"]):
        assert np.array_equal(stored.frames(f"a.zip/{name}"), generate_shot(seed))


def test_sources_with_the_same_footage_stay_in_one_split(directory, preprocess):
    for seed in range(10):
        frames = generate_shot(seed, 60)
        write_video(directory / f"{seed}.mp4", list(frames))
        if seed % 3 == 0:
            shutil.copy(directory / f"{seed}.mp4", directory / f"{seed} copy.mp4")
        elif seed % 3 == 1:
            write_video(directory / f"{seed} larger.avi", [cv2.resize(frame, (128, 96)) for frame in frames], "mpeg4")
        else:
            np.save(directory / f"{seed} trimmed.npy", frames[15:50])
    stored = preprocess()
    splits = {name: split.sources for name, split in stored.manifest.splits.items()}
    assert splits == {name: stored.sources(name) for name in splits}
    assert [len(names) for names in splits.values()] == [16, 2, 2]
    assert [len({name[0] for name in names}) for names in splits.values()] == [8, 1, 1]


def test_an_excerpt_of_a_video_that_is_split_in_time_is_skipped(directory, preprocess):
    np.save(directory / "whole.npy", generate_shot(0, 200))
    np.save(directory / "ending.npy", generate_shot(0, 200)[170:])
    stored = preprocess()
    assert list(stored.samples) == ["whole.npy"] and "shares footage with whole.npy" in stored.skipped["ending.npy"]


def test_a_source_that_is_too_small_is_skipped_and_reported(directory, preprocess):
    np.save(directory / "wide.npy", generate_shot(0, 12, 180, 320))
    np.save(directory / "film.npy", generate_shot(1, 4, 134, 320))
    np.save(directory / "icon.npy", generate_noise(4, 16, 16, 3))
    np.save(directory / "strip.npy", generate_noise(50, 8, 4000, 3))
    stored = preprocess(size="max320", **ALL_TRAIN)
    assert set(stored.samples) == {"wide.npy", "film.npy"}
    assert "too small: 16x16" in stored.skipped["icon.npy"] and "too small: 320x1" in stored.skipped["strip.npy"]


def test_no_clip_spans_a_scene_cut(directory, preprocess):
    write_video(directory / "edited.mp4", [*generate_shot(0, 25), *generate_shot(1, 12), *generate_shot(2, 30)])
    np.save(directory / "spray.npy", generate_noise(30, 64, 64, 3))
    stored = preprocess(**ALL_TRAIN)
    assert stored.list_segments("edited.mp4") == [("train", 0, 25), ("train", 25, 12), ("train", 37, 30)]
    assert Clips(stored.directory, "train").lengths.tolist() == [25, 12, 30, 30] and not stored.damaged
