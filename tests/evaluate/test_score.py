"""`framecast score`."""

import json
import shutil

import numpy as np
import pytest
from framecast.core.errors import UserError
from framecast.core.storage import resolve_location
from framecast.evaluate import files as score
from framecast.evaluate.settings import MetricSettings
from helpers import generate_pan, run_framecast, save_images
from skimage.metrics import peak_signal_noise_ratio

CLIP = generate_pan(10, 32, 48, 3)


def run_score(directory, out="out", frames=None, **settings):
    paths = (str(directory / "predicted"), str(directory / "true"), resolve_location(str(directory / out)))
    score.score_videos(*paths, MetricSettings(**settings), frames, None)
    return json.loads((directory / out / "results.json").read_text())["tasks"]["score"]["model"]


@pytest.mark.slow
def test_the_command_scores_only_the_listed_frames(tmp_path):
    predicted = CLIP.copy()
    predicted[3:6] = CLIP[2]
    directories = save_images(tmp_path / "predicted", predicted), save_images(tmp_path / "true", CLIP, first=1)
    options = ["--frames", "3-5", "--metric", "psnr", "lms", "fvd"]
    printed = run_framecast("score", *directories, "--out", tmp_path / "out", *options)
    scores = json.loads((tmp_path / "out/results.json").read_text())["tasks"]["score"]["model"]
    expected = [peak_signal_noise_ratio(frame, CLIP[2]) for frame in CLIP[3:6]]
    assert scores["psnr"]["per_frame"] == pytest.approx(expected, abs=1e-4) and scores["lms"]["mean"] > 0
    assert printed.startswith("There will be no FVD") and list(scores["fvd"]) == ["unavailable"]


def test_clips_match_by_name_with_samples_in_directories_and_any_chunk_size(tmp_path, monkeypatch):
    for name, clip in {"a": CLIP, "b": CLIP[3:]}.items():
        save_images(tmp_path / "true" / name, clip)
        save_images(tmp_path / "predicted" / name / "exact", clip)
        np.save(tmp_path / "predicted" / name / "dark.npy", clip // 2)
    unchunked = run_score(tmp_path, frames="1,3-5", metrics=["psnr", "lms"])
    assert (
        unchunked["psnr"]["best"] == pytest.approx(80)
        and unchunked["psnr"]["mean"] < 50
        and unchunked["psnr"]["ci95"] > 0
    )
    monkeypatch.setattr(score, "_CHUNK_VALUES", 1)
    chunked = run_score(tmp_path, "chunked", frames="1,3-5", metrics=["psnr", "lms"])
    for metric in ("psnr", "lms", "diversity"):
        assert chunked[metric]["mean"] == pytest.approx(unchunked[metric]["mean"], rel=1e-5)
    assert len(run_score(tmp_path, "all")["psnr"]["per_frame"]) == 10
    with pytest.raises(UserError, match="holds work done with other settings"):
        run_score(tmp_path, "all", convention="npvp")
    shutil.rmtree(tmp_path / "predicted/b")
    with pytest.raises(UserError, match=r"b in .* has no prediction"):
        run_score(tmp_path, "new")


@pytest.mark.parametrize(
    ("predicted", "message"),
    [(CLIP[:9], "has 9 frames of 48x32 RGB, but .* has 10"), (CLIP[:, :16], "48x16"), (CLIP, "image 4 is missing")],
)
def test_mismatched_frames_are_rejected(tmp_path, predicted, message):
    save_images(tmp_path / "predicted", predicted), save_images(tmp_path / "true", CLIP)
    if "missing" in message:
        (tmp_path / "predicted/4.png").unlink()
    with pytest.raises(UserError, match=message):
        run_score(tmp_path)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_report_is_self_contained_and_escapes_names(tmp_path, page):
    name = """<img src=x onerror="document.title='x'"><b>{{ 7*7 }} &amp; é"""
    for directory, clip in {"true": CLIP, "predicted": CLIP // 2}.items():
        save_images(tmp_path / directory / name, clip)
    scores = run_score(tmp_path)
    (tmp_path / "out/report.html").rename(report_path := tmp_path / "report.html")
    shutil.rmtree(tmp_path / "out")
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(report_path.as_uri())
    assert page.title() == "framecast results" and page.locator(".samples li").all_inner_texts() == [name]
    assert f"{scores['psnr']['mean']:.2f}" in page.locator("#scores").inner_text()
    images = page.evaluate("[...document.images].map(image => [image.className, image.naturalWidth > 100])")
    assert images == [["curves", True], ["curves", True], ["animation", True]]
    assert [url for url in requested if not url.startswith("data:")] == [report_path.as_uri()]
