"""The reduced frames that the detectors of cuts and repeats read for HD video."""

import numpy as np
from framecast.media.discovery import find_clips
from framecast.media.reader import Reader
from framecast.media.repeats import compute_block_means
from helpers import generate_pan, write_video


def test_a_preview_equals_the_block_means_of_the_full_frame(tmp_path):
    frames_THWC = 64 + generate_pan(2, 180, 320, 3).repeat(4, 1).repeat(4, 2) // 2
    [clip] = find_clips(str(write_video(tmp_path / "in.mp4", frames_THWC, 25)))
    for frame in Reader(clip, "in.mp4").iterate_frames():
        errors_HWC = frame.preview().astype(float) - compute_block_means(frame.pixels())
        assert np.abs(errors_HWC).mean() < 1.5 and abs(errors_HWC.mean()) < 0.2
