"""The masks and `frame_step` of `demo-halves`, which is scored on frames that it never trains on."""

import numpy as np
import torch
from framecast.core.clips import Clips
from framecast.train.augmentation import SpatialAugmentation
from framecast.train.loader import Loader
from framecast.train.masks import parse_mask
from helpers import write_segments


def test_withheld_frames_are_never_trained_on_and_continuous_times_are_fractional(tmp_path):
    numbered_frames = np.arange(25, dtype=np.uint8)[:, None, None, None] * np.ones((4, 4, 1), np.uint8)
    clips = Clips(write_segments(tmp_path, [numbered_frames]), "train")
    masks = [parse_mask(name, 10) for name in ("random-4-7", "continuous-4-7")]
    loader = Loader(clips, masks, 8, None, 2, SpatialAugmentation(), [0], slice(None))
    for step in range(20):
        context, times, target, target_times, *_ = loader.read(step)
        frame_indices = torch.cat([context, target], 1)[..., 0, 0, 0].float()
        times, steps = torch.cat([times, target_times], 1), (frame_indices - frame_indices.amin(1, keepdim=True)) / 2
        scale = times.max() / 9
        assert not (frame_indices % 2).any() and torch.allclose(times, steps * scale)
        assert 0.25 <= scale < 1 if step % 2 else scale == 1
