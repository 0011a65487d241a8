"""A long video is divided among preprocessing workers."""

from functools import partial

import numpy as np
import pytest
from footage import ALL_TRAIN, generate_shot, run_preprocess, write_image, write_video
from framecast.preprocess.samples import SourceFrame, split_at_scene_cuts
from framecast.preprocess.sources import parse_source

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cluster")]


@pytest.fixture
def preprocess(directory, tmp_path):
    return partial(run_preprocess, "videos", directory, tmp_path / "out")


@pytest.mark.parametrize(
    ("name", "codec", "options", "fps"),
    [
        ("b-frames.mp4", "libx264", {"x264-params": "keyint=50:bframes=3"}, None),
        ("open.mp4", "libx264", {"x264-params": "keyint=50:bframes=3:b-adapt=0:open-gop=1"}, None),
        ("open.mkv", "libx265", {"x265-params": "keyint=50:log-level=none", "preset": "ultrafast"}, None),
        ("uneven.mkv", "libx264", {"g": "50"}, 20),
        ("images", None, None, None),
    ],
)
def test_a_long_video_is_divided_among_workers_without_losing_frames(directory, preprocess, name, codec, options, fps):
    frames = np.concatenate([generate_shot(0, 257), generate_shot(1, 543)])
    if codec:
        ticks = np.random.default_rng(0).choice([1, 1, 1, 2], len(frames)).cumsum().tolist() if fps else None
        write_video(directory / name, list(frames), codec, ticks, options, rate=30)
    for number in [] if codec else [*range(243), *range(244, len(frames))]:
        write_image(directory / name / f"{number}.bmp", frames[number])
    stored = preprocess(size="native", fps=fps, **ALL_TRAIN)
    source = parse_source({"source": "videos", "input": str(directory), "size": "native", "fps": fps})
    pieces = source.plan(source.find()).work_items
    footage = pieces[0].read.func.__self__
    chunks = [chunk for chunk in footage.read(source.frame_transform, fps) if getattr(chunk, "times", None)]
    assert len(pieces) == len(stored.list_checksums()) == (2 if fps else 3)
    assert np.array_equal(stored.frames(name), np.concatenate([chunk.pixels_THWC for chunk in chunks]))
    assert stored.times(name) == [chunk.times[0] for chunk in chunks]
    assert stored.damaged == ({} if codec else {name: "image 243 is missing"})
    unsplit_frames = split_at_scene_cuts(SourceFrame(chunk.first, 0, chunk.pixels_THWC[0], True) for chunk in chunks)
    starts = {0, *(frame.number for frame in unsplit_frames if not frame.is_continuation), *([] if codec else [244])}
    assert [first for _, first, _ in stored.list_segments(name)] == sorted(starts) and (fps or 257 in starts)


def test_a_truncated_long_video_is_reported_and_fills_every_split(directory, preprocess):
    path = write_video(directory / "v.mp4", list(generate_shot(0, 900)), options={"g": "50"}, movflags="faststart")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 4 // 5])
    stored = preprocess()
    (_, _, train), (_, _, val), (_, first, test) = stored.list_segments("v.mp4")
    assert train > 500 and min(val, test) > 60 and 650 < first + test < 800 and "v.mp4" in stored.damaged
