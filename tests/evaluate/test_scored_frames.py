"""`framecast score` without `--frames` never counts a given frame as a prediction."""

import json

import numpy as np
import pytest
from footage import write_image, write_video
from framecast.core.errors import UserError
from framecast.core.storage import resolve_location
from framecast.evaluate import compare_runs
from framecast.evaluate.files import score_videos
from framecast.evaluate.given_frames import find_inexact_copies
from framecast.evaluate.settings import MetricSettings
from helpers import generate_pan, read_video
from skimage.metrics import peak_signal_noise_ratio

TRUE = generate_pan(9, 32, 48, 1).repeat(3, -1)
DOUBLED = TRUE[np.arange(9) // 2 * 2]  # the even frames are given, and each odd frame repeats the one before


def score_psnr(predicted_path, frames=None, true=TRUE):
    np.save(true_path := predicted_path.with_name("true.npy"), true)
    out = resolve_location(str(predicted_path.with_name("out")))
    results = score_videos(str(predicted_path), str(true_path), out, MetricSettings(metrics=["psnr"]), frames, None)
    return results["tasks"]["score"]["model"]["psnr"]["per_frame"]


def test_a_lossy_video_needs_frames_and_then_gives_their_score(tmp_path):
    path = write_video(tmp_path / "predicted.mp4", list(DOUBLED), options={"crf": "12"})
    with pytest.raises(UserError, match=r"given frames of .*predicted\.mp4.*--frames 1,3"):
        score_psnr(path)
    assert not (tmp_path / "out").exists()
    expected = [*map(peak_signal_noise_ratio, TRUE[1::2], read_video(path)[0][1::2], strict=True)]
    assert score_psnr(path, "1,3,5,7") == pytest.approx(expected, abs=0.1)


def test_frames_all_scores_every_frame(tmp_path):
    assert len(score_psnr(write_video(tmp_path / "predicted.mp4", list(DOUBLED)), "all")) == 9


def test_a_black_frame_that_survives_a_lossy_codec_does_not_identify_the_given_frames(tmp_path):
    black = np.zeros_like(TRUE[:1])
    path = write_video(tmp_path / "predicted.mp4", [*black, *DOUBLED])
    assert not read_video(path)[0][0].any()
    with pytest.raises(UserError, match="may be lossy"):
        score_psnr(path, true=np.concatenate([black, TRUE]))


def test_jpeg_images_need_frames(tmp_path):
    for index, frame in enumerate(DOUBLED):
        write_image(tmp_path / f"predicted/{index}.jpg", frame)
    with pytest.raises(UserError, match="may be lossy"):
        score_psnr(tmp_path / "predicted")


def test_a_lossy_video_that_was_decoded_to_an_array_needs_frames(tmp_path):
    decoded = read_video(write_video(tmp_path / "predicted.mp4", list(DOUBLED), options={"crf": "12"}))[0]
    np.save(tmp_path / "predicted.npy", decoded)
    with pytest.raises(UserError, match="Frames 0, 2, 4, 6, 8 are much closer"):
        score_psnr(tmp_path / "predicted.npy")


def test_a_lossless_video_is_scored_on_its_predicted_frames(tmp_path):
    def use_rgb(stream):
        stream.codec_context.pix_fmt = "bgr0"

    path = write_video(tmp_path / "predicted.mkv", list(DOUBLED), "ffv1", prepare=use_rgb)
    assert score_psnr(path) == pytest.approx(
        [*map(peak_signal_noise_ratio, TRUE[1::2], DOUBLED[1::2], strict=True)], abs=1e-3
    )


def test_scores_of_different_frames_are_not_compared(tmp_path):
    for name, frames in (("a", None), ("b", "all")):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "predicted.npy", DOUBLED)
        score_psnr(tmp_path / name / "predicted.npy", frames)
    runs = {name: json.loads((tmp_path / name / "out/results.json").read_bytes()) for name in "ab"}
    runs["b"]["protocol"]["data"]["true"] = runs["a"]["protocol"]["data"]["true"]
    with pytest.raises(UserError, match=r"data\.copies is"):
        compare_runs(runs)


@pytest.mark.parametrize(
    ("psnr", "expected"),
    [
        ([42, 41, 43, 29, 27, 26], [0, 1, 2]),  # a context, then a forecast
        ([45, 38, 42, 34, 38, 31, 35, 28], [0, 2, 4, 6]),  # a doubled rate, on content that grows harder
        ([52, 40, 33, 28, 25, 22], []),  # a forecast alone
        ([38, 34, 33, 34, 38], []),  # a gap alone
        ([25, 12, 25, 12, 25, 12, 25], []),
        ([40, 20], []),
    ],
)
def test_inexact_copies_are_distinguished_from_predictions(psnr, expected):
    assert np.flatnonzero(find_inexact_copies(np.array(psnr, float))).tolist() == expected
