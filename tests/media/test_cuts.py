"""Scene cut detection."""

import cv2
import numpy as np
import pytest
from framecast.media.cuts import mark_cuts, split_into_shots
from framecast.media.discovery import find_clips
from framecast.media.images import FrameTransform
from framecast.media.movies import Movie
from helpers import generate_noise, generate_pan

FRAMES = generate_pan(12, 40, 56, 3)


def find_shots(frames, frame_step=1):
    return split_into_shots(list(mark_cuts((frame_step * time, frame) for time, frame in enumerate(frames))))


def test_a_fast_pan_a_fade_and_constant_noise_are_not_cuts():
    fading = (FRAMES[:1] * np.linspace(1, 0.4, 3)[:, None, None, None]).astype(np.uint8)
    for frames in (generate_pan(20, 48, 64, 1)[[0, 19]], fading, generate_noise(5, 48, 64, 3)):
        assert find_shots(frames) == [range(len(frames))]
    assert len(find_shots(np.stack([FRAMES[0], 0 * FRAMES[0], 0 * FRAMES[0] + 255]))) == 3


@pytest.mark.slow
def test_real_videos_have_the_expected_shot_count(sample_data):
    for name, shot_count in {"nasa_13013.mp4": 2, "pigs_in_a_polka.gif": 1, "big_buck_bunny_432_433.webm": 1}.items():
        movie = Movie(find_clips(str(sample_data / "videos" / name))[0], name)
        assert (
            len(find_shots(np.stack([frame for _, frame in movie.iterate_frames(FrameTransform((96, 128), 3))])))
            == shot_count
        )


@pytest.mark.parametrize("length", [1, 2])
def test_a_flash_is_not_a_cut_but_a_brighter_shot_is(length):
    frames = FRAMES // 3
    frames[4 : 4 + length] += 160
    assert len(find_shots(frames)) == 1
    frames[4:] = 160 + FRAMES[4:, ::-1, ::-1] // 3
    assert find_shots(frames) == [range(4), range(4, 12)]


def test_a_long_gap_in_a_drive_is_not_a_cut(sample_data):
    drive = [cv2.imread(path, cv2.IMREAD_COLOR_RGB) for path in sorted((sample_data / "kitti-128").rglob("*.png"))]
    assert [len(find_shots(pair, frame_step=21)) for pair in zip(drive, drive[21:], strict=False)] == [1] * 57
    assert len(find_shots([drive[0], generate_pan(1, 128, 128, 3)[0]], frame_step=21)) == 2
