"""Output paths, `.npy` layouts, disk usage and cancellation."""

import itertools
import os
import signal
import threading
from fractions import Fraction

import numpy as np
import pytest
from framecast.core.errors import UserError
from framecast.media.array_writer import ArrayLayout, ArrayWriter
from framecast.media.clock import Clock
from framecast.media.reader import InputFrame
from framecast.media.writer import WriterCheckpoint
from framecast.predict import planning, predict_video
from framecast.predict.timeline import Timeline, count_output_frames
from helpers import generate_noise, generate_pan, write_video
from hypothesis import given
from hypothesis import strategies as st


@pytest.fixture
def input_path(tmp_path):
    np.save(tmp_path / "in.npy", generate_pan(3, 32, 32, 3))
    return tmp_path / "in.npy"


@pytest.mark.parametrize("name", ["x.mp3", "x.WAV", "x.txt", "x.zarr", "x.h5", "x.3gp", "x.png", "x.parquet"])
def test_an_unsupported_suffix_creates_no_directory(input_path, name):
    with pytest.raises(UserError, match=f"--out {name} has the unsupported suffix"):
        predict_video(input_path, input_path.with_name(name), rate=2)
    assert list(input_path.parent.iterdir()) == [input_path]


@pytest.mark.parametrize("name", ["x.mp3/", "rate1.5x", "frames.v2"])
def test_a_directory_name_may_contain_a_dot(input_path, name):
    predict_video(input_path, f"{input_path.parent}/{name}", rate=2)
    assert len(list((input_path.parent / name).glob("*.png"))) == 6


@pytest.mark.parametrize("axes", ["THW", "TWH", "HWT", "TCHW", "CTHW", "TNHW", "NTHWC", "NCTHW"])
def test_every_axis_order_is_written_into_one_file_of_the_final_size(tmp_path, axes):
    frames_NTHWC = generate_noise(2 if "N" in axes else 1, 11, 4, 5, 3 if "C" in axes else 1).astype(np.float32)
    is_appended = axes[0] == "T" and "N" not in axes
    with (tmp_path / "out.npy").open("w+b") as file:
        writer = ArrayWriter(
            file, ArrayLayout(axes, len(frames_NTHWC), 9 if is_appended else 11), False, True, WriterCheckpoint()
        )
        for frames_THWC in frames_NTHWC:
            for index, frame_HWC in enumerate(frames_THWC):
                writer.write(index, frame_HWC.view)
            writer.end(11)
    assert np.array_equal(np.load(tmp_path / "out.npy"), np.einsum(f"NTHWC->{axes}", frames_NTHWC))
    assert (tmp_path / "out.npy").stat().st_size == 128 + frames_NTHWC.nbytes


def test_an_array_larger_than_the_disk_fails_at_the_first_frame(tmp_path):
    with (tmp_path / "out.npy").open("w+b") as file, pytest.raises(OSError, match=r"needs [\d,]+ bytes, and .* free"):
        ArrayWriter(file, ArrayLayout("THWC", 1, 10**15), False, True, WriterCheckpoint()).write(
            0, generate_noise(8, 8, 3).view
        )
    assert (tmp_path / "out.npy").stat().st_size == 0


@given(st.integers(2, 60), st.fractions(Fraction(1, 4), 8, max_denominator=1001), st.booleans())
def test_the_output_frame_count_is_known_in_advance(frame_count, factor, loop):
    frames = ((InputFrame(index, float(index), None), False) for index in range(frame_count))
    entries = list(Timeline(Clock(Fraction(25), True, frame_count)).resample(frames, factor, True, loop))
    assert [entry.position for entry in entries if entry.position is not None] == [
        *range(count_output_frames(frame_count, factor))
    ]
    assert all(entry.time < next_entry.time for entry, next_entry in itertools.pairwise(entries))


def test_a_signal_stops_the_reader_thread_inside_a_long_interval(tmp_path, monkeypatch):
    input_path = write_video(tmp_path / "in.mkv", generate_pan(5, 32, 32, 3), 10, [0, 1, 2, 200_000, 200_001])
    entry_counter, detect_cuts = itertools.count(), planning.annotate_cuts

    def count_entries(entries):
        for entry in entries:
            if next(entry_counter) == 1000:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)
            yield entry

    monkeypatch.setattr(planning, "annotate_cuts", lambda entries: detect_cuts(count_entries(entries)))
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)  # as the command line does
    try:
        with pytest.raises(KeyboardInterrupt):
            predict_video(input_path, tmp_path / "out.mp4", fps=100)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    assert next(entry_counter) < 500_000  # of 2 million
    assert os.listdir(tmp_path) == ["in.mkv"]
