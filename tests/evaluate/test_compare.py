"""`framecast compare`, and the intervals, notes and report that present the scores."""

import csv
import io
import json
import shutil

import numpy as np
import pytest
from framecast.core.errors import UserError
from framecast.evaluate import compare_runs, evaluate_model
from framecast.evaluate.charts import drop_outlier_baseline
from framecast.evaluate.tables import build_notes
from helpers import build_tiny_network, generate_noise, run_framecast, save_model, write_segments
from scipy import stats

TASK, SPEEDS = "predict-2-2", (3, 5, 9)


def build_fade(speed, clips=1):
    return np.tile(100 + speed * np.arange(4, dtype=np.uint8)[:, None, None, None], (clips, 32, 32, 1))


def build_extrapolator(gain):
    """A model that continues the fade at `gain` times its speed."""

    def extrapolate(context, times, target_times):
        first, last = context / 255
        return np.stack([last + gain * (time - times[-1]) * (last - first) for time in target_times])

    return extrapolate


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs")
    shards = write_segments(directory / "shards", [build_fade(speed, 2) for speed in SPEEDS])
    for name, gain in {"good": 0.9, "bad": -1}.items():
        evaluate_model(
            build_extrapolator(gain), shards, TASK, out=directory / name, metrics=["psnr", "mse", "mae", "ssim"]
        )
    return directory


@pytest.mark.slow
def test_each_format_marks_the_best_and_lists_the_baselines_once(runs):
    run_list, results = [runs / "good", runs / "bad"], json.loads((runs / "good/results.json").read_text())
    psnr = results["tasks"][TASK]["model"]["psnr"]
    rows = {line.split("|")[2].strip(): line for line in run_framecast("compare", *run_list).splitlines()[2:7]}
    assert list(rows) == ["good", "bad", "nearest", "black", "flow"]
    assert f"**{psnr['mean']:.2f}** ±{psnr['ci95']:.2f}" in rows["good"] and "**" not in rows["bad"]
    assert rf"good & \textbf{{{psnr['mean']:.2f}}} $\pm$ {psnr['ci95']:.2f} &" in compare_runs(run_list, "latex")
    scores = list(csv.DictReader(io.StringIO(compare_runs(run_list, "csv"))))
    assert len(scores) == 20 and float(scores[0]["mean"]) == psnr["mean"]
    assert {score["method"] for score in scores if score["is_best"] == "1" and score["metric"] != "ssim"} == {"good"}


@pytest.mark.parametrize(
    ("options", "difference"),
    [
        ({"convention": "openstl"}, "convention is standard for good, and openstl for other"),
        ({"split": "val"}, "data.split is test"),
        ({"clips": 2}, f"clips of {TASK} is 6"),
        ({"seed": 1}, "seed is 0"),
        ({"tasks": "predict-2-1"}, "no task in common"),
        ({"data": [build_fade(1, 6)]}, "data.sha256"),
    ],
)
def test_different_protocols_require_anyway_and_add_a_note(runs, tmp_path, options, difference):
    data = write_segments(tmp_path / "shards", options["data"]) if "data" in options else runs / "shards"
    run_list = {
        "good": runs / "good",
        "other": evaluate_model(build_extrapolator(1), **{"tasks": TASK} | options | {"data": data}),
    }
    with pytest.raises(UserError, match=difference):
        compare_runs(run_list)
    for format in ("markdown", "csv", "latex"):
        assert difference in compare_runs(run_list, format, anyway=True)


def test_run_names_are_escaped(runs):
    named = {r"=a|b_c & \input{x} 5%": runs / "good"}
    assert r"=a\|b\_c \& \\input{x} 5%" in compare_runs(named)
    assert r"=a\textbar{}b\_c \& \textbackslash{}input\{x\} 5\%" in compare_runs(named, "latex")
    assert ",'=a|b_c" in compare_runs(named, "csv")


def test_run_names_are_unique_path_suffixes(runs, tmp_path):
    copies = [shutil.copytree(runs / "good", tmp_path / name / "run") for name in "ab"]
    assert "a/run" in compare_runs(copies) and "b/run" in compare_runs(copies)


def test_invalid_arguments_raise_user_errors(runs):
    for arguments, message in [
        ([[runs / "shards"]], "has no results.json"),
        ([[runs / "nothing"]], "does not exist"),
        ([[runs / "good"] * 2], "given twice"),
        ([[runs / "good"], "tex"], "Did you mean latex"),
    ]:
        with pytest.raises(UserError, match=message):
            compare_runs(*arguments)


def test_more_clips_of_the_same_videos_do_not_narrow_an_interval(tmp_path):
    def score_nearest(name, segments):
        results = evaluate_model(build_extrapolator(1), write_segments(tmp_path / name, segments), TASK, metrics="mae")
        return results["tasks"][TASK]["nearest"]["mae"]["ci95"], build_notes(results)

    errors = 1.5 * np.array(SPEEDS) / 255
    expected = pytest.approx(stats.t.ppf(0.975, 2) * stats.sem(errors), rel=1e-4)
    for clips in (1, 8):
        assert score_nearest(str(clips), [build_fade(speed, clips) for speed in SPEEDS]) == (expected, [])
    margin, [note] = score_nearest("one", [np.concatenate([*map(build_fade, SPEEDS)])])
    assert margin is None and "two or more videos" in note


def test_exact_frames_are_counted(tmp_path):
    results = evaluate_model(build_extrapolator(-1), write_segments(tmp_path, [build_fade(0), build_fade(5, 2)]), TASK)
    assert "80 dB: 2 of 6 for model, 2 of 6 for nearest" in build_notes(results)[0]
    assert "80 dB: 2 of 6 for extrapolate" in compare_runs([results])


def test_black_is_dropped_from_a_chart_only_if_it_is_an_outlier():
    lines = {"model": ([1, 2], [30, 28]), "nearest": ([1, 2], [27, 24])}
    assert drop_outlier_baseline(lines | {"black": ([1, 2], [6, 6])}) == lines
    assert "black" in drop_outlier_baseline(lines | {"black": ([1, 2], [22, 22])})


def test_best_of_n_is_shown_only_for_a_model_whose_samples_differ(tmp_path):
    shards = write_segments(tmp_path / "shards", [generate_noise(10, 32, 32, 1)])
    for stage in ("deterministic", "stochastic"):
        model, out = save_model(build_tiny_network(stage=stage), tmp_path / stage), tmp_path / f"{stage}-scores"
        evaluate_model(model, shards, "predict-5-5", samples=3, out=out)
        for text in ((out / "report.html").read_text(), compare_runs([out])):
            assert ("best of 3" in text) == (stage == "stochastic")


@pytest.mark.slow
def test_report_names_the_best_method_and_fits_a_narrow_screen(runs, page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto((runs / "bad/report.html").as_uri())
    assert page.title().startswith("extrapolate") and "video0, video1, video2" in page.locator("#about").inner_text()
    assert "wins, 6.02 dB ahead of the model" in page.locator(".verdict").inner_text()
    assert page.locator("#scores .model b").count() == 0 and page.locator("#scores b").count() >= 4
    assert "Given 2 frames, predict the next 2" in page.locator("#scores").inner_text()
    assert page.locator("#methods dt").all_inner_texts() == ["nearest", "black", "flow"]
    count_overflows = "cells => cells.filter(cell => cell.scrollWidth > cell.clientWidth).length"
    assert page.locator("#scores td").evaluate_all(count_overflows) == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
