"""A torch `Dataset` of the shards' clips, for a custom training loop."""

from os import PathLike

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from ..core.clips import Clips, Position
from ..core.errors import format_suggestion, require
from ..core.shards import SPLITS
from ..core.storage import resolve_location
from ..core.values import normalize_values


class ClipDataset(Dataset[dict[str, Tensor]]):
    """`frames` is float32 `[T,C,H,W]` in [0,1], and `times` is `[T]`, in frames from 0.

    A clip starts every `stride` frames. By default they do not overlap, and are those that evaluation scores.
    Measured values are fractions of the dataset's range, and NaN where there is no data.
    """

    def __init__(
        self, shards: str | PathLike[str], split: str = "train", length: int = 20, stride: int | None = None
    ) -> None:
        require(split in SPLITS, f"split cannot be {split}. {format_suggestion(str(split), SPLITS)}")
        self.length, self.stride = length, length if stride is None else stride
        for name, value in (("length", self.length), ("stride", self.stride)):
            require(isinstance(value, int | np.integer), f"{name} must be an integer, got {value!r}.")
            require(value >= 1, f"{name} must be >= 1, got {value}.")
        self.clips = Clips(resolve_location(str(shards)), split)
        self.clips.require_length(length, "A clip")
        clip_counts = np.maximum((self.clips.lengths - length) // self.stride + 1, 0)
        self.first_clip_indices = np.concatenate([[0], clip_counts.cumsum()])  # one per segment, then the total

    def __len__(self) -> int:
        return int(self.first_clip_indices[-1])

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        clip_index = range(len(self))[index]
        segment_index = int(self.first_clip_indices.searchsorted(clip_index, side="right")) - 1
        clip = self.clips.read(
            Position(segment_index, int(clip_index - self.first_clip_indices[segment_index]) * self.stride), self.length
        )
        frames_THWC = normalize_values(clip.frames_THWC, self.clips.manifest.range)
        frames_TCHW = torch.from_numpy(frames_THWC).movedim(-1, 1).contiguous()
        return {"frames": frames_TCHW, "times": torch.tensor(clip.times_T, dtype=torch.float32)}
