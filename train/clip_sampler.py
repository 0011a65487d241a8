"""Clip sampling with strong augmentation, for small datasets: `train.sampling=varied`."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from ..core.clips import Clips, Crop, Position
from ..core.frames import is_picture
from ..core.values import fill_nodata, to_uint8_image

_MAX_ATTEMPTS = 6
_ALWAYS_ACCEPTED_CHANGE = 6.0  # a mean frame difference of this many grey levels always passes the motion test
_FLIP_CODES = {"none": [2], "horizontal": [1, 2], "vertical": [0, 2], "both": [-1, 0, 1, 2]}  # cv2.flip; 2: no flip


@dataclass(frozen=True)
class AugmentedClipSampler:
    clips: Clips
    crop: tuple[int, int]
    pan: int
    flips: str

    def sample_clip(self, frame_indices: Sequence[int], rng: Generator) -> tuple[NDArray, NDArray]:
        """Return a crop of the frames at the ascending `frame_indices`, and their times. It may be reversed in time.

        Short videos are oversampled. Rejection sampling skips most static crops, scene cuts and repeated frames.
        """
        length = frame_indices[-1] + 1
        start_counts = np.maximum(self.clips.lengths - length + 1, 0)
        attempts = count(1)
        while True:
            segment_index = _draw_weighted_index(start_counts * self.clips.source_lengths**-0.7, rng)
            position = Position(segment_index, int(rng.integers(start_counts[segment_index])))
            is_reversed = rng.random() < 0.5
            source_indices = [length - 1 - index for index in frame_indices] if is_reversed else frame_indices
            corner_2 = rng.integers(self._get_max_corner(segment_index) + 1)
            crops = self._read_crops(position, source_indices, corner_2)
            if next(attempts) == _MAX_ATTEMPTS or _accept_clip(crops, frame_indices, rng):
                break
        if self.pan and rng.random() < 0.4:
            crops = self._read_panned_crops(position, source_indices, corner_2, rng)
        times_T = self.clips.get_times(position, length)[source_indices]
        return self._augment_frames(np.stack(crops), rng), np.abs(times_T - times_T[0])

    def sample_texture(self, rng: Generator) -> NDArray:
        """Return a random 8-bit crop. Sources are equally likely, so that photographs are drawn as often as videos."""
        segment_index = _draw_weighted_index(self.clips.lengths / self.clips.source_lengths, rng)
        corner_2 = rng.integers(self._get_max_corner(segment_index) + 1)
        position = Position(segment_index, int(rng.integers(self.clips.lengths[segment_index])))
        frames_1HWC = self._augment_frames(np.stack(self._read_crops(position, [0], corner_2)), rng)
        return to_uint8_image(fill_nodata(frames_1HWC[0]))

    def _read_crops(
        self, position: Position, frame_indices: Sequence[int], corner_2: NDArray, velocity_2: NDArray | int = 0
    ) -> list[NDArray]:
        crops = [Crop._make([index, *(corner_2 + velocity_2 * index).tolist(), *self.crop]) for index in frame_indices]
        return [*map(self.clips.normalize_frames, self.clips.read_crops(position, crops))]

    def _get_max_corner(self, segment_index: int) -> NDArray:
        """The largest row and column of a crop's top-left corner."""
        return np.subtract(self.clips.get_frame_shape(segment_index)[:2], self.crop)

    def _read_panned_crops(
        self, position: Position, source_indices: Sequence[int], corner_2: NDArray, rng: Generator
    ) -> list[NDArray]:
        """The velocity is a whole number of pixels per frame, so that no resampling is needed."""
        max_corner_2, span = self._get_max_corner(position.segment_index), max(max(source_indices), 1)
        max_speed_2 = np.minimum(max_corner_2 // span, self.pan)
        velocity_2 = np.rint(max_speed_2 * rng.random() * rng.uniform(-1, 1, 2)).astype(int)
        displacement_2 = velocity_2 * span
        first_corner_2 = np.clip(
            corner_2 - displacement_2 // 2, np.maximum(-displacement_2, 0), max_corner_2 - np.maximum(displacement_2, 0)
        )
        return self._read_crops(position, source_indices, first_corner_2, velocity_2)

    def _augment_frames(self, frames_THWC: NDArray, rng: Generator) -> NDArray:
        """Flip and transpose as `flips` allows. Pictures also get colour augmentation; measured values do not."""
        channels, flip_code, colour_draw = frames_THWC.shape[3], int(rng.choice(_FLIP_CODES[self.flips])), rng.random()
        is_transposed = self.flips == "both" and self.crop[0] == self.crop[1] and rng.random() < 0.3
        if not is_picture(frames_THWC):
            frames_THWC = np.flip(frames_THWC, [(1, 2), 1, 2, ()][flip_code + 1])
            return frames_THWC.swapaxes(1, 2) if is_transposed else frames_THWC
        mixing_CC = np.eye(channels)[rng.permutation(channels)] if colour_draw < 0.5 else np.eye(channels)
        gain = rng.uniform(0.8, 1.25)
        mixing_CC = (np.full_like(mixing_CC, 1 / channels) if colour_draw < 0.05 else mixing_CC) * gain
        augmented_frames = []
        for frame_HWC in frames_THWC:
            frame_HWC = cv2.flip(frame_HWC, flip_code) if flip_code < 2 else frame_HWC
            augmented_frames.append(cv2.transform(cv2.transpose(frame_HWC) if is_transposed else frame_HWC, mixing_CC))
        return np.reshape(augmented_frames, frames_THWC.shape)


def _draw_weighted_index(weights_N: NDArray, rng: Generator) -> int:
    return int(rng.choice(len(weights_N), p=weights_N / weights_N.sum()))


def _accept_clip(crops: list[NDArray], frame_indices: Sequence[int], rng: Generator) -> bool:
    """Accept with a probability that grows with motion. Uneven change rates indicate a cut or a repeated frame."""
    if len(crops) < 2:
        return True
    subsampled_THWC = np.stack([to_uint8_image(crop[::8, ::8]) for crop in crops]).astype(np.float32)
    changes_T = np.abs(np.diff(subsampled_THWC, axis=0)).mean((1, 2, 3))
    rates_T = changes_T / np.diff(frame_indices) ** 0.7
    return bool(rates_T.min() > rates_T.max() / 3 and rng.random() < changes_T.max() / _ALWAYS_ACCEPTED_CHANGE)
