"""The shard format, and reading clips from it."""

import hashlib
import tempfile
from collections import Counter
from functools import partial

import numpy as np
import pytest
import webdataset
from footage import generate_shot
from framecast.core.clips import Clips, Crop, Position
from framecast.core.errors import UserError
from framecast.core.shard_writer import StaleShardError
from framecast.core.shards import Manifest, Split, read_manifest, read_shard_sequentially
from framecast.core.storage import resolve_location, write_json
from framecast.media.frame_sources import FrameChunk
from framecast.preprocess.job import write_shards
from framecast.preprocess.source import WorkItem, assign_whole_source
from framecast.preprocess.sources import parse_source
from helpers import generate_noise, write_segments
from hypothesis import given, settings
from hypothesis import strategies as st


def write_video_shards(output_directory, numbers, frames, shard_bytes):
    """Write shards of one video that has only the frames at `numbers`."""
    output_directory = resolve_location(str(output_directory))
    events = [FrameChunk("a/b.c (1).MOV", number, [number / 30], frames[number][None]) for number in numbers]
    source = parse_source({"source": "videos", "shard_megabytes": shard_bytes / 1e6})
    shards = write_shards(
        "0", [WorkItem("", 0, partial(iter, events), assign_whole_source("train"))], output_directory, source, int
    ).shards["train"]
    splits = {"train": Split(shards=shards, samples=0, frames=0)}
    manifest = Manifest(settings={}, frame=None, flips="none", splits=splits, skipped=[], damaged=[], notes=[])
    write_json(output_directory / "manifest.json", manifest.model_dump(mode="json"))
    return output_directory


@settings(max_examples=15)
@given(st.sets(st.integers(0, 59), max_size=5), st.integers(1, 25), st.integers(30_000, 90_000))
def test_clips_of_any_length_cross_shards_but_never_a_gap(missing, length, shard_bytes):
    frames, numbers = generate_noise(60, 32, 32, 3), sorted(set(range(60)) - missing)
    with tempfile.TemporaryDirectory() as directory:
        clips = Clips(write_video_shards(directory, numbers, frames, shard_bytes), "train")
        starts = []
        for segment_index, frame_count in enumerate(clips.lengths):
            for start in range(frame_count - length + 1):
                clip = clips.read(Position(segment_index, start), length)
                first = clips.segments[segment_index][0].entry.sample.first_frame + start
                assert np.array_equal(clip.frames_THWC, frames[first : first + length])
                assert clip.times_T.tolist() == list(range(length))
                starts.append(first)
        assert starts == [first for first in numbers if set(range(first, first + length)) <= set(numbers)]


def test_shards_are_bounded_and_plain_webdataset_reads_them(tmp_path):
    frames = generate_noise(60, 32, 32, 3)
    shards = read_manifest(write_video_shards(tmp_path, range(60), frames, 70_000)).splits["train"].shards
    for shard in shards:
        content = (tmp_path / shard.path).read_bytes()
        assert len(content) <= 70_000 and hashlib.sha256(content).hexdigest() == shard.sha256
    samples = list(webdataset.WebDataset([str(tmp_path / shard.path) for shard in shards], shardshuffle=False).decode())
    assert len(shards) > 2 and np.array_equal(np.concatenate([sample["npy"] for sample in samples]), frames)
    for sample in samples:
        first, count = sample["json"]["first_frame"], len(sample["npy"])
        assert sample["json"]["times"] == [number / 30 for number in range(first, first + count)]
        assert sample["json"]["source"] == "a/b.c (1).MOV"


def test_a_resumed_job_reuses_finished_shards_unless_they_are_stale(tmp_path):
    frames = generate_noise(60, 32, 32, 3)
    write_video_shards(tmp_path, range(60), frames, 70_000)
    first, *_, last = sorted(tmp_path.glob("*.tar"))
    modification_time, content = first.stat().st_mtime_ns, last.read_bytes()
    last.unlink()
    write_video_shards(tmp_path, range(60), frames, 70_000)
    assert (first.stat().st_mtime_ns, last.read_bytes()) == (modification_time, content)
    with pytest.raises(StaleShardError):
        write_video_shards(tmp_path, range(5, 60), frames, 70_000)
    assert not first.exists()


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((24, 40, 3), "u1"),
        ((24, 40, 2), "f4"),
        ((130, 200, 3), "u1"),
        ((192, 129, 1), "u1"),
        ((9, 2000, 5), "u2"),
        ((130, 130, 4), "f4"),
    ],
)
def test_a_crop_equals_the_frame_slice_in_every_sample(tmp_path, shape, dtype):
    frames = (generate_noise(12, *shape) * 251.5).astype(int).astype(dtype)
    clips = Clips(
        output_directory := write_video_shards(tmp_path, range(12), frames, max(8 * frames[0].nbytes, 30_000)), "train"
    )
    assert len(clips.segments[0]) > 2 and np.array_equal(clips.read(Position(0, 0), 12).frames_THWC, frames)
    sequential_frames = [
        pixels for shard in clips.files.shards for _, pixels in read_shard_sequentially(output_directory / shard.path)
    ]
    assert np.array_equal(np.concatenate(sequential_frames), frames)

    @given(st.integers(0, 6), st.integers(0, 5), st.integers(0, shape[0] - 1), st.integers(0, shape[1] - 1), st.data())
    def check_crop(start, number, top, left, data):
        height, width = data.draw(st.tuples(st.integers(1, shape[0] - top), st.integers(1, shape[1] - left)))
        [crop] = clips.read_crops(Position(0, start), [Crop(number, top, left, height, width)])
        assert np.array_equal(crop, frames[start + number, top : top + height, left : left + width])

    check_crop()


@pytest.mark.parametrize("channels", [1, 3])
def test_jpeg_tiles_are_small_and_close_to_the_frames(tmp_path, channels):
    frames = generate_shot(0, 4, 180, 320)[..., :channels]
    clips = Clips(output_directory := write_segments(tmp_path, [frames], jpeg_quality=90), "val")
    [(_, sequential_frames)], read = (
        read_shard_sequentially(output_directory / "val-0000.tar"),
        clips.read(Position(0, 0), 4).frames_THWC,
    )
    assert np.array_equal(read, sequential_frames) and 0 < np.abs(read.astype(int) - frames).mean() < 4
    assert (tmp_path / "val-0000.tar").stat().st_size < frames.nbytes / 3


def test_a_shard_with_a_corrupt_tile_is_named_in_the_error(tmp_path):
    clips = Clips(write_segments(tmp_path, [generate_shot(0, 2, 180, 320)]), "val")
    with (tmp_path / "val-0000.tar").open("r+b") as file:
        file.seek(9000)
        file.write(bytes(20_000))
    with pytest.raises(UserError, match=r"val-0000\.tar is damaged"):
        clips.read(Position(0, 0), 2)


def test_a_truncated_shard_is_named_in_the_error(tmp_path):
    clips = Clips(write_segments(tmp_path, [generate_noise(9, 32, 32, 1)]), "val")
    (tmp_path / "val-0000.tar").write_bytes((tmp_path / "val-0000.tar").read_bytes()[:5000])
    with pytest.raises(UserError, match=r"val-0000\.tar is cut off"):
        clips.read(Position(0, 0), 9)


def test_every_clip_is_equally_likely(tmp_path):
    clips = Clips(write_segments(tmp_path, [generate_noise(length, 2, 2, 1) for length in (5, 3, 7)]), "train")
    counts = Counter(clips.draw_random_clips(5, 4000, np.random.default_rng(0)))
    assert set(counts) == {(0, 0), (2, 0), (2, 1), (2, 2)} and min(counts.values()) > 900
