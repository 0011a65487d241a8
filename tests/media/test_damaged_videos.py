"""Preprocessing videos that are unusable, truncated or have irregular timestamps."""

import os
import socket

import av
import numpy as np
import pytest
from footage import (
    ALL_TRAIN,
    StoredShards,
    build_numbered_frame,
    decode_frame_numbers,
    generate_shot,
    write_image,
    write_video,
)
from framecast.core.errors import UserError
from framecast.core.storage import resolve_location
from framecast.preprocess.build import ShardDirectory
from framecast.preprocess.sources import parse_source
from helpers import generate_noise

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cluster")]


def test_unusable_sources_are_skipped_with_the_reason(directory, store):
    write_video(directory / "good.mp4", 5)
    write_video(directory / "still.mp4", 1)
    (directory / "empty.mp4").touch()
    (directory / "page.mp4").write_text("<html>Not found</html>")
    (directory / "gone.mp4").symlink_to(directory / "nowhere")
    for name in ("twice/1.png", "twice/01.png", "twice/2.png", "tens/10.png", "tens/20.png"):
        write_image(directory / name, build_numbered_frame(0))
    with (directory / "huge.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": (9, 10**5, 10**5)})
    expected_reasons = {
        "still.mp4": "only one frame",
        "empty.mp4": "empty",
        "page.mp4": "cannot be opened",
        "gone.mp4": "cannot be read",
        "twice": "same number",
        "tens": "consecutive",
        "huge.npy": "over the limit",
    }
    stored = store()
    assert stored.sources("train") == ["good.mp4"] and set(stored.skipped) == set(expected_reasons)
    assert all(reason in stored.skipped[name] for name, reason in expected_reasons.items()), stored.skipped


def test_the_output_directory_is_reusable_after_no_source_was_usable(directory, store):
    (directory / "v.mp4").touch()
    with pytest.raises(UserError, match=r"(?s)Expected at least one source.*v\.mp4: the file is empty"):
        store()
    write_video(directory / "v.mp4", 3)
    assert decode_frame_numbers(store().frames("v.mp4")) == [0, 1, 2]


def build_noisy_frames(count):
    """Frames that compress poorly, with their number encoded in the middle rows."""
    frames = generate_noise(count, 64, 64, 3)
    frames[:, 16:48] = [build_numbered_frame(number)[16:48] for number in range(count)]
    return frames


@pytest.mark.parametrize(
    ("name", "codec"), [("v.avi", "mpeg4"), ("v.mkv", "mpeg4"), ("v.mp4", "mpeg4"), ("v.mov", "mjpeg")]
)
def test_a_truncated_video_keeps_the_frames_that_decode(directory, store, name, codec):
    index_first = {"movflags": "faststart"} if name.endswith(("mp4", "mov")) else {}
    path = write_video(directory / name, build_noisy_frames(60), codec, **index_first)
    assert not store("whole").damaged
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    stored = store()
    frame_numbers = decode_frame_numbers(stored.frames(name))
    assert (
        10 < len(frame_numbers) < 60
        and frame_numbers[:-1] == list(range(len(frame_numbers) - 1))
        and name in stored.damaged
    )


def test_lost_frames_start_a_new_segment(directory, store):
    path = write_video(directory / "v.mov", build_noisy_frames(30), "mjpeg")
    with av.open(path) as file:
        packet_ranges = [(packet.pos, packet.size) for packet in file.demux()][12:14]
    with path.open("r+b") as file:
        for position, size in packet_ranges:
            file.seek(position)
            file.write(bytes(size))
    for number in range(9):
        write_image(directory / f"stills/{number}.jpg", build_noisy_frames(9)[number])
    (directory / "stills/4.jpg").write_bytes((directory / "stills/4.jpg").read_bytes()[:-600])

    stored = store(**ALL_TRAIN)
    assert (
        decode_frame_numbers(stored.frames("v.mov")) == [*range(12), *range(14, 30)]
        and "near frame 12" in stored.damaged["v.mov"]
    )
    assert stored.list_segments("v.mov") == [("train", 0, 12), ("train", 14, 16)]
    assert stored.list_segments("stills") == [("train", 0, 4), ("train", 5, 4)] and "4.jpg" in stored.damaged["stills"]


def test_missing_avi_chunks_leave_a_gap_in_the_numbers(directory, store):
    path = write_video(directory / "v.avi", build_noisy_frames(30), "mjpeg")
    with av.open(path) as file:
        starts = [packet.pos - 8 for packet in file.demux() if packet.size]
    with path.open("r+b") as file:
        file.seek(starts[12])
        file.write(bytes(starts[15] - starts[12]))
    stored = store()
    assert (
        stored.list_segments("v.avi") == [("train", 0, 12), ("train", 15, 15)] and "missing" in stored.damaged["v.avi"]
    )
    assert decode_frame_numbers(stored.frames("v.avi")) == [*range(12), *range(15, 30)]


def test_b_frames_in_an_avi_keep_their_order_and_times(directory, store):
    write_video(directory / "v.avi", 14, options={"x264-params": "bframes=3:b-adapt=0:scenecut=0"})
    stored = store()
    assert decode_frame_numbers(stored.frames("v.avi")) == list(range(14)) and not stored.damaged
    assert stored.times("v.avi") == pytest.approx(np.arange(14) / 25)


@pytest.mark.parametrize("name", ["v.mp4", "v.mkv"])
def test_b_frames_remuxed_from_an_avi_keep_their_order_and_times(directory, store, tmp_path, name):
    options = {"x264-params": "bframes=3:b-adapt=0:scenecut=0"}
    with (
        av.open(write_video(tmp_path / "v.mp4", 14, options=options)) as source,
        av.open(directory / name, "w") as copy,
    ):
        stream = copy.add_stream_from_template(source.streams.video[0])
        for number, packet in enumerate(packet for packet in source.demux() if packet.size):
            packet.pts = packet.dts = round(number / 25 / packet.time_base)
            packet.stream = stream
            copy.mux(packet)
    stored = store()
    assert decode_frame_numbers(stored.frames(name)) == list(range(14)) and not stored.damaged
    assert stored.times(name) == pytest.approx(np.arange(14) / 25)


def test_a_longer_audio_track_is_not_damage(directory, store):
    def add_audio(video):
        audio_stream = video.container.add_stream("pcm_s16le", rate=8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 40_000), np.int16), "s16", "mono")
        silence.sample_rate, silence.pts = 8000, 0
        video.container.mux(audio_stream.encode(silence))

    write_video(directory / "v.mkv", 10, prepare=add_audio)
    stored = store()
    assert decode_frame_numbers(stored.frames("v.mkv")) == list(range(10)) and not stored.damaged


def test_concatenated_recordings_are_separate_segments(directory, store):
    path = write_video(directory / "v.ts", 10)
    path.write_bytes(path.read_bytes() * 2)
    stored = store()
    assert decode_frame_numbers(stored.frames("v.ts")) == 2 * list(range(10))
    assert [length for _, _, length in stored.list_segments("v.ts")] == [10, 10]


def test_a_hung_decoder_times_out_and_other_sources_are_stored(directory, tmp_path):
    for seed, name in enumerate(("a.mp4", "b.mp4", "c.mp4")):
        write_video(directory / name, list(generate_shot(seed, 3)))
    source = parse_source({"source": "videos", "input": str(directory), "timeout": 5})
    shards = ShardDirectory(source, resolve_location(str(tmp_path / "out")))
    (directory / "b.mp4").unlink()
    os.mkfifo(directory / "b.mp4")  # opening it never returns
    shards.build(lambda _: None)
    stored = StoredShards(shards.out)
    assert set(stored.samples) == {"a.mp4", "c.mp4"} and "hung for 5 s" in stored.skipped["b.mp4"]


def test_a_playlist_named_as_a_video_opens_nothing(directory, store):
    write_video(directory / "good.mp4", 3)
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        (directory / "web.mp4").write_text(f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n")
        (directory / "list.mp4").write_text("ffconcat version 1.0\nfile good.mp4\n")
        assert set(store(timeout=5).skipped) == {"web.mp4", "list.mp4"}
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
