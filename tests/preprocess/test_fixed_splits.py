"""`data.train`, `data.val` and `data.test`, pairs of X and Y arrays, and Moving MNIST's test file."""

import numpy as np
import pytest
from footage import run_preprocess
from framecast.core.clips import Clips, Position
from framecast.core.errors import UserError
from framecast.core.storage import resolve_location
from framecast.evaluate import evaluate_model
from framecast.preprocess.fixed_splits import assign_fixed_splits, matches_pattern
from framecast.preprocess.sources import parse_source
from framecast.preprocess.sources.mmnist import compute_trajectory
from helpers import generate_noise, save_images
from hypothesis import given
from hypothesis import strategies as st


def read_clips(directory, split):
    clips = Clips(resolve_location(str(directory)), split)
    return np.stack([clips.read(Position(index, 0), length).frames_THWC for index, length in enumerate(clips.lengths)])


@given(st.lists(st.text("ab_.", min_size=2, max_size=4).map("c{}".format), min_size=1, max_size=4), st.data())
def test_a_pattern_matches_any_run_of_whole_components(parts, data):
    start = data.draw(st.integers(0, len(parts) - 1))
    pattern = "/".join(parts[start : data.draw(st.integers(start + 1, len(parts)))])
    assert matches_pattern("/".join(parts), pattern) and not matches_pattern("/".join(parts), pattern[1:])


@pytest.mark.parametrize(
    ("patterns", "message"),
    [({"test": ["*.avi"]}, "matches no source"), ({"val": ["a*"], "test": ["*1*"]}, "a1.mp4 matches both")],
)
def test_invalid_patterns_are_rejected(patterns, message):
    with pytest.raises(UserError, match=message):
        assign_fixed_splits(["a1.mp4", "b1.mp4"], patterns)


@pytest.mark.slow
@pytest.mark.usefixtures("cluster")
def test_patterns_decide_the_splits(directory, store, tmp_path):
    for seed, name in enumerate(["a1", "a2", "b1", "c1", "test"]):
        save_images(directory / name, generate_noise(3, 16, 16, 3, seed=seed))
        np.save(directory / name / "actions.npy", np.full((3, 2), seed))
    stored = store(train="a*", val="test", test="b1")
    assert [stored.sources(split) for split in ("train", "val", "test")] == [["a1", "a2"], ["test"], ["b1"]]
    assert [*stored.skipped] == ["c1"] and stored.manifest.action_size == 2
    assert len(store("only-test", test="*").sources("test")) == 5
    results = evaluate_model(lambda context, *_: context[-1:], tmp_path / "only-test", "predict-2-1")
    assert results["protocol"]["clips"] == {"predict-2-1": 5}


@pytest.mark.slow
@pytest.mark.usefixtures("cluster")
def test_pairs_of_overlapping_windows_are_joined_and_do_not_leak(directory, tmp_path):
    series_TCHW = np.random.default_rng(0).uniform(-1, 1, (52, 2, 32, 32))
    windows = np.stack([series_TCHW[start : start + 8] for start in range(45)])
    splits = {"train": windows[:30], "test": windows[40:]}
    arrays = {
        f"{letter}_{split}": part
        for split in splits
        for letter, part in zip("XY", np.split(splits[split], 2, 1), strict=True)
    }
    np.savez(directory / "dataset.npz", **arrays)
    run_preprocess("videos", directory / "dataset.npz", tmp_path / "out", size="native")
    for split, expected in {"train": windows[:20], "val": windows[27:30], "test": windows[40:]}.items():
        assert np.allclose(read_clips(tmp_path / "out", split), expected.transpose(0, 1, 3, 4, 2))


@given(st.floats(0, 1), st.floats(0, 1), st.floats(0, 7))
def test_a_moving_mnist_digit_keeps_its_speed_between_walls(top, left, angle):
    positions_T2 = compute_trajectory(np.array([top, left]), angle, 30)
    is_free_T = ((positions_T2[1:] > 0) & (positions_T2[1:] < 1)).all(1)
    assert positions_T2.min() >= 0 and positions_T2.max() <= 1
    assert np.allclose(np.linalg.norm(np.diff(positions_T2, axis=0), axis=1)[is_free_T], 0.1)


@pytest.mark.slow
@pytest.mark.usefixtures("cluster")
def test_moving_mnists_test_file_is_the_test_split(directory, tmp_path):
    digits = generate_noise(20, 28, 28)
    (directory / "train-images-idx3-ubyte").write_bytes(
        np.array([2051, 20, 28, 28], ">u4").tobytes() + digits.tobytes()
    )
    np.save(directory / "mnist_test_seq.npy", sequences := generate_noise(20, 3, 64, 64))
    run_preprocess("mmnist", directory, tmp_path / "out", train_sequences=2, val_sequences=1)
    assert np.array_equal(read_clips(tmp_path / "out", "test")[..., 0], sequences.swapaxes(0, 1))
    assert read_clips(tmp_path / "out", "train").shape == (2, 20, 64, 64, 1)
    np.save(directory / "mnist_test_seq.npy", sequences.swapaxes(0, 1))
    with pytest.raises(UserError, match=r"must be uint8 \[20,N,64,64\], got uint8 \[3, 20"):
        parse_source({"source": "mmnist", "input": str(directory)}).find()
