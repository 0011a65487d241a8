"""KTH, KITTI, BAIR and Cityscapes, as archives and in their common extracted layouts."""

import os
import shutil
import tarfile
from functools import partial
from pathlib import Path

import av
import numpy as np
import psutil
import pytest
from footage import (
    build_numbered_frame,
    decode_frame_numbers,
    generate_shot,
    run_preprocess,
    write_image,
    write_video,
    write_zip,
)
from framecast.core.clips import Clips, Position
from framecast.core.errors import UserError
from framecast.core.storage import resolve_location
from framecast.media.decord_video import DecordVideo
from framecast.media.files import list_files
from framecast.media.frame_sources import VideoFile
from framecast.media.images import FrameTransform
from framecast.preprocess.decoder import DECODER
from framecast.preprocess.sources.kth import parse_ranges
from helpers import generate_noise
from PIL import Image
from tfrecord import TFRecordWriter

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cluster")]
DRIVE = "2011_09_26_drive_0052_sync"


def compute_frame_errors(frames, expected):
    return np.abs(frames.astype(int) - expected).mean((1, 2, 3))


def assert_equal_up_to_resampling(frames, expected):
    assert frames.shape == expected.shape and compute_frame_errors(frames, expected).max() < 4
    assert compute_frame_errors(frames, expected).mean() < compute_frame_errors(frames[1:], expected[:-1]).mean()


def test_the_real_kth_ranges_have_the_published_counts(sample_data):
    ranges = parse_ranges((sample_data / "kth/00sequences.txt").read_bytes())
    counts = [
        sum(len(video_ranges) for name, video_ranges in ranges.items() if (int(name[6:8]) > 16) == is_test)
        for is_test in (False, True)
    ]
    assert counts == [1528, 863] and len(ranges) == 599


def test_real_kth_is_the_same_zipped_unpacked_and_extracted(sample_data, tmp_path):
    kth = sample_data / "kth"
    for action in ("boxing", "handclapping"):
        write_zip(tmp_path / f"zips/{action}.zip", kth / action)
    for avi in kth.glob("*/*.avi"):
        name = avi.stem.removesuffix("_uncomp")
        with av.open(avi) as file:
            for number, frame in enumerate(file.decode(video=0), 1):
                write_image(
                    tmp_path / f"full/{avi.parent.name}/{avi.stem}/image_{number}.png", frame.to_ndarray(format="rgb24")
                )
                small = frame.to_image().crop((20, 0, 140, 120)).resize((64, 64), Image.Resampling.LANCZOS)
                write_image(
                    tmp_path / f"small/{avi.parent.name}/{name}/image-{number:03d}_64x64.png", np.asarray(small)
                )
    for form in ("zips", "full", "small"):
        shutil.copy(kth / "00sequences.txt", tmp_path / form)

    reference = run_preprocess("kth", kth, tmp_path / "plain")
    assert reference.manifest.frame == (64, 64, 1) and reference.manifest.flips == "both" and not reference.damaged
    assert reference.list_segments("person01_handclapping_d2") == [
        ("train", first, length) for first, length in [(0, 162), (162, 120), (357, 115), (472, 78)]
    ]
    for form in ("zips", "full"):
        assert (
            run_preprocess("kth", tmp_path / form, tmp_path / f"{form}-out").list_checksums()
            == reference.list_checksums()
        )
    small = run_preprocess("kth", tmp_path / "small", tmp_path / "small-out")
    for name in reference.samples:
        assert_equal_up_to_resampling(small.frames(name), reference.frames(name))


def test_decord_gives_the_frames_that_pyav_does(tmp_path):
    write_video(tmp_path / "generated.avi", list(generate_shot(0, 60, 120, 160)), "mpeg4", options={"bf": "2"})
    real_paths = Path(os.environ.get("FRAMECAST_SHARED", tmp_path), "data/kth").glob("*/*.avi")
    for path in (tmp_path / "generated.avi", *real_paths):
        [file] = list_files(resolve_location(str(path))).files
        decord_chunks, pyav_chunks = (
            list(DECODER.read("", partial(source_class("", file).read, FrameTransform(None, 3)), 60))
            for source_class in (DecordVideo, VideoFile)
        )
        assert 2 <= len(decord_chunks) < len(pyav_chunks)  # batches
        actual = [item for batch in decord_chunks for item in enumerate(batch.times, batch.first)]
        assert actual == [(frame.first, *frame.times) for frame in pyav_chunks]
        with av.open(path) as video:  # FFmpeg's default colour conversion, as in third-party extracted frames
            expected_frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
        assert np.array_equal(np.concatenate([batch.pixels_THWC for batch in decord_chunks]), expected_frames)
    assert any("decord" in library.path for library in psutil.Process(DECODER.child[0].pid).memory_maps())


def test_a_truncated_kth_video_is_reported(sample_data, tmp_path):
    content = (sample_data / "kth/boxing/person01_boxing_d1_uncomp.avi").read_bytes()
    (tmp_path / "person01_boxing_d4_uncomp.avi").write_bytes(content[: len(content) * 2 // 3])
    stored = run_preprocess("kth", tmp_path, tmp_path / "out")
    kept = len(stored.frames("person01_boxing_d4"))
    assert 200 < kept < 300 and f"promises 360 frames, and it has {kept}" in stored.damaged["person01_boxing_d4"]


def test_kth_splits_by_person_and_stores_each_video_once(tmp_path):
    wide = [
        np.pad(build_numbered_frame(number, 120), ((0, 0), (20, 20), (0, 0)), constant_values=255)
        for number in range(12)
    ]
    for person in (1, 5, 16, 17, 21):
        write_video(tmp_path / f"in/avis/person{person:02d}_jogging_d1_uncomp.avi", wide, "mpeg4")
    write_zip(tmp_path / "in/jogging.zip", tmp_path / "in/avis")
    for number in range(30, 34):
        write_image(
            tmp_path / f"in/running_no_empty/person02_running_d1_uncomp_no_empty_1/image_{number}.png",
            build_numbered_frame(number),
        )
    ranges = [
        "person01_jogging_d1 \t frames\t7-10, 2-4",
        "person02_running_d1 frames 1-2",
        "person05_jogging_d1 *missing*",
    ]
    (tmp_path / "in/00sequences.txt").write_text("\r\n".join(ranges))

    stored = run_preprocess("kth", tmp_path / "in", tmp_path / "out")
    persons = [[int(name[6:8]) for name in stored.sources(split)] for split in ("train", "val", "test")]
    assert persons == [[1, 2, 16], [5], [17, 21]]
    assert decode_frame_numbers(stored.frames("person01_jogging_d1")) == [1, 2, 3, 6, 7, 8, 9]
    assert decode_frame_numbers(stored.frames("person05_jogging_d1")) == list(range(12))
    assert decode_frame_numbers(stored.frames("person02_running_d1_no_empty_1")) == [30, 31, 32, 33]
    assert run_preprocess("kth", tmp_path / "in", tmp_path / "svg", last_train_person=20).sources("test") == [
        "person21_jogging_d1"
    ]


def test_real_kitti_is_the_same_zipped_unpacked_and_extracted(sample_data, tmp_path):
    reference = run_preprocess("kitti", sample_data / "kitti", tmp_path / "plain")
    assert reference.frames(DRIVE).shape == (12, 128, 128, 3)
    forms = [write_zip(tmp_path / f"{DRIVE}.zip", sample_data / "kitti"), sample_data / "kitti/2011_09_26" / DRIVE]
    for index, form in enumerate(forms):
        assert run_preprocess("kitti", form, tmp_path / str(index)).list_checksums() == reference.list_checksums()
    small = run_preprocess("kitti", sample_data / "kitti-128", tmp_path / "small").frames(DRIVE)
    assert len(small) == 78
    assert_equal_up_to_resampling(small[:12], reference.frames(DRIVE))


def test_kitti_stores_one_camera_and_records_its_test_drives(tmp_path):
    drives = [f"2011_09_26_drive_{index:04d}_sync" for index in range(8)]
    for index, drive in enumerate(drives):
        for camera in range(4):
            for number in range(3):
                image = np.pad(build_numbered_frame(10 * camera + number), ((0, 0), (60 + index, 60 + index), (0, 0)))
                write_image(tmp_path / f"in/2011_09_26/{drive}/image_0{camera}/data/{number:010d}.png", image)
    stored = run_preprocess("kitti", tmp_path / "in", tmp_path / "out")
    assert all(decode_frame_numbers(stored.frames(drive)) == [20, 21, 22] for drive in drives)
    assert [len(stored.sources(split)) for split in ("train", "val", "test")] == [2, 2, 4]
    assert f"test_drives: {', '.join(stored.sources('test'))}" in stored.manifest.notes
    named = run_preprocess("kitti", tmp_path / "in", tmp_path / "named", test_drives="2011_09_26_drive_0003")
    assert named.sources("test") == [drives[3]]
    with pytest.raises(UserError, match="test_drives names 2011_09_26_drive_0099"):
        run_preprocess("kitti", tmp_path / "in", tmp_path / "wrong", test_drives="2011_09_26_drive_0099")


def write_trajectories(path, trajectories):
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = TFRecordWriter(str(path))
    for frames in trajectories:
        record = {}
        for step, frame in enumerate(frames):
            record[f"{step}/image_aux1/encoded"] = (frame.tobytes(), "byte")
            record[f"{step}/image_main/encoded"] = (bytes(frame.size), "byte")
            record[f"{step}/action"], record[f"{step}/endeffector_pos"] = (
                ([step, 0.0, 0.0, frame[0, 0, 0]], "float"),
                ([0.0] * 3, "float"),
            )
        writer.write(record)
    writer.close()


def test_bair_is_the_same_in_every_form(tmp_path):
    videos, root = generate_noise(23, 30, 64, 64, 3), tmp_path / "records/softmotion30_44k"
    for split, first, last in [("train", 0, 8), ("train", 9, 10), ("train", 11, 20), ("test", 21, 22)]:
        write_trajectories(root / f"{split}/traj_{first}_to_{last}.tfrecords", videos[first : last + 1])
        for index in range(first, last + 1):
            for step, frame in enumerate(videos[index]):
                write_image(tmp_path / f"npvp/{split}/example_{index}/{step:04d}.png", frame)
                write_image(tmp_path / f"svg/{split}/traj_{first}_to_{last}/{index - first + 1}/{step}.png", frame)
    with tarfile.open(tmp_path / "bair.tar", "w") as tar:
        tar.add(root, root.name)
    for form in ("bair.tar", "records", "npvp", "svg"):
        stored = run_preprocess("bair", tmp_path / form, tmp_path / f"{form}-out")
        for split, expected in {"train": [*range(19), 20], "val": [19], "test": [21, 22]}.items():
            frames = [samples[0]["npy"] for samples in stored.samples.values() if samples[0]["split"] == split]
            assert np.array_equal(frames, videos[expected]), (form, split)
        assert not stored.skipped and not stored.damaged
        assert stored.manifest.action_size == (4 if form in ("bair.tar", "records") else None)
    actions_TA = Clips(resolve_location(str(tmp_path / "records-out")), "test").read_actions(Position(1, 5), 3)
    assert actions_TA.tolist() == [[step, 0, 0, videos[22, step, 0, 0, 0]] for step in (5, 6, 7)]


def test_a_corrupt_bair_record_does_not_affect_the_others(tmp_path):
    videos, path = generate_noise(4, 30, 64, 64, 3), tmp_path / "in/train/traj_0_to_3.tfrecords"
    write_trajectories(path, videos)
    content = bytearray(path.read_bytes())
    content[len(content) * 3 // 8] ^= 1
    path.write_bytes(content[:-99])
    stored = run_preprocess("bair", tmp_path / "in", tmp_path / "out")
    assert np.array_equal([stored.frames(name) for name in stored.samples], videos[[0, 2]])
    assert "checksum" in stored.skipped["train/traj_0_to_3/1"] and "after 3" in stored.damaged["train/traj_0_to_3"]


def write_snippet(root, split, sequence, first, count):
    for number in range(first, first + count):
        name = f"{split}/{sequence.split('_')[0]}/{sequence}_{number:06d}_leftImg8bit.png"
        write_image(root / name, np.pad(build_numbered_frame(number, 256), ((0, 0), (128, 128), (0, 0))))


def test_cityscapes_is_split_at_numbering_gaps(tmp_path):
    snippets = [
        ("train", "bochum_000000", 95),
        ("train", "bochum_000000", 200),
        ("val", "lindau_000003", 0),
        ("test", "bonn_000001", 7),
    ]
    for snippet in snippets:
        write_snippet(tmp_path / "in/leftImg8bit_sequence", *snippet, 30)
    stored = run_preprocess("cityscapes", write_zip(tmp_path / "sequences.zip", tmp_path / "in"), tmp_path / "out")
    assert stored.manifest.frame == (128, 128, 3) and len(stored.samples) == 4 and not stored.damaged
    for split, sequence, first in snippets:
        name = f"{split}/{sequence}_{first:06d}"
        assert stored.list_segments(name) == [(split, 0, 30)] and decode_frame_numbers(stored.frames(name)) == list(
            range(first, first + 30)
        )
    assert (
        run_preprocess("cityscapes", tmp_path / "in", tmp_path / "unpacked").list_checksums() == stored.list_checksums()
    )

    next((tmp_path / "in").rglob("bonn_000001_000017*")).unlink()
    next((tmp_path / "in").rglob("lindau_000003_000029*")).unlink()
    incomplete = run_preprocess("cityscapes", tmp_path / "in", tmp_path / "holed")
    assert incomplete.damaged == {
        "test/bonn_000001_000007": "image 17 is missing",
        "val/lindau_000003_000000": "it lacks 1 of a snippet's 30 frames, before frame 0 or after frame 28",
    }
    assert incomplete.list_segments("test/bonn_000001_000007") == [("test", 0, 10), ("test", 11, 19)]


def test_the_single_frame_cityscapes_package_is_recognised(tmp_path):
    for index in range(3):
        write_snippet(tmp_path / "leftImg8bit", "train", f"aachen_{index:06d}", 19, 1)
    with pytest.raises(UserError, match="plain leftImg8bit package"):
        run_preprocess("cityscapes", tmp_path, tmp_path / "out")


def test_a_truncated_archive_is_reported(tmp_path):
    write_video(tmp_path / "avis/person01_boxing_d1_uncomp.avi", 3, "mpeg4")
    path = write_zip(tmp_path / "in/boxing.zip", tmp_path / "avis")
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(UserError, match=r"boxing\.zip: the archive cannot be read to its end"):
        run_preprocess("kth", tmp_path / "in", tmp_path / "out")
