"""Fades, dissolves and fences are not scene cuts."""

import cv2
import numpy as np
import pytest
from footage import generate_shot
from framecast.media.cuts import mark_cuts
from helpers import generate_noise

FIRST_SHOT, SECOND_SHOT = generate_shot(0, 12), generate_shot(1, 12)


def find_cuts(frames):
    return np.flatnonzero(list(mark_cuts(enumerate(frames)))).tolist()


def blend_shots(first, second, step_count):
    weights = np.clip((np.arange(len(first)) - 1) / step_count, 0, 1)[:, None, None, None]
    return (first * (1 - weights) + second * weights).astype(np.uint8)


@pytest.mark.parametrize("step_count", [3, 6])
@pytest.mark.parametrize(
    "shots",
    [(FIRST_SHOT, SECOND_SHOT), (FIRST_SHOT, 0 * FIRST_SHOT), (0 * FIRST_SHOT, FIRST_SHOT)],
    ids=["dissolve", "fade out", "fade in"],
)
def test_a_dissolve_or_a_fade_is_not_a_cut(shots, step_count):
    assert find_cuts(blend_shots(*shots, step_count)) == []


def test_a_cut_with_one_blended_frame_is_still_a_cut():
    assert find_cuts(blend_shots(FIRST_SHOT, SECOND_SHOT, 2)) == [2, 3]


def test_a_cut_during_a_fade_is_still_a_cut():
    frames = np.concatenate([FIRST_SHOT[:5], SECOND_SHOT[5:]])
    assert find_cuts(blend_shots(frames, 0 * frames, 20)) == [5]


@pytest.mark.parametrize(("bar_spacing", "speed"), [(8, 6), (9, 6), (6, 8)])
def test_a_pan_past_a_fence_is_not_a_cut(bar_spacing, speed):
    scene = cv2.resize(generate_noise(9, 20, 3), (240, 108), interpolation=cv2.INTER_CUBIC)
    scene[15:95, np.arange(240) % bar_spacing < 3] = 255
    frames = np.stack([scene[:, time * speed : time * speed + 144] for time in range(8)])
    assert find_cuts(frames) == []
    frames[4:] = frames[4:, ::-1, ::-1]
    assert find_cuts(frames) == [4]
