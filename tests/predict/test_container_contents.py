"""The output keeps what its container can store, and a note names the rest. ffmpeg writes inputs and reads outputs."""

import json
import shutil
import struct
import subprocess
from fractions import Fraction

import av
import numpy as np
import pytest
from framecast.core.errors import UserError
from framecast.media.side_data import add_video_stream
from framecast.predict import predict_video
from helpers import generate_noise
from PIL import Image

pytestmark = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")
# The frames are constant, since only the container's other contents are under test.
VIDEO_INPUT = ["-f", "lavfi", "-i", "color=gray:s=32x32:r=4:d=1"]
AUDIO_INPUT = ["-f", "lavfi", "-i", "anoisesrc=d=1:r=48000:a=0.2:seed=1"]
CHAPTERS = """;FFMETADATA1
title=Clip
[CHAPTER]\nTIMEBASE=1/10\nSTART=0\nEND=5\ntitle=One
[CHAPTER]\nTIMEBASE=1/10\nSTART=5\nEND=10\ntitle=Two
"""


def run_ffmpeg(*arguments):
    return subprocess.run(["ffmpeg", "-v", "error", *map(str, arguments)], check=True, capture_output=True).stdout


def create_video(path, *arguments):
    run_ffmpeg(*VIDEO_INPUT, *arguments, path)
    return path


def probe_file(path):
    command = ["ffprobe", "-v", "error", "-show_streams", "-show_format", "-show_chapters", "-of", "json", path]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def get_tags(section):
    return {key.lower(): value for key, value in section["tags"].items()}


def run_predict(input_path, suffix, **options):
    """Return the output's path, its ffprobe report and the notes."""
    output_path = input_path.with_name(f"out{suffix}")
    notes = predict_video(input_path, output_path, **options or {"rate": 2}).notes
    return output_path, probe_file(output_path) if suffix else None, notes


@pytest.mark.parametrize(
    ("input_suffix", "suffix", "options", "boundary"),
    [
        (".mkv", ".mkv", {"rate": 2}, 0.5),
        (".mp4", ".mov", {"slow": 2}, 1),
        (".mkv", ".mp4", {"past": 1}, 0.75),
        (".mp4", ".webm", {"rate": 2}, 0.5),
    ],
)
def test_chapters_are_retimed_and_the_title_is_kept(tmp_path, input_suffix, suffix, options, boundary):
    (tmp_path / "chapters.txt").write_text(CHAPTERS)
    input_path = create_video(tmp_path / f"in{input_suffix}", "-i", tmp_path / "chapters.txt", "-map_metadata", 1)
    _, report, notes = run_predict(input_path, suffix, **options)
    chapters = [(get_tags(chapter)["title"], float(chapter["start_time"])) for chapter in report["chapters"]]
    assert chapters == [("One", 0), ("Two", boundary)] and get_tags(report["format"])["title"] == "Clip"
    assert notes == []


@pytest.mark.parametrize("suffix", [".mkv", ".mp4", ".mov"])
def test_custom_tags_and_track_tags_are_kept(tmp_path, suffix):
    tags = ["-metadata", "microscope=LSM 980", "-metadata", "creation_time=2020-05-06T07:08:09Z"]
    track_tags = ["-metadata:s:a", "language=fin", "-metadata:s:a", "title=Commentary"]
    _, report, notes = run_predict(create_video(tmp_path / "in.mkv", *AUDIO_INPUT, *tags, *track_tags), suffix)
    assert get_tags(report["format"])["microscope"] == "LSM 980"
    assert get_tags(report["format"])["creation_time"] == "2020-05-06T07:08:09.000000Z"
    assert get_tags(report["streams"][1])["language"] == "fin" and notes == []


def test_an_attached_font_is_kept_in_matroska_and_reported_otherwise(tmp_path):
    (tmp_path / "font.ttf").write_bytes(b"glyph data")
    input_path = create_video(
        tmp_path / "in.mkv", "-attach", tmp_path / "font.ttf", "-metadata:s:t", "mimetype=font/ttf"
    )
    output_path, _, notes = run_predict(input_path, ".mkv")
    with av.open(output_path) as container:
        assert [(stream.name, stream.data) for stream in container.streams.attachments] == [("font.ttf", b"glyph data")]
    assert notes == [] and run_predict(input_path, ".mp4")[2] == ["Left out of the output: attachment font.ttf."]


def test_cover_art_is_kept_in_mp4_and_matroska_and_reported_for_webm(tmp_path):
    Image.fromarray(generate_noise(8, 8, 3)).save(cover_path := tmp_path / "cover.png")
    arguments = ["-i", cover_path, "-map", 0, "-map", 1, "-c:v:1", "copy", "-disposition:v:1", "attached_pic"]
    path = input_path = create_video(tmp_path / "in.mp4", *arguments)
    for suffix in (".mkv", ".mp4"):
        path, report, notes = run_predict(path, suffix)
        assert report["streams"][1]["disposition"]["attached_pic"] and notes == []
        assert run_ffmpeg("-i", path, "-map", "0:1", "-c", "copy", "-f", "rawvideo", "-") == cover_path.read_bytes()
    assert run_predict(input_path, ".webm")[2] == ["Left out of the output: cover art."]


@pytest.mark.parametrize(
    ("suffix", "options", "expected"),
    [(".mov", {"rate": 2}, "01:00:00:02"), (".mp4", {"past": 2}, "00:59:59:03"), (".mkv", {"rate": 2}, "01:00:00:02")],
)
def test_the_timecode_follows_the_first_input_frame(tmp_path, suffix, options, expected):
    _, report, notes = run_predict(create_video(tmp_path / "in.mov", "-timecode", "01:00:00:01"), suffix, **options)
    timecode = get_tags(report["streams"][0])["timecode"]
    assert [*map(int, timecode.split(":"))] == [*map(int, expected.split(":"))] and notes == []


@pytest.mark.parametrize("suffix", [".mkv", ".mp4", ".webm"])
def test_the_stereo_layout_is_kept(tmp_path, suffix):
    _, report, notes = run_predict(create_video(tmp_path / "in.mkv", "-metadata:s:v", "stereo_mode=top_bottom"), suffix)
    assert [report["streams"][0]["side_data_list"][0][key] for key in ("type", "inverted")] == ["top and bottom", 0]
    assert notes == []


def add_spherical_box(path):
    """Append a Spherical Video V1 box to the only track of an MP4 whose `moov` is last."""
    xml = "".join(
        f"<GSpherical:{key}>{value}</GSpherical:{key}>"
        for key, value in {
            "Spherical": "true",
            "Stitched": "true",
            "StitchingSoftware": "test",
            "ProjectionType": "equirectangular",
        }.items()
    )
    payload = b"uuid" + bytes.fromhex("ffcc8263f8554a938814587a02521fdd") + xml.encode()
    box, content = struct.pack(">I", 4 + len(payload)) + payload, bytearray(path.read_bytes())
    for name in (b"moov", b"trak"):
        offset = content.index(name) - 4
        [size] = struct.unpack_from(">I", content, offset)
        struct.pack_into(">I", content, offset, size + len(box))
    path.write_bytes(content[: offset + size] + box + content[offset + size :])
    return path


def test_the_360_projection_is_kept_in_mov(tmp_path):
    output_path, _, notes = run_predict(add_spherical_box(create_video(tmp_path / "in.mp4")), ".mov")
    with av.open(output_path) as container:  # older versions of ffprobe do not read it from a .mov
        assert "spherical" in container.streams.video[0].codec_context.coded_side_data and notes == []


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".webm"])
def test_the_360_projection_is_kept(tmp_path, suffix):
    input_path = add_spherical_box(create_video(tmp_path / "in.mp4"))
    _, report, notes = run_predict(input_path, suffix)
    [projection] = report["streams"][0]["side_data_list"]
    assert projection["projection"] == "equirectangular" and notes == []


def test_a_cubemap_and_hdr_metadata_reach_a_lossless_matroska_file(tmp_path):
    mastering = [value for numerator in (34, 16, 13, 34, 7, 3, 15, 16, 1, 50_000) for value in (numerator, 50)]
    side_data = {
        "spherical": struct.pack("4i5I", 1, 0, 10 << 16, 0, 0, 0, 0, 0, 4),
        "masteringdisplaymetadata": struct.pack("22i", *mastering, 1, 1),
        "contentlightlevel": struct.pack("2I", 900, 300),
    }
    with av.open(tmp_path / "out.mkv", "w") as container:
        stream = add_video_stream(container, "ffv1", side_data)
        stream.codec_context.pix_fmt = "yuv420p"
        container.mux(stream.encode(av.VideoFrame(16, 16)) + stream.encode(None))
    entries = probe_file(tmp_path / "out.mkv")["streams"][0]["side_data_list"]
    fields = {key: value for entry in entries for key, value in entry.items()}
    assert [fields[key] for key in ("projection", "padding", "pitch", "max_content")] == ["cubemap", 4, 10, 900]
    assert [float(Fraction(fields[key])) for key in ("red_x", "min_luminance", "max_luminance")] == [0.68, 0.02, 1000]


def test_stream_types_with_no_copy_rule_are_reported(tmp_path):
    arguments = ["-map", 0, "-map", 0, "-metadata:s:v:0", "lens=50 mm", "-disposition:v:0", "default"]
    notes = run_predict(create_video(tmp_path / "in.mkv", *arguments), ".mp4")[2]
    assert notes == ["Left out of the output: video tag lens, additional video track."]


def test_a_directory_output_reports_omitted_tracks_and_tags(tmp_path):
    input_path = create_video(tmp_path / "in.mp4", *AUDIO_INPUT, "-metadata", "title=Clip")
    assert run_predict(input_path, "")[2] == ["Left out of the output: tag title, audio track."]


@pytest.mark.parametrize(
    ("layout", "channel_count", "suffix", "expected_count"),
    [
        ("5.0(side)", 5, ".mp4", 5),
        ("4.0", 4, ".mp4", 4),
        ("quad", 4, ".mp4", 4),
        ("2.1", 3, ".mp4", 6),
        ("5.0(side)", 5, ".webm", 5),
        ("4.0", 4, ".webm", 7),
    ],
)
def test_audio_channels_are_not_mixed(tmp_path, layout, channel_count, suffix, expected_count):
    frequencies = [100, 80, 60, 400, 500][:channel_count]
    tones = "|".join(f"0.3*sin(2*PI*{frequency}*t)" for frequency in frequencies)
    input_path = create_video(
        tmp_path / "in.mkv", "-f", "lavfi", "-i", f"aevalsrc={tones}:c={layout}:d=1", "-c:a", "ac3"
    )
    output_path, report, notes = run_predict(input_path, suffix)
    assert report["streams"][1]["channels"] == expected_count and notes == []
    samples = np.frombuffer(run_ffmpeg("-i", output_path, "-ar", 8000, "-f", "f32le", "-"), "f4").reshape(
        -1, expected_count
    )
    spectra = np.abs(np.fft.rfft(samples[2000:6000], axis=0)).T / 2000
    assert [(2 * np.flatnonzero(spectrum > 0.05)).tolist() for spectrum in spectra if spectrum.max() > 0.05] == [
        [frequency] for frequency in frequencies
    ]


@pytest.mark.parametrize(
    ("codec", "suffix", "options", "expected_codec"),
    [
        ("truehd", ".mkv", {"rate": 2}, "truehd"),
        ("flac", ".mkv", {"past": 1}, "flac"),
        ("flac", ".mov", {"rate": 2}, "pcm_s24le"),
        ("pcm_s16le", ".mp4", {"rate": 2, "quality": "lossless"}, "flac"),
    ],
)
def test_lossless_audio_keeps_its_samples(tmp_path, codec, suffix, options, expected_codec):
    input_path = create_video(tmp_path / "in.mkv", *AUDIO_INPUT, "-ac", 2, "-c:a", codec, "-strict", -2)
    output_path, report, notes = run_predict(input_path, suffix, **options)
    expected, actual = (run_ffmpeg("-i", path, "-f", "s32le", "-") for path in (input_path, output_path))
    assert actual == bytes(options.get("past", 0) * 12_000 * 8) + expected
    assert report["streams"][1]["codec_name"] == expected_codec and notes == []
    assert float(report["format"]["duration"]) == pytest.approx(1 + options.get("past", 0) / 4, abs=0.02)


@pytest.mark.parametrize(
    ("suffix", "expected_count", "expected_notes"),
    [(".mkv", 9, []), (".mp4", 8, ["Left out of the output: audio channels (1 of 9), lossless audio encoding."])],
)
def test_channels_without_speaker_positions_are_kept_or_counted(tmp_path, suffix, expected_count, expected_notes):
    arguments = ["-f", "lavfi", "-i", f"aevalsrc={'|'.join('0' * 9)}:d=1", "-c:a", "pcm_s16le"]
    _, report, notes = run_predict(create_video(tmp_path / "in.mkv", *arguments), suffix, past=1)
    assert report["streams"][1]["channels"] == expected_count and notes == expected_notes


def test_lossless_audio_that_becomes_aac_is_reported(tmp_path):
    notes = run_predict(create_video(tmp_path / "in.mkv", *AUDIO_INPUT, "-c:a", "flac"), ".mp4")[2]
    assert notes == ["Left out of the output: lossless audio encoding."]


@pytest.mark.parametrize(
    ("suffix", "stream_count", "outcome"), [(".mkv", 2, "copied unchanged"), (".mp4", 1, "left out")]
)
def test_undecodable_audio_is_reported_and_leaves_no_empty_track(tmp_path, suffix, stream_count, outcome):
    input_path = create_video(tmp_path / "in.mkv", *AUDIO_INPUT, "-c:a", "ac3")
    input_path.write_bytes(input_path.read_bytes().replace(b"\x0b\x77", b"\x0b\x00"))  # AC-3's sync word
    _, report, notes = run_predict(input_path, suffix)
    assert len(report["streams"]) == stream_count
    assert notes[0] == f"Audio track 1 is damaged or unsupported: no packet decodes. It is {outcome}."


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_anamorphic_frames_keep_their_size_and_aspect_ratio(tmp_path, suffix):
    input_path = tmp_path / "in.mp4"
    run_ffmpeg("-f", "lavfi", "-i", "testsrc2=s=48x32:r=4:d=0.75,setsar=8/9", input_path)
    output_path, report, notes = run_predict(input_path, suffix, rate=2, quality="lossless")
    assert [report["streams"][0][key] for key in ("width", "height", "sample_aspect_ratio")] == [48, 32, "8:9"]
    expected, actual = (
        np.frombuffer(run_ffmpeg("-i", path, "-f", "rawvideo", "-"), "u1").reshape(-1, 48 * 48)
        for path in (input_path, output_path)
    )
    assert np.array_equal(actual[::2], expected) and notes == []


def test_an_anamorphic_gif_is_stretched_to_square_pixels(tmp_path):
    _, report, notes = run_predict(create_video(tmp_path / "in.mp4", "-vf", "setsar=3/2"), ".gif")
    assert (report["streams"][0]["width"], report["streams"][0]["height"]) == (48, 32) and "3:2" in notes[0]


def test_lossless_webm_rejects_rgba(tmp_path):
    input_path = create_video(tmp_path / "in.mov", "-c:v", "png", "-pix_fmt", "rgba")
    with pytest.raises(UserError, match="lossy for this input"):
        run_predict(input_path, ".webm", rate=2, quality="lossless")
