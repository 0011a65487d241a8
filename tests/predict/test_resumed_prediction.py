"""A stopped `predict` continues from its checkpoint, and gives the output of an unbroken run."""

import json
import os
import random
import subprocess
import sys

import av
import numpy as np
import pytest
from framecast.core.events import Notice, Progress
from framecast.models.sampler import Sampler
from framecast.predict import predict_video, resumable_output
from helpers import (
    build_tiny_network,
    build_tiny_warp,
    generate_pan,
    read_images,
    read_video,
    save_images,
    save_model,
    wait_until,
    write_video,
)

PAN = generate_pan(14, 32, 32, 3)
TWO_SHOTS = np.concatenate([PAN[:5] // 4, 255 - PAN[5:] // 4])


@pytest.fixture(autouse=True)
def checkpoint_every_frame(disable_timed_checkpoints, monkeypatch):
    monkeypatch.setattr(resumable_output, "CHECKPOINT_INTERVAL_SECONDS", 0)


@pytest.fixture(scope="module")
def warp(tmp_path_factory):
    return save_model(build_tiny_warp(recipe="general"), tmp_path_factory.mktemp("resume") / "model")


def interrupt_prediction(video, out, frame_count, **options):
    def interrupt(event):
        if isinstance(event, Progress) and event.done == frame_count:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        predict_video(video, out, report=interrupt, **options)
    assert not out.exists()


def predict_with_notices(video, out, **options):
    events = []
    result = predict_video(video, out, report=events.append, **options)
    return result, [event.message for event in events if isinstance(event, Notice)]


def predict_broken_and_unbroken(video, suffix, stops, **options):
    """Returns the two results."""
    expected = predict_video(video, video.with_name(f"expected{suffix}"), **options)
    for frame_count in stops:
        interrupt_prediction(video, video.with_name(f"actual{suffix}"), frame_count, **options)
    actual, notices = predict_with_notices(video, video.with_name(f"actual{suffix}"), **options)
    assert len(notices) == 1 and notices[0].startswith("Resuming after") and actual[1:] == expected[1:]
    assert not list(video.parent.glob(".*"))
    return expected, actual


def read_bytes(path):
    return {file.name: file.read_bytes() for file in path.iterdir()} if path.is_dir() else path.read_bytes()


def add_sound(path):
    with av.open(path) as source, av.open(output_path := path.with_name("sound.mkv"), "w") as container:
        video, audio = container.add_stream_from_template(source.streams.video[0]), container.add_stream("flac", 8000)
        frame = av.AudioFrame.from_ndarray(np.int16(9000 * np.sin(np.arange(8000) / 3))[None], "s16", "mono")
        frame.sample_rate, frame.pts = 8000, 0
        container.mux([*audio.encode(frame), *audio.encode(None)])
        for packet in filter(lambda packet: packet.size, source.demux()):
            packet.stream = video
            container.mux(packet)
    return output_path


def read_sound(path):
    with av.open(path) as container:
        return np.concatenate([frame.to_ndarray() for frame in container.decode(audio=0)], 1)


@pytest.mark.parametrize("suffix", ["", ".gif", ".npy"])
def test_a_resumed_output_has_the_same_bytes(warp, tmp_path, suffix):
    video = write_video(tmp_path / "in.mp4", TWO_SHOTS, 10)
    expected, actual = predict_broken_and_unbroken(video, suffix, [3, 14, 15, 29], model=warp, rate=3)
    assert actual.repeated and read_bytes(actual.outputs[0]) == read_bytes(expected.outputs[0])


@pytest.mark.parametrize(
    ("suffix", "quality"), [(".mp4", "lossless"), (".mkv", "lossless"), (".webm", "lossless"), (".mp4", "high")]
)
def test_a_resumed_video_has_the_same_frames_times_and_sound(warp, tmp_path, suffix, quality):
    video = add_sound(write_video(tmp_path / "in.mp4", PAN, 14, [*range(7), *range(8, 15)]))
    results = predict_broken_and_unbroken(video, suffix, [31, 45], model=warp, slow=4, quality=quality)
    expected, actual = (read_video(result.outputs[0]) for result in results)
    assert actual[1:] == expected[1:]
    assert np.abs(actual[0].astype(int) - expected[0]).mean() <= (0 if quality == "lossless" else 3)
    assert np.array_equal(*(read_sound(result.outputs[0]) for result in results))


def test_resumed_samples_have_the_same_noise(tmp_path):
    model, video = (
        save_model(build_tiny_network(), tmp_path / "model"),
        save_images(tmp_path / "in", TWO_SHOTS[..., :1]),
    )
    expected, actual = predict_broken_and_unbroken(video, "", [20], model=model, rate=2, samples=2)
    first, second = map(read_images, actual.outputs)
    assert (first[21:] != second[21:]).any()
    assert [*map(read_bytes, actual.outputs)] == [*map(read_bytes, expected.outputs)]


@pytest.mark.parametrize("stop", [8, 9, 10, 12])
def test_an_array_of_clips_resumes_in_any_clip(warp, tmp_path, stop):
    np.save(tmp_path / "in.npy", PAN[:12, ..., 0].reshape(3, 4, 32, 32).astype(np.float32))
    expected, actual = predict_broken_and_unbroken(tmp_path / "in.npy", ".npy", [stop], model=warp, rate=2, axes="NTHW")
    assert read_bytes(actual.outputs[0]) == read_bytes(expected.outputs[0])


def test_finished_frames_are_not_predicted_again(warp, tmp_path, monkeypatch):
    video, calls, run = save_images(tmp_path / "in", PAN), [], Sampler.run
    interrupt_prediction(video, tmp_path / "out", 21, model=warp, rate=2)
    monkeypatch.setattr(Sampler, "run", lambda *arguments: calls.append(1) or run(*arguments))
    assert predict_video(video, tmp_path / "out", model=warp, rate=2).new_frames == 13 and len(calls) == 3


@pytest.mark.parametrize("change", ["input", "model", "options", "damaged"])
def test_a_change_starts_again_and_is_reported(warp, tmp_path, change):
    video, out, options = save_images(tmp_path / "in", PAN[:6]), tmp_path / "out", {"model": warp, "rate": 2}
    interrupt_prediction(video, out, 8, **options)
    if change == "input":
        (video / "0.png").write_bytes((video / "3.png").read_bytes())
    elif change == "damaged":
        for path in sorted(tmp_path.glob(".out.resume/*/*.png"))[:4]:
            path.unlink()
    else:
        options |= (
            {"rate": 1.5} if change == "options" else {"model": save_model(build_tiny_warp(), tmp_path / "other")}
        )
    [notice] = predict_with_notices(video, out, **options)[1]
    assert notice.startswith("Starting again") and change in notice
    assert read_bytes(out) == read_bytes(predict_video(video, tmp_path / "expected", **options).outputs[0])


@pytest.mark.slow
def test_a_run_that_is_killed_at_three_random_moments_gives_the_same_frames(warp, tmp_path):
    video = write_video(tmp_path / "in.mp4", generate_pan(150, 32, 32, 3), 25)
    options, out = {"model": str(warp), "rate": 2, "quality": "lossless"}, tmp_path / "out.mp4"
    program = (
        "from framecast.predict import predict_video, resumable_output\n"
        "resumable_output.CHECKPOINT_INTERVAL_SECONDS = 0.05\n"
        f"predict_video({str(video)!r}, {str(out)!r}, **{options!r})"
    )
    checkpoint = tmp_path / ".out.mp4.resume/checkpoint.json"
    for offset, frame_count in enumerate(sorted(random.Random(0).sample(range(10, 150), 3))):
        # It inherits OMP_NUM_THREADS, since rounding depends on the thread count.
        with subprocess.Popen([sys.executable, "-c", program]) as process:
            minimum = frame_count + 20 * offset
            wait_until(lambda: checkpoint.exists() and json.loads(checkpoint.read_bytes())["writers"][0][0] > minimum)  # noqa: B023
            process.kill()
    assert "Resuming" in predict_with_notices(video, out, **options)[1][0]
    expected = read_video(predict_video(video, tmp_path / "expected.mp4", **options).outputs[0])
    assert np.array_equal(read_video(out)[0], expected[0]) and read_video(out)[1:] == expected[1:]
    assert sorted(os.listdir(tmp_path)) == ["expected.mp4", "in.mp4", "out.mp4"]
