"""A rerun detects input that changed since the shards were written."""

import io
import json
import os
import shutil
import zipfile
from functools import partial

import numpy as np
import pytest
from footage import generate_shot, run_preprocess
from framecast.core.clips import Clips
from framecast.core.errors import UserError
from framecast.core.storage import resolve_location
from framecast.media.files import File

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cluster")]


@pytest.fixture
def preprocess(directory, tmp_path):
    return partial(run_preprocess, "videos", directory, tmp_path / "out")


def test_one_changed_pixel_is_detected_despite_an_unchanged_mtime(directory, preprocess):
    frames = generate_shot(0)
    np.save(path := directory / "a.npy", frames)
    preprocess()
    frames[20, 20, 20] ^= 1
    status = path.stat()
    np.save(path, frames)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(UserError, match=r"input has changed.*a\.npy"):
        preprocess()


def test_copied_input_is_accepted_and_hashed_only_once(directory, preprocess, tmp_path, monkeypatch):
    np.save(directory / "a.npy", generate_shot(0))
    before, copy = preprocess().list_checksums(), shutil.copytree(directory, tmp_path / "copy")
    assert run_preprocess("videos", copy, tmp_path / "out").list_checksums() == before
    monkeypatch.delattr(File, "open")
    assert run_preprocess("videos", copy, tmp_path / "out").list_checksums() == before


def write_npy_zip(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, frames in members:
            np.save(content := io.BytesIO(), frames)
            archive.writestr(name, content.getvalue())
    return path


def test_a_changed_zip_is_detected_without_reading_its_members(tmp_path, monkeypatch):
    run_preprocess("videos", write_npy_zip(tmp_path / "a.zip", [("a.npy", generate_shot(0))]), tmp_path / "out")
    monkeypatch.delattr(File, "open")
    with pytest.raises(UserError, match=r"input has changed.*a\.zip/a\.npy"):
        run_preprocess("videos", write_npy_zip(tmp_path / "a.zip", [("a.npy", generate_shot(1))]), tmp_path / "out")


def test_a_rerun_opens_shards_of_version_1_that_have_no_record_of_the_contents(directory, preprocess, tmp_path):
    np.save(directory / "a.npy", generate_shot(0))
    before, path = preprocess().list_checksums(), tmp_path / "out/manifest.json"
    (tmp_path / "out/inputs.json").unlink()
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"format_version": 1}))
    assert preprocess().list_checksums() == before and Clips(
        resolve_location(str(path.parent)), "train"
    ).lengths.tolist() == [40]
