"""A shard's index is verified: by its checksum, or in formats 1 and 2 against the tar."""

import json
import shutil
import tarfile

import pytest
from framecast.core.clips import Clips
from framecast.core.errors import UserError
from framecast.core.shards import read_index, read_manifest, rebuild_index, verify_shards
from framecast.core.storage import resolve_location
from framecast.train import ClipDataset
from helpers import ROOT, generate_noise, write_segments

LAYOUTS = {
    "raw": ((8, 8, 3), "u1", None),
    "raw float": ((8, 8, 2), "f4", None),
    "zstd grey": ((130, 140, 1), "u2", None),
    "zstd five channels": ((130, 140, 5), "f4", None),
    "jpeg": ((130, 140, 3), "u1", 90),
}
EDITS = {
    "offset": lambda entry: entry.update(offset=entry["offset"] + 8),
    "tiles": lambda entry: entry.update(tiles=entry.get("tiles", 0) + 8),
    "frame": lambda entry: entry["frame"].reverse(),
    "dtype": lambda entry: entry.update(dtype="int8"),
    "times": lambda entry: entry["sample"]["times"].pop(),
    "missing key": lambda entry: entry.pop("offset"),
}


def write_shards(directory, layout="raw", version=3):
    shape, dtype, jpeg_quality = LAYOUTS[layout]
    shards = write_segments(directory, [generate_noise(3, *shape).astype(dtype)] * 2, jpeg_quality=jpeg_quality)
    if version == 2:
        manifest = json.loads((shards / "manifest.json").read_bytes()) | {"format_version": 2}
        for split in manifest["splits"].values():
            del split["shards"][0]["index_sha256"]
        (shards / "manifest.json").write_text(json.dumps(manifest))
    return shards


def edit_test_index(shards, edit, position=-1):
    [path] = shards.glob("test-*.index.json")
    index = json.loads(path.read_bytes())
    edit(index["samples"][position])
    path.write_text(json.dumps(index) + "\n")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_intact_shards_of_format_2_pass(tmp_path, layout):
    shards = write_shards(tmp_path, layout, version=2)
    verify_shards(shards, read_manifest(shards))
    assert Clips(shards, "test").lengths.tolist() == [3, 3]


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("layout", ["raw", "jpeg"])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_index_fails_verification(tmp_path, version, layout, edit):
    shards = write_shards(tmp_path, layout, version)
    edit_test_index(shards, EDITS[edit])
    with pytest.raises(UserError, match=r"again\.\n  test-0000\.tar: its index is damaged[^\n]*$"):
        verify_shards(shards, read_manifest(shards))


def test_a_changed_offset_in_format_1_fails_verification(tmp_path):
    shutil.unpack_archive(ROOT / "tests/released/format-1-npvp.zip", tmp_path)
    verify_shards(shards := resolve_location(str(tmp_path / "shards")), read_manifest(shards))
    edit_test_index(shards, EDITS["offset"])
    with pytest.raises(UserError, match="its index is damaged"):
        verify_shards(shards, read_manifest(shards))


@pytest.mark.parametrize("position", [0, -1])
@pytest.mark.parametrize("shift", [8, 512, -512])
@pytest.mark.parametrize(("layout", "key"), [("raw", "offset"), ("jpeg", "offset"), ("zstd grey", "tiles")])
def test_clips_reject_a_changed_offset_in_format_2(tmp_path, layout, key, shift, position):
    shards = write_shards(tmp_path, layout, version=2)
    edit_test_index(shards, lambda entry: entry.update({key: entry[key] + shift}), position)
    with pytest.raises(UserError, match=r"test-0000\.index\.json is damaged: its offsets differ"):
        Clips(shards, "test")


def test_clip_dataset_rejects_a_changed_offset_in_format_1(tmp_path):
    shutil.unpack_archive(ROOT / "tests/released/format-1-npvp.zip", tmp_path)
    edit_test_index(tmp_path / "shards", EDITS["offset"])
    with pytest.raises(UserError, match="its offsets differ"):
        ClipDataset(tmp_path / "shards", "test", 2)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_intact_index_of_format_2_is_accepted_without_scanning_the_tar(tmp_path, monkeypatch, layout):
    shards = write_shards(tmp_path, layout, version=2)
    monkeypatch.delattr("framecast.core.shards.rebuild_index")
    assert Clips(shards, "test").lengths.tolist() == [3, 3]


@pytest.mark.parametrize("version", [1, 2])
def test_a_released_index_is_accepted_without_scanning_the_tar(tmp_path, monkeypatch, version):
    shutil.unpack_archive(ROOT / f"tests/released/format-{version}-npvp.zip", tmp_path)
    monkeypatch.delattr("framecast.core.shards.rebuild_index")
    clips = Clips(resolve_location(str(tmp_path / "shards")), "test")
    assert clips.lengths.sum() == clips.manifest.splits["test"].frames > 0


def test_a_truncated_tar_of_format_2_is_named_in_the_error(tmp_path):
    tar = (shards := write_shards(tmp_path, version=2)) / "test-0000.tar"
    tar.write_bytes(tar.read_bytes()[:2000])
    with pytest.raises(UserError, match=r"test-0000\.tar is damaged or cut off"):
        Clips(shards, "test")


def test_a_correct_index_of_a_tar_with_another_layout_is_accepted(tmp_path):
    shards = write_shards(tmp_path, version=2)
    [shard] = read_manifest(shards).splits["test"].shards
    tar = shards / shard.path
    header = tarfile.TarInfo("README").tobuf()
    tar.write_bytes(header + tar.read_bytes())
    for position in (0, 1):
        edit_test_index(shards, lambda entry: entry.update(offset=entry["offset"] + len(header)), position)
    assert read_index(shards, shard) == rebuild_index(tar)


def test_clips_are_not_read_through_an_edited_index(tmp_path):
    edit_test_index(shards := write_shards(tmp_path), EDITS["offset"])
    with pytest.raises(UserError, match=r"test-0000\.index\.json is damaged: its checksum differs"):
        Clips(shards, "test")
