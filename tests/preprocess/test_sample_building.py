"""Duplicate detection, cut filtering and sample building, without a cluster."""

import cv2
import numpy as np
from footage import generate_shot
from framecast.media.cuts import filter_cut_bursts
from framecast.preprocess.duplicates import group_duplicate_sources, record_signature
from framecast.preprocess.samples import SourceFrame, build_samples
from framecast.preprocess.source import SplitRange
from hypothesis import given
from hypothesis import strategies as st


def test_recordings_from_one_fixed_camera_are_not_duplicates():
    background, signatures = generate_shot(0, 1, 64, 64)[0], []
    for seed in range(30):
        random, frames = np.random.default_rng(seed), [background.copy() for _ in range(150)]
        centers = 32 + 24 * np.sin(random.normal(0, 0.3, (150, 2)).cumsum(0))
        for frame, center in zip(frames[30:], centers.astype(int).tolist(), strict=False):
            cv2.circle(frame, center, 6, (255, 255, 255), -1)
        list(
            record_signature(
                str(seed), (SourceFrame(number, 0, frame, True) for number, frame in enumerate(frames)), signatures
            )
        )
    assert group_duplicate_sources(signatures) == []


@given(st.lists(st.booleans(), max_size=20))
def test_only_bursts_of_three_or_more_cuts_are_dropped(cuts):
    burst_indices = {
        first + step for first in range(len(cuts)) if cuts[first : first + 3] == [True] * 3 for step in range(3)
    }
    assert list(filter_cut_bursts(cuts)) == [cut and index not in burst_indices for index, cut in enumerate(cuts)]


@given(st.sets(st.integers(0, 39)), st.lists(st.tuples(st.integers(0, 39), st.integers(1, 20))), st.integers(1, 9))
def test_overlapping_split_ranges_each_get_their_frames(frame_numbers, spans, max_frames):
    frames = (
        SourceFrame(number, number, np.full((1, 1, 1), number, np.uint8), number - 1 in frame_numbers)
        for number in sorted(frame_numbers)
    )
    cuts = [SplitRange(str(index), start, start + count) for index, (start, count) in enumerate(sorted(spans))]
    stored = [
        (split, number, index > 0 or sample.continues)
        for split, sample, pixels, _ in build_samples("a", frames, cuts, 1, 33 * max_frames)
        for index, number in enumerate(pixels.ravel().tolist())
    ]
    assert stored == [
        (cut.split, number, number > cut.start and number - 1 in frame_numbers)
        for cut in cuts
        for number in range(cut.start, cut.stop)
        if number in frame_numbers
    ]
