"""The output of `predict` plays like its input. ffmpeg writes the inputs and reads the outputs."""

import json
import os
import shutil
import subprocess
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from footage import build_numbered_frame, decode_frame_numbers
from framecast.core.errors import UserError
from framecast.core.frames import FrameShape
from framecast.media.discovery import find_clips
from framecast.media.reader import Reader
from framecast.media.video import Video
from framecast.models.families import build_network
from framecast.models.spec import ClipSpec
from framecast.models.warp.settings import WarpSettings
from framecast.predict.video import predict_video
from helpers import (
    OFFLINE,
    build_tiny_network,
    generate_pan,
    read_images,
    read_video,
    run_predict,
    save_images,
    save_model,
    write_video,
)

pytestmark = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")
VIDEO_INPUT = ["-f", "lavfi", "-i", "testsrc2=s=96x64:r=24:d=1"]
BEEP_INPUT = ["-f", "lavfi", "-i", "aevalsrc='sin(2*PI*880*t)*between(t,0.45,0.55)':d=1"]


def save_untrained_model(directory, channels):
    """Save an untrained warp model. It computes Lucas-Kanade flow, which follows a pan."""
    clip = ClipSpec(FrameShape(32, 32, channels), 10, 5)
    return save_model(
        build_network(WarpSettings(width=2, matcher_width=8, refiner_widths=(8, 8, 8), refiner_depths=(1, 1, 1)), clip),
        directory / "model",
    )


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_untrained_model(tmp_path_factory.mktemp("playback"), 3)


def run_ffmpeg(*arguments):
    return subprocess.run(["ffmpeg", "-v", "error", *map(str, arguments)], check=True, capture_output=True).stdout


def create_video(path, *arguments):
    run_ffmpeg(*arguments, path)
    return path


def probe_file(path, *extra_arguments):
    command = ["ffprobe", "-v", "error", "-show_streams", "-show_format", *extra_arguments, "-of", "json", path]
    report = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    return report | {stream["codec_type"]: stream for stream in report["streams"]}


def measure_beep_time(path):
    """Return the seconds from the first video frame to the centre of the beep."""
    audio_samples = np.frombuffer(
        run_ffmpeg("-copyts", "-i", path, "-af", "aresample=8000:async=1:first_pts=0", "-ac", 1, "-f", "f32le", "-"),
        "f4",
    )
    return np.average(np.arange(len(audio_samples)), weights=audio_samples**2) / 8000 - float(
        probe_file(path)["video"]["start_time"]
    )


@pytest.fixture(scope="module")
def phone_video(tmp_path_factory):
    directory = tmp_path_factory.mktemp("phone")
    (directory / "s.srt").write_text("1\n00:00:00,500 --> 00:00:00,750\nBéep <3\n", "utf-8")
    extra_arguments = ["-i", directory / "s.srt", "-c:s", "mov_text", "-metadata", "creation_time=2020-05-06T07:08:09Z"]
    return create_video(directory / "in.mp4", *VIDEO_INPUT, *BEEP_INPUT, *extra_arguments, "-pix_fmt", "yuv420p")


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".webm"])
@pytest.mark.parametrize(
    ("options", "frames", "seconds", "beep"),
    [({"fps": 60}, 60, 1, 0.5), ({"past": 6}, 30, 1.25, 0.75), ({"slow": 2.5}, 60, 2.5, 1.25)],
)
def test_audio_and_subtitles_stay_in_sync_and_the_creation_time_is_kept(
    model, phone_video, tmp_path, suffix, options, frames, seconds, beep
):
    out = run_predict(model, phone_video, tmp_path / f"out{suffix}", **options)
    times, report = read_video(out)[1], probe_file(out, "-show_packets")
    assert np.subtract(times, times[0]) == pytest.approx(np.arange(frames) * seconds / frames, abs=1.1e-3)
    assert measure_beep_time(out) == pytest.approx(beep, abs=1 / 24)
    [subtitle_packet] = [
        packet for packet in report["packets"] if packet["codec_type"] == "subtitle" and int(packet["size"]) > 2
    ]
    assert float(subtitle_packet["pts_time"]) - times[0] == pytest.approx(beep, abs=2e-3)
    assert "Béep <3" in run_ffmpeg("-i", out, "-map", "0:s", "-c:s", "text", "-f", "srt", "-").decode()
    assert report["format"]["tags"]["creation_time"].startswith("2020-05-06T07:08:09")


@pytest.mark.parametrize("name", ["in.ts", "in.avi", "in.webm"])
def test_audio_stays_in_sync_with_other_codecs_and_a_late_first_frame(model, tmp_path, name):
    video = create_video(tmp_path / name, *VIDEO_INPUT, *BEEP_INPUT)
    assert measure_beep_time(run_predict(model, video, tmp_path / "out.mp4", rate=2)) == pytest.approx(
        measure_beep_time(video), abs=0.03
    )


@pytest.mark.parametrize(
    ("input_rate", "options", "rate"),
    [
        ("24", {"rate": 2}, "48/1"),
        ("25", {"fps": 60}, "60/1"),
        ("24000/1001", {"fps": 59.94}, "60000/1001"),
        ("25", {"rate": 1.5}, "75/2"),
    ],
)
def test_the_output_has_the_inputs_duration(model, tmp_path, input_rate, options, rate):
    video = write_video(tmp_path / "in.mp4", generate_pan(13, 32, 48, 3), Fraction(input_rate))
    report = probe_file(run_predict(model, video, tmp_path / "out.mp4", **options))["video"]
    assert report["r_frame_rate"] == rate and float(report["duration"]) == pytest.approx(
        13 / Fraction(input_rate), abs=1e-3
    )


@pytest.mark.slow
def test_the_default_is_about_twice_the_input_size_and_size_grows_with_quality(model, tmp_path):
    video = create_video(tmp_path / "in.mp4", "-f", "lavfi", "-i", "testsrc2=s=160x120:r=24:d=2", "-pix_fmt", "yuv420p")
    output_paths = [
        run_predict(model, video, tmp_path / f"{quality}.mp4", rate=2, quality=quality)
        for quality in ("small", "standard", "high", "lossless")
    ]
    sizes, original = [out.stat().st_size / video.stat().st_size for out in output_paths], read_video(video)[0]
    assert sizes == sorted(set(sizes)) and 1.3 < sizes[1] < 2.7
    assert np.array_equal(read_video(output_paths[-1])[0][::2], original)
    assert np.abs(read_video(output_paths[1])[0][::2] - original.astype(int)).mean() < 4


def test_odd_sides_give_a_padded_faststart_h264_file(model, tmp_path):
    out = run_predict(model, save_images(tmp_path / "in", generate_pan(4, 39, 59, 3)), tmp_path / "out.mp4", rate=2)
    report, content = probe_file(out)["video"], out.read_bytes()
    assert [report[key] for key in ("codec_name", "pix_fmt", "width", "height")] == ["h264", "yuv420p", 60, 40]
    assert content.index(b"moov") < content.index(b"mdat")


@pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67"])
def test_hdr_keeps_its_depth_and_tags(model, tmp_path, transfer):
    ramp = "nullsrc=s=128x64:r=24:d=0.125,format=yuv420p10le,geq=lum='400+X':cb=512:cr=512"
    tags = ["-color_primaries", "bt2020", "-color_trc", transfer, "-colorspace", "bt2020nc", "-c:v", "libx265"]
    display = "master-display=G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50):max-cll=900,300"
    video = create_video(tmp_path / "in.mp4", "-f", "lavfi", "-i", ramp, *tags, "-x265-params", f"lossless=1:{display}")
    original, report = (
        probe_file(item, "-show_frames") for item in (video, run_predict(model, video, tmp_path / "a.mp4", rate=2))
    )
    for key in ("pix_fmt", "color_space", "color_transfer", "color_primaries", "color_range"):
        assert report["video"][key] == original["video"][key]
    hdr_metadata = [
        [data for data in item["frames"][0]["side_data_list"] if "metadata" in data["side_data_type"]]
        for item in (original, report)
    ]
    assert len(hdr_metadata[0]) == 2 and hdr_metadata[0] == hdr_metadata[1]
    lossless_path = run_predict(model, video, tmp_path / "b.mp4", rate=2, quality="lossless")
    luma = np.frombuffer(run_ffmpeg("-i", lossless_path, "-f", "rawvideo", "-"), "u2").reshape(6, 96, 128)[:, :64]
    assert np.abs(luma - (400 + np.arange(128))).max() <= 1 and len(np.unique(luma[1])) > 120
    with pytest.raises(UserError, match="10 bits"):
        run_predict(model, video, tmp_path / "c.webm", rate=2)


@pytest.mark.parametrize("full_range", [False, True])
def test_untagged_hd_is_bt709_and_the_range_is_kept(tmp_path, full_range):
    yuv = (152, 62, 51) if full_range else (146, 70, 60)  # of RGB (30,200,30) under BT.709
    green = "nullsrc=s=1280x16:r=24:d=0.125,format=yuv420p,geq=lum={}:cb={}:cr={}".format(*yuv)
    video = create_video(
        tmp_path / "in.mp4", "-f", "lavfi", "-i", green, "-qp", 0, *["-color_range", "pc"] * full_range
    )
    model = save_untrained_model(tmp_path, 3)
    assert np.abs(read_images(run_predict(model, video, tmp_path / "out", rate=2)) - np.array([30, 200, 30])).max() <= 2
    with av.open(video) as container:  # as `preprocess` and `score` read it
        reader = Video(container)
        assert (
            np.abs(reader.to_upright_rgb(next(reader.decode_pictures()).frame)[0] - np.array([30, 200, 30])).max() <= 3
        )
    out = run_predict(model, video, tmp_path / "out.mp4", rate=2, quality="lossless")
    assert [probe_file(out)["video"][key] for key in ("color_space", "color_range")] == [
        "bt709",
        "pc" if full_range else "tv",
    ]
    assert run_ffmpeg("-i", out, "-f", "rawvideo", "-") == 2 * run_ffmpeg("-i", video, "-f", "rawvideo", "-")


def test_a_grey_model_keeps_a_videos_colour(tmp_path):
    frames = generate_pan(9, 40, 56, 3)
    out = read_images(
        run_predict(
            save_untrained_model(tmp_path, 1), save_images(tmp_path / "in", frames[::2]), tmp_path / "out", rate=2
        )
    )
    assert np.array_equal(out[::2], frames[::2]) and np.abs(out[1:9:2] - frames[1::2].astype(int)).mean() < 6


@pytest.mark.parametrize("name", ["out", "out.mov", "out.mkv", "out.webm", "out.mp4"])
def test_alpha_is_kept_and_transparent_colours_have_no_effect(model, tmp_path, name):
    frames = np.full((4, 32, 48, 4), (255, 0, 0, 0), np.uint8)
    for time, frame in enumerate(frames):
        frame[8:24, 8 + 2 * time : 24 + 2 * time] = (0, 200, 0, 255)
    out = run_predict(model, save_images(tmp_path / "in", frames), tmp_path / name, rate=2)
    decoded = read_images(out if name == "out" else run_predict(model, out, tmp_path / "back", future=1))[:8] / 255
    assert decoded.shape[3] == (3 if name == "out.mp4" else 4)
    visible = decoded[..., :3] * (1 if name == "out.mp4" else decoded[..., 3:])
    assert visible[..., 0].mean() < 0.02 and visible[1, 12:20, 12:22, 1].min() > 0.7 and visible[:, :4].max() < 0.05
    assert name != "out" or np.array_equal(read_images(out)[::2], frames)


def test_16_bit_images_keep_their_depth(model, tmp_path):
    frames = (1000 + np.arange(3 * 32 * 48).reshape(3, 32, 48, 1) % 97).astype(np.uint16)
    out = run_predict(model, save_images(tmp_path / "in", frames), tmp_path / "out", rate=2)
    assert np.array_equal(read_images(out)[::2], frames) and 990 < read_images(out)[1].mean() < 1100


def test_interlaced_input_is_not_combed(model, tmp_path):
    bar = "nullsrc=s=96x64:r=50:d=0.32,geq=lum='16+219*between(X,4*N,4*N+16)':cb=128:cr=128,interlace=lowpass=0"
    video = create_video(tmp_path / "in.mp4", "-f", "lavfi", "-i", bar, "-flags", "+ildct+ilme", "-top", 1, "-crf", 5)
    out = read_images(run_predict(model, video, tmp_path / "out", rate=2))
    before, after = (np.abs(np.diff(frames.astype(int), axis=1)).mean() for frames in (read_video(video)[0], out))
    assert len(out) == 16 and before > 15 and after < before / 10


def test_replacing_repeated_frames_gives_uniform_motion(model, tmp_path):
    spots = np.stack(
        [
            cv2.GaussianBlur(cv2.circle(np.zeros((64, 96), np.uint8), (24 + 4 * n, 32), 9, 255, -1), (0, 0), 3)
            for n in range(6)
        ]
    )
    np.save(tmp_path / "twos.npy", spots.repeat(2, 0))

    def measure_displacements(name, **options):
        out = read_images(run_predict(model, tmp_path / "twos.npy", tmp_path / name, rate=2, **options))[:21].sum(
            (1, 3)
        )
        return np.diff((out * np.arange(96)).sum(1) / out.sum(1))

    assert (
        measure_displacements("even", replace_repeats=True) == pytest.approx([1] * 20, abs=0.3)
        and measure_displacements("kept").max() > 1.6
    )


def test_frames_of_another_size_are_letterboxed_and_reported(model, tmp_path):
    save_images(tmp_path / "in", np.full((2, 32, 32, 3), 200, np.uint8))
    wide = np.full((32, 64, 3), 200, np.uint8)
    wide[:, :8] = 255
    cv2.imwrite(tmp_path / "in/2.png", wide)
    result = predict_video(tmp_path / "in", tmp_path / "out", model=model, rate=2)
    assert (read_images(tmp_path / "out")[4, 8:24, :4] == 255).all() and "change size" in result.notes[0]


def test_a_video_that_changes_size_is_not_cropped(model, tmp_path):
    source_filter = "color=gray:s={}:r=24:d=0.25,drawbox=w=8:c=white:t=fill"
    parts = [
        create_video(tmp_path / f"{size}.h264", "-f", "lavfi", "-i", source_filter.format(size))
        for size in ("64x64", "128x64")
    ]
    (tmp_path / "in.h264").write_bytes(b"".join(part.read_bytes() for part in parts))
    frames = read_video(run_predict(model, tmp_path / "in.h264", tmp_path / "out.mp4", rate=2))[0]
    assert frames.shape == (24, 64, 64, 3) and frames[-1, 20:44, :3].min() > 220 and frames[-1, :12].max() < 20


def test_predict_video_prints_nothing_and_decodes_once(model, phone_video, tmp_path, capfd, monkeypatch):
    decode_calls, decode = [], Video._decode
    monkeypatch.setattr(Video, "_decode", lambda video: decode_calls.append(1) or decode(video))
    result = predict_video(phone_video, tmp_path / "out.mp4", model=model, fps=60)
    assert (
        (result.frames, result.rate, result.notes) == (60, 60, [])
        and decode_calls == [1]
        and capfd.readouterr() == ("", "")
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["highway.mp4", "skating.mp4"])
def test_real_clips_stay_in_sync_and_play_in_a_browser(sample_data, tmp_path, name):
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    video, model = sample_data / "footage/test" / name, save_model(build_tiny_network(), tmp_path / "model")
    original, report = probe_file(video), probe_file(out := run_predict(model, video, tmp_path / "out.mp4", fps=60))
    for stream, key in ((stream, key) for stream in ("video", "audio") for key in ("start_time", "duration")):
        assert float(report[stream][key]) == pytest.approx(float(original[stream][key]), abs=1 / 60)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE, chromium_sandbox=os.getuid() != 0)
        (page := browser.new_page()).goto(out.as_uri())
        page.evaluate("(window.video = document.querySelector('video')).muted = true; video.play()")
        page.wait_for_function("video.currentTime > 0.5 && video.webkitAudioDecodedByteCount && video.videoWidth")


def test_non_utf8_tags_lose_no_frames_or_audio(model, tmp_path):
    title = os.fsdecode("title=café".encode("latin-1"))
    source = create_video(tmp_path / "in.mkv", *VIDEO_INPUT, *BEEP_INPUT, "-metadata", title, "-metadata:s", title)
    predict_video(source, tmp_path / "out.mkv", model=model, rate=2)
    with av.open(tmp_path / "out.mkv") as container:
        assert container.streams.audio[0].metadata["title"].startswith("caf")
        assert len(list(container.decode(video=0))) == 48


def test_an_unsupported_codec_is_reported_as_the_cause(model, tmp_path):
    source = create_video(tmp_path / "in.avi", *VIDEO_INPUT, "-c:v", "mpeg4")
    source.write_bytes(source.read_bytes().replace(b"FMP4", b"ZZQ9"))
    with pytest.raises(UserError, match="a codec that FFmpeg cannot decode"):
        predict_video(source, tmp_path / "out.mp4", model=model, rate=2)


def test_buffered_frames_cache_no_rgb_and_decode_after_the_file_closes(tmp_path):
    [footage] = find_clips(
        str(write_video(tmp_path / "v.mp4", np.stack([build_numbered_frame(number) for number in range(3)]), 25))
    )
    frames = list(Reader(footage, "v.mp4").iterate_frames())
    assert decode_frame_numbers(np.stack([frame.pixels() for frame in frames])) == [0, 1, 2]
    assert not np.shares_memory(frames[0].pixels(), frames[0].pixels())
