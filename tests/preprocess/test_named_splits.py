"""A split that the names of directories or arrays state is kept."""

import numpy as np
import pytest
from footage import generate_shot
from framecast.preprocess.splitting import find_named_splits
from helpers import generate_noise
from hypothesis import given
from hypothesis import strategies as st


@pytest.mark.parametrize(
    "expected",
    [
        {"a.npz/X_train/0": "train", "a.npz/X_test/0": "test", "a.npz/X_val/0": "val"},
        {"trainX.npy": "train", "xtest.npy": "test", "ValidationSet.npy": "val", "TEST2.npy": "test"},
        {"test_data/training/a.mp4": "train", "test_data/testing/a.mp4": "test"},
        {"train/test_01": "train", "valid/a.mp4": "val", "latest/a.mp4": None, "train_test_split/a.mp4": None},
        {"digits.npy/0": None, "mnist_test_seq.npy/0": "test"},
        {"train_1.mp4": "train", "test_1.mp4": "test"},
        {"crash_test.mp4": None, "beach.mp4": None},
        {"test_01": None, "test_02": None},
        {"mnist_test_seq.npy/0": None, "mnist_test_seq.npy/1": None},
    ],
)
def test_names_state_splits(expected):
    splits = find_named_splits(expected, [name for name in expected if name.endswith(".mp4")])
    assert {name: splits.get(name) for name in expected} == expected


@given(st.text(min_size=1), st.text(min_size=1))
def test_the_outermost_directory_determines_the_split(first, second):
    expected = {f"train/{first}": "train", f"test/{second}": "test"}
    assert find_named_splits(expected) == expected


@pytest.mark.slow
@pytest.mark.usefixtures("cluster")
def test_named_arrays_keep_their_splits_and_val_comes_from_train(directory, store):
    np.savez(directory / "a.npz", X_train=generate_noise(10, 5, 8, 8, 1), X_test=generate_noise(12, 5, 8, 8, 1, seed=1))
    stored = store()
    arrays = {split: [name.split("/")[1] for name in stored.sources(split)] for split in ("train", "val", "test")}
    assert arrays == {"train": ["X_train"] * 9, "val": ["X_train"], "test": ["X_test"] * 12}
    assert len(store("reassigned", split_by="source").sources("test")) == 2


@pytest.mark.slow
@pytest.mark.usefixtures("cluster")
def test_an_unnamed_copy_of_a_test_source_is_not_trained_on(directory, store):
    for name, seed in {"train/a": 0, "val/b": 1, "test/c": 2, "other/copy": 2, "other/d": 3}.items():
        (directory / name).parent.mkdir(exist_ok=True)
        np.save(directory / f"{name}.npy", generate_shot(seed))
    stored = store()
    assert stored.sources("train") == ["other/d.npy", "train/a.npy"]
    assert stored.sources("test") == ["other/copy.npy", "test/c.npy"]
