"""`predict_video` with tiny models: predicted frames, timing, rejected requests and failures."""

import dataclasses
import json
from fractions import Fraction

import numpy as np
import pytest
from framecast.core.errors import UserError
from framecast.models import load
from framecast.models.sampler import Sampler
from framecast.predict.video import predict_video
from helpers import (
    TINY_WARP,
    build_perturbed_network,
    build_tiny_network,
    generate_noise,
    generate_pan,
    read_images,
    read_video,
    run_framecast,
    run_predict,
    save_images,
    save_model,
    write_video,
)
from PIL import Image

FRAMES = generate_noise(12, 32, 32, 1)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    network = build_tiny_network()
    network.clip = dataclasses.replace(
        network.clip, gap_context=2, supported_tasks=("fractions", "future", "gaps", "past")
    )
    return save_model(network, tmp_path_factory.mktemp("predict") / "model")


@pytest.mark.parametrize(
    ("options", "kept_indices", "context", "times"),
    [
        ({"future": 13}, range(12), range(7, 12), range(12, 25)),
        ({"past": 13}, range(13, 25), range(5), range(-13, 0)),
        ({"fill": "5-7"}, [0, 1, 2, 3, *range(7, 12)], [2, 3, 7, 8], range(4, 7)),
        ({"fill": "11,12"}, range(10), range(5, 10), [10, 11]),
    ],
)
def test_input_frames_are_copied_and_the_rest_equal_model_predict(
    model, tmp_path, options, kept_indices, context, times
):
    video = save_images(tmp_path / "in", FRAMES, first=1)
    out = read_images(run_predict(model, video, tmp_path / "out", temperature=0, **options))
    assert np.array_equal(out[kept_indices], FRAMES[kept_indices] if "fill" in options else FRAMES)
    expected = load(model).predict(FRAMES[context], context, times, temperature=0)[0]
    assert np.array_equal(np.delete(out, kept_indices, 0), np.rint(expected * 255))


@pytest.mark.parametrize("length", [6, 30])
@pytest.mark.parametrize("frame_step", [1, 2])
@pytest.mark.parametrize("recipe", ["smoke", "demo-warp"])
def test_the_command_and_python_give_the_same_samples(recipe, frame_step, length, tmp_path):
    network = build_perturbed_network(recipe, *[TINY_WARP] * (recipe == "demo-warp"))
    frames, numbers = generate_pan(length, 32, 32, 1), np.arange(length)
    network.clip = dataclasses.replace(network.clip, frame_step=frame_step)
    model, video = save_model(network, tmp_path / "model"), save_images(tmp_path / "in", frames)
    holes = [1, 3] if length == 6 else [1, 3, *range(12, 25)]
    requests = [
        ({"rate": 2}, numbers, np.arange(2 * length).clip(max=2 * length - 2) / 2),
        ({"future": 7}, numbers, range(length + 7)),
        ({"past": 3}, numbers, range(-3, length)),
        ({"fill": ",".join(map(str, holes))}, np.delete(numbers, holes), numbers),
    ]
    for name, (options, context_times, times) in enumerate(requests):
        output = read_images(run_predict(model, video, tmp_path / str(name), seed=5, cuts=False, **options))
        assert np.array_equal(
            output, np.rint(255 * load(model).predict(frames[context_times], context_times, times, seed=5)[0])
        )


def test_an_sdvi_model_uses_frame_numbers_for_a_variable_rate_video(tmp_path):
    ticks = [*range(12), *range(13, 26)]
    video = write_video(tmp_path / "in.mp4", generate_pan(25, 32, 32, 3), 10, ticks)
    model = save_model(build_perturbed_network("demo-sdvi"), tmp_path / "model")
    times = read_video(run_predict(model, video, tmp_path / "out.mp4", fill="9-15"))[1]
    assert times == pytest.approx(np.divide(ticks, 10), abs=1e-4)


def test_holes_are_filled_like_listed_frames(model, tmp_path):
    video = save_images(tmp_path / "in", FRAMES)
    listed = read_images(run_predict(model, video, tmp_path / "listed", fill="3-4,9,11"))
    for number in (3, 4, 9):
        (video / f"{number}.png").unlink()
    (video / "11.png").write_bytes(b"damaged")
    assert np.array_equal(read_images(run_predict(model, video, tmp_path / "holes", fill="holes")), listed)


def test_samples_differ_only_where_they_are_predicted(model, tmp_path):
    video = save_images(tmp_path / "in", FRAMES)
    out = run_predict(model, video, tmp_path / "out", rate=3, samples=2)
    first_sample, second_sample = (read_images(out / f"sample-{n}") for n in (1, 2))
    assert (
        len(first_sample) == 36
        and np.array_equal(first_sample[::3], FRAMES)
        and np.array_equal(second_sample[::3], FRAMES)
    )
    assert not np.array_equal(first_sample, second_sample)
    assert np.array_equal(read_images(run_predict(model, video, tmp_path / "again", rate=3)), first_sample)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])  # Matroska rounds times to milliseconds
@pytest.mark.slow
def test_the_command_reports_the_resizing_and_keeps_the_rate(model, tmp_path, suffix):
    video = write_video(tmp_path / f"my clip [b]{suffix}", generate_pan(12, 48, 64, 3), Fraction(30000, 1001))
    console_output = run_framecast(
        "predict", model, video, "--out", tmp_path / "out.mp4", "--rate", 2, "--samples", 2, "--quality", "lossless"
    )
    assert "cropped from 64x48 to its centre 48x48, then resized to 32x32." in console_output
    frames, times, rate = read_video(tmp_path / "out-2.mp4")
    assert rate == Fraction(60000, 1001) and times == pytest.approx(np.arange(24) / float(rate))
    png_frames = read_images(run_predict(model, video, tmp_path / "frames", rate=2))
    assert np.array_equal(frames[::2], png_frames[::2])


def test_a_variable_frame_rate_is_kept(model, tmp_path):
    ticks = [0, 1, 2, 3, 6, 7, 8, 10]
    video = write_video(tmp_path / "in.mp4", generate_pan(8, 32, 32, 3), 10, ticks)
    assert read_video(run_predict(model, video, tmp_path / "a.mp4", future=2))[1] == pytest.approx(
        np.array([*ticks, 11, 12]) / 10, abs=1e-4
    )
    expected_times = np.interp(np.arange(16) / 2, range(9), [*ticks, 11]) / 10
    assert read_video(run_predict(model, video, tmp_path / "b.mp4", rate=2))[1] == pytest.approx(
        expected_times, abs=1e-4
    )


def test_a_grey_gif_is_exact_and_plays_at_the_right_rate(model, tmp_path):
    out = run_predict(model, save_images(tmp_path / "in", FRAMES), tmp_path / "out.gif", future=3, input_fps=10)
    with Image.open(out) as gif:
        assert gif.n_frames == 15
        for number, frame in enumerate(FRAMES):
            gif.seek(number)
            assert np.array_equal(gif.convert("L"), frame[..., 0]) and gif.info["duration"] == 100


@pytest.mark.slow
def test_real_videos_are_extended_with_increasing_timestamps(model, sample_data, tmp_path):
    for name, count in {"sideways movie.mov": 25, "nasa_13013_vfr.mp4": 50, "pigs_in_a_polka.gif": 30}.items():
        frames, times, _ = read_video(
            run_predict(model, sample_data / "videos" / name, tmp_path / f"{count}.mp4", past=3)
        )
        assert len(frames) == count + 3 and np.diff(times).min() > 0


@pytest.mark.slow
def test_output_to_s3(model, tmp_path, s3):
    run_predict(model, save_images(tmp_path / "in", FRAMES), s3 / "out", future=1)
    assert sorted(path.name for path in (s3 / "out").iterdir()) == [f"{n:06d}.png" for n in range(13)]


@pytest.mark.parametrize(
    ("frame_count", "out", "options", "message"),
    [
        (12, "o.mp4", {"fill": "3,12"}, "frame 12 is past the end.*has frames 0 to 11"),
        (12, "o.mp4", {"fill": "0-11"}, "every frame"),
        (12, "o.mp4", {"fill": "holes"}, "no missing frames"),
        (3, "o.mp4", {"future": 2}, "too short: the model needs 5 frames to start from, and there are 3"),
        (1, "o.mp4", {"rate": 2}, "too short"),
        (12, "o.mp4", {}, "exactly one of"),
        (12, "o.mp4", {"future": 1, "rate": 2}, "exactly one of"),
        (12, "o.mp4", {"future": 1, "fps": 10}, "use --input-fps"),
        (12, "o.mp4", {"rate": 1}, "rate cannot be 1"),
        (12, "o.mp4", {"fps": "fast"}, "a number or a ratio"),
        (12, "o.mp4", {"fps": 1000, "input_fps": 1}, "the limit is 64"),
        (12, "o.mp4", {"fsp": 60}, "Did you mean fps"),
        (12, "o.mp4", {"rate": 2, "samples": 2, "temperature": 0}, "the same video each time"),
        (12, "out", {"rate": 2, "quality": "small"}, "PNGs are always lossless"),
        (12, "o.avi", {"future": 1}, "Name an .mp4"),
        (12, "in", {"future": 1}, "already exists"),
        (12, "o.gif", {"rate": 4}, "at most 50 frames a second"),
    ],
)
def test_invalid_requests_are_rejected_and_nothing_is_written(model, tmp_path, frame_count, out, options, message):
    with pytest.raises(UserError, match=message):
        run_predict(model, save_images(tmp_path / "in", FRAMES[:frame_count]), tmp_path / out, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_an_untrained_task_requires_anyway(tmp_path):
    network, video = build_tiny_network(), save_images(tmp_path / "in", FRAMES)
    network.clip = dataclasses.replace(network.clip, supported_tasks=("future",))
    model = save_model(network, tmp_path / "model")
    for options, message in [
        ({"past": 1}, "to predict the past"),
        ({"fill": "3"}, "to fill"),
        ({"rate": 2}, "on times"),
    ]:
        with pytest.raises(UserError, match=f"was not trained .*{message}.*--anyway"):
            run_predict(model, video, tmp_path / "out", **options)
    assert len(read_images(run_predict(model, video, tmp_path / "out", past=1, anyway=True))) == 13


@pytest.mark.parametrize("out", ["out", "out.mp4"])
def test_a_failure_leaves_no_partial_output(model, tmp_path, monkeypatch, out):
    monkeypatch.setattr(Sampler, "_run_window", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run_predict(model, save_images(tmp_path / "in", FRAMES), tmp_path / out, future=2)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_a_deterministic_model_rejects_multiple_samples(tmp_path):
    model = save_model(build_tiny_network(stage="deterministic"), tmp_path / "model")
    with pytest.raises(UserError, match=r"--samples 50 .* deterministic"):
        run_predict(model, save_images(tmp_path / "in", FRAMES), tmp_path / "out.mp4", future=1, samples=50)


@pytest.mark.parametrize(("checksum", "message"), [(True, "its checksum differs"), (False, "not numbers")])
def test_a_model_with_overwritten_weights_writes_nothing(tmp_path, checksum, message):
    model = save_model(build_tiny_network(), tmp_path / "model")
    weights = bytearray((model / "model.safetensors").read_bytes())
    config = json.loads((model / "config.json").read_text())
    weights[-4096:] = b"\xff" * 4096
    (model / "model.safetensors").write_bytes(weights)
    (model / "config.json").write_text(json.dumps(config if checksum else config | {"weights_sha256": None}))
    with pytest.raises(UserError, match=message):
        run_predict(model, save_images(tmp_path / "in", FRAMES), tmp_path / "out.mp4", future=1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "model"]


def test_a_concurrent_writer_to_the_same_output_is_rejected(model, tmp_path):
    video, out, errors = save_images(tmp_path / "in", FRAMES), tmp_path / "out.mp4", []

    def start_second_writer(event):
        if event.done == 5:
            with pytest.raises(UserError, match="Another framecast command is writing") as error:
                run_predict(model, video, out, future=9)
            errors.append(error)

    assert len(read_video(run_predict(model, video, out, rate=2, report=start_second_writer))[0]) == 24 and errors


def test_the_default_precision_is_auto(model, tmp_path):
    video = save_images(tmp_path / "in", FRAMES)
    predict_video(video, tmp_path / "default", model=model, fill="10,11", temperature=0)
    expected = load(model, precision="auto").predict(FRAMES[5:10], range(5, 10), [10, 11], temperature=0)[0]
    assert np.array_equal(read_images(tmp_path / "default")[10:], np.rint(255 * expected))
