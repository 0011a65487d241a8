"""The Stochastic Moving MNIST source."""

import gzip
import struct
from itertools import combinations, islice

import numpy as np
import pytest
from framecast.core.clips import Clips, Position
from framecast.core.errors import UserError
from framecast.core.shards import SPLITS, read_manifest
from framecast.preprocess.sources import parse_source
from framecast.preprocess.sources.smmnist import generate_trajectory, split_digits
from helpers import build_shards
from hypothesis import given
from hypothesis import strategies as st


def build_source(**settings):
    counts = {f"{split}_sequences": 3 for split in SPLITS}
    return parse_source({"source": "smmnist", **counts, **settings})


def encode_idx(values):
    return struct.pack(">4I", 2051, len(values), 28, 28) + np.repeat(np.uint8(values), 28 * 28).tobytes()


def test_the_packaged_digits_are_in_one_split_each():
    digits = [{digit.tobytes() for digit in split_digits(None, split)} for split in SPLITS]
    assert list(map(len, digits)) == [4000, 500, 500]
    assert not any(first & second for first, second in combinations(digits, 2))


@given(st.integers(0, 10**6))
def test_a_digit_stays_on_the_canvas_and_turns_only_at_a_wall(seed):
    path = np.array(list(islice(generate_trajectory(np.random.default_rng(seed)), 100)))
    displacements, at_wall = np.diff(path, axis=0), np.isin(path, [0, 31]).any(1)
    assert path.min() >= 0 and path.max() <= 31 and np.abs(displacements).max() <= 4
    turned = np.diff(displacements, axis=0).any(1)
    assert not (turned & ~at_wall[1:-1] & ~at_wall[2:]).any()


@pytest.mark.slow
@pytest.mark.usefixtures("cluster")
def test_each_idx_file_supplies_its_splits(tmp_path):
    raw = tmp_path / "in/MNIST/raw"
    raw.mkdir(parents=True)
    (raw / "train-images-idx3-ubyte").write_bytes(encode_idx([10] * 9 + [30]))
    (raw / "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(encode_idx([70] * 10)))
    shards = build_shards(build_source(input=str(tmp_path / "in")), tmp_path / "out")
    for split, value in zip(SPLITS, (10, 30, 70), strict=True):
        frames = Clips(shards, split).read(Position(2, 0), 30).frames_THWC
        assert frames.shape == (30, 64, 64, 1) and set(np.unique(frames)) == {0, value, 2 * value}
        assert (frames.sum((1, 2, 3)) == 2 * 32 * 32 * value).all()


@pytest.mark.slow
@pytest.mark.usefixtures("cluster")
def test_the_real_test_digits_alone_give_only_a_test_split(sample_data, tmp_path):
    shards = build_shards(build_source(input=str(sample_data / "mnist")), tmp_path / "out")
    manifest = read_manifest(shards)
    assert [split.frames for split in manifest.splits.values()] == [0, 0, 90] and "train-images" in manifest.notes[0]
    with pytest.raises(UserError, match="split is empty"):
        Clips(shards, "train").require_length(10, "Training")


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"<html>Sign in to download this file</html>",
        encode_idx([1] * 20)[:-1],
        gzip.compress(encode_idx([1] * 20))[:-9],
    ],
    ids=range(4),
)
def test_an_invalid_idx_file_is_reported(tmp_path, content):
    (tmp_path / "t10k-images-idx3-ubyte").write_bytes(content)
    with pytest.raises(UserError, match="t10k-images-idx3-ubyte is cut off"):
        build_source(input=str(tmp_path)).find()
