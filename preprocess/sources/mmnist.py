"""Moving MNIST (Srivastava et al., 2015): two digits at a constant speed, which the walls reflect."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from ...core.errors import require
from ...media.arrays import ArrayFile
from ...media.files import File, Listing
from ...media.frame_sources import FrameChunk
from ...media.movies import translate_read_errors
from ..source import Plan, WorkItem
from .smmnist import CANVAS_SIDE, FRAME_RATE, Count, StochasticMovingMnist

TEST_FILE = "mnist_test_seq.npy"
_STEP = 0.1  # per frame, as a fraction of a digit's range of positions


class MovingMnist(StochasticMovingMnist):
    """If the input has `TEST_FILE`, its first `test_sequences` sequences are the test split."""

    frames: Annotated[int, Field(ge=20, le=1000)] = 20
    test_sequences: Count = 10_000

    def find(self) -> Listing:
        if self.input is None or not (test_file := _find_test_file((listing := self.list_input_files()).files)):
            return super().find()
        _count_test_sequences(test_file)
        return Listing([*self.find_digit_files(listing), test_file], listing.skipped)

    def plan(self, listing: Listing) -> Plan:
        plan = super().plan(listing)
        if not _find_test_file(listing.files):
            plan.notes.append(f"The input has no {TEST_FILE}, so the test split is not the published benchmark's.")
        return plan

    def plan_split(self, listing: Listing, split: str, notes: list[str]) -> list[WorkItem]:
        if split != "test" or not (test_file := _find_test_file(listing.files)):
            return super().plan_split(listing, split, notes)
        count = min(self.test_sequences, _count_test_sequences(test_file))
        return self.plan_sequences(split, count, partial(self.read_test_file, test_file))

    def read_test_file(self, file: File, indices: range) -> Iterator[FrameChunk]:
        with _open_test_file(file).open() as stack:
            for index in indices:
                frames_THWC = np.stack([*map(self.frame_transform, stack.iterate_frames(index))])
                yield FrameChunk(f"test/{index}", 0, [frame / FRAME_RATE for frame in range(stack.length)], frames_THWC)

    def render_sequence(self, digits_2HW: NDArray[np.uint8], random: np.random.Generator) -> NDArray[np.uint8]:
        frames_THWC, side = np.zeros((self.frames, CANVAS_SIDE, CANVAS_SIDE, 1), np.uint8), digits_2HW.shape[1]
        for digit_HW in digits_2HW:
            start_2, angle = random.random(2), 2 * np.pi * random.random()
            positions_T2 = (compute_trajectory(start_2, angle, self.frames) * (CANVAS_SIDE - side)).astype(int)
            for frame_HWC, (top, left) in zip(frames_THWC, positions_T2.tolist(), strict=True):
                window_HW = frame_HWC[top : top + side, left : left + side, 0]
                np.maximum(window_HW, digit_HW, out=window_HW)
        return frames_THWC


def compute_trajectory(start_2: NDArray, angle: float, frame_count: int) -> NDArray:
    """`[T,2]`: the top and left in [0,1]. A digit that passes a wall stops on it for that frame, and turns."""
    position_2, velocity_2, positions = start_2, _STEP * np.array([np.sin(angle), np.cos(angle)]), []
    for _ in range(frame_count):
        positions.append(position_2 := (position_2 + velocity_2).clip(0, 1))
        velocity_2 = np.where(position_2 % 1 == 0, -velocity_2, velocity_2)
    return np.stack(positions)


def _find_test_file(files: list[File]) -> File | None:
    return next((file for file in files if file.full_name.lower().endswith(f"/{TEST_FILE}")), None)


def _open_test_file(file: File) -> ArrayFile:
    return ArrayFile(file.name, file, FRAME_RATE, "TNHW")


def _count_test_sequences(file: File) -> int:
    with translate_read_errors(file.name), _open_test_file(file).open() as stack:
        _open_test_file(file).read_length_and_rate()  # raises if the file is truncated
        require(
            (stack.axes, stack.length, stack.dtype) == ("TNHW", 20, np.uint8),
            f"it must be uint8 [20,N,64,64], got {stack.dtype} {[stack.sizes[axis] for axis in stack.axes]}",
        )
        return stack.clip_count
