"""`predict --each`."""

import pytest
from framecast.core.errors import UserError
from framecast.models.saved_model import SavedModel
from framecast.pipeline.cli.definitions import app
from framecast.predict import predict_each, predict_video
from framecast.predict.directory import choose_output_paths
from helpers import build_tiny_warp, generate_pan, read_video, save_model, write_video
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

FRAMES = generate_pan(3, 32, 32, 3)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_model(build_tiny_warp(recipe="general"), tmp_path_factory.mktemp("each") / "model")


@pytest.fixture
def videos(directory):
    (directory / "sub dir").mkdir()
    write_video(directory / "a.mp4", FRAMES, 25)
    write_video(directory / "sub dir/c [1].avi", FRAMES[::-1], 25)
    (directory / "b.mp4").write_text("not a video")
    (directory / "notes.txt").write_text("ignored")
    return directory


def test_one_model_predicts_every_video_despite_a_bad_file(model, videos, tmp_path, monkeypatch):
    loaded_paths, load = [], SavedModel.load
    monkeypatch.setattr(
        SavedModel, "load", lambda saved, *rest: loaded_paths.append(saved.directory) or load(saved, *rest)
    )
    first, bad, last = predict_each(videos, tmp_path / "out", model=model, rate=2)
    assert list(map(str, loaded_paths)) == [str(model)] and "cannot be opened as a video" in bad.error
    assert [outcome.result.outputs[0].path for outcome in (first, last)] == [
        str(tmp_path / "out" / name) for name in ("a.mp4", "sub dir/c [1].mp4")
    ]
    single = predict_video(videos / last.name, tmp_path / "single.mp4", model=model, rate=2)
    assert (read_video(single.outputs[0])[0] == read_video(last.result.outputs[0])[0]).all()


def test_a_rerun_skips_finished_videos_and_does_not_read_a_nested_output(model, videos):
    next(predict_each(videos, videos / "out", model=model, rate=2))
    outcomes = predict_each(videos, videos / "out", model=model, rate=2)
    assert [(outcome.name, bool(outcome.result), bool(outcome.error)) for outcome in outcomes] == [
        ("a.mp4", False, False),
        ("b.mp4", False, True),
        ("sub dir/c [1].avi", True, False),
    ]


def test_the_exit_status_reports_a_failed_video(model, videos, tmp_path):
    arguments = ["predict", str(model), str(videos), "--each", "--rate", "2", "--out", str(tmp_path / "out")]
    failed = CliRunner().invoke(app, arguments)
    assert failed.exit_code == 1 and "1 of 3 videos failed: b.mp4" in failed.output
    (videos / "b.mp4").unlink()
    assert CliRunner().invoke(app, arguments).exit_code == 0


@pytest.mark.parametrize(
    ("source", "out", "message"),
    [("a.mp4", "out", "is not a directory"), (".", "a.mp4", "is a file"), (".", "sub dir/..", "other than the input")],
)
def test_invalid_locations_are_rejected(videos, source, out, message):
    with pytest.raises(UserError, match=message):
        next(predict_each(videos / source, videos / out, rate=2))


@given(st.sets(st.tuples(st.sampled_from(["a", "b", "a.avi"]), st.sampled_from([".mp4", ".mkv", ".avi", ".ts"]))))
def test_output_paths_are_distinct_and_writable_names_are_kept(names):
    paths = sorted(map("".join, names))
    outputs = choose_output_paths(paths)
    assert len(set(outputs)) == len(paths) and all(output.endswith((".mp4", ".mkv")) for output in outputs)
    assert all(output == path for path, output in zip(paths, outputs, strict=True) if path.endswith((".mp4", ".mkv")))
