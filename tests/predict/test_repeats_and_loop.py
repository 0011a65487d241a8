"""Input frames stay exact, and --loop interpolates across the seam."""

import cv2
import numpy as np
import pytest
from framecast.core.errors import UserError
from framecast.pipeline.cli import app
from framecast.predict import predict_video
from helpers import generate_pan

BLINKING = np.stack([np.full((32, 32), 40 + 200 * (index // 3 % 2), np.uint8) for index in range(12)])


def predict_array(directory, frames, **options):
    np.save(directory / "in.npy", frames)
    result = predict_video(directory / "in.npy", directory / "out.npy", precision="float32", **options)
    return np.load(directory / "out.npy"), result.notes


def draw_spots(positions):
    spots = (cv2.circle(np.zeros((48, 48), np.uint8), (round(x), round(y)), 7, 255, -1) for x, y in positions)
    return np.stack([cv2.GaussianBlur(spot, (0, 0), 2) for spot in spots])


def test_repeated_frames_are_exact_by_default_and_the_option_is_suggested(tmp_path):
    output, notes = predict_array(tmp_path, BLINKING, rate=2)
    assert np.array_equal(output[::2], BLINKING)
    assert len(notes) == 1 and "--replace-repeats" in notes[0]


def test_keep_repeats_suppresses_the_suggestion(tmp_path):
    output, notes = predict_array(tmp_path, BLINKING, rate=2, keep_repeats=True)
    assert np.array_equal(output[::2], BLINKING) and notes == []


def test_one_repeat_in_ordinary_footage_is_kept_without_a_note(tmp_path):
    frames = generate_pan(8, 32, 32, 3)[[0, 1, 2, 2, 4, 5, 6, 7]]
    output, notes = predict_array(tmp_path, frames, rate=2)
    assert np.array_equal(output[::2], frames) and notes == []


@pytest.mark.parametrize("options", [{"replace_repeats": True}, {"keep_repeats": False}])
def test_replaced_repeats_give_even_motion(tmp_path, options):
    output, notes = predict_array(
        tmp_path, draw_spots((x, 24) for x in (14, 18, 22, 26)).repeat(2, 0), rate=2, **options
    )
    column_sums = output[:13].sum(1)
    assert column_sums @ np.arange(48) / column_sums.sum(1) == pytest.approx(14 + np.arange(13), abs=0.5)
    assert notes == ["4 of 8 given frames were repeats, and were replaced by predictions."]


@pytest.mark.parametrize(
    ("flags", "is_exact"), [([], True), (["--keep-repeats"], True), (["--replace-repeats"], False)]
)
def test_the_command_replaces_repeats_only_on_request(tmp_path, flags, is_exact):
    np.save(input_path := tmp_path / "in.npy", BLINKING[:6])
    arguments = ["predict", str(input_path), "--out", str(tmp_path / "out.npy"), "--rate", "2", "--loop", *flags]
    app(arguments, standalone_mode=False)
    assert np.array_equal(np.load(tmp_path / "out.npy")[::2], BLINKING[:6]) == is_exact


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rate": 2, "replace_repeats": True, "keep_repeats": True}, "conflicts"),
        ({"future": 2, "replace_repeats": True}, "--replace-repeats requires --rate"),
        ({"future": 2, "loop": True}, "--loop requires --rate"),
        ({"rate": 2, "replace_repeats": True}, "holds measured values"),
    ],
)
def test_options_that_would_have_no_effect_are_rejected(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        predict_array(tmp_path, BLINKING.astype(np.float32), **options)


def test_loop_interpolates_from_the_last_frame_to_the_first(tmp_path):
    frames = draw_spots((x, 24) for x in (20, 24, 28, 32, 28, 24))
    output, _ = predict_array(tmp_path, frames, rate=2, loop=True)
    column_sums = output[-1].sum(0)
    assert len(output) == 12 and np.array_equal(output[::2], frames)
    assert column_sums @ np.arange(48) / column_sums.sum() == pytest.approx(22, abs=0.8)
