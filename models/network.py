"""What a model family implements, for the training loop and for `predict`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from math import ceil
from typing import Any, ClassVar, NamedTuple, Protocol

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ..core.frames import normalize_pixels
from .hardware import copy_to_device
from .spec import ClipSpec, FamilySettings
from .windows import Window

FLOW_STRIDE = 4  # pixels per cell of a batch's ground-truth flow
INTERPOLATION_CONTEXT = 4  # frames, half of them on each side of the gap


class Batch(NamedTuple):
    """Frames are in [0,1]. Times are in frames, and each clip's earliest is 0."""

    context_BTHWC: Tensor
    context_times_BT: Tensor
    target_BTHWC: Tensor
    target_times_BT: Tensor
    seeds_B: Tensor  # a clip's noise depends only on its seed, not on the worker or the micro-batch
    # Synthetic scenes only: ground-truth flow in pixels, from each context and then target frame to each context frame
    flows_BFT2HW: Tensor | None = None
    known_BTHWC: Tensor | None = None  # False at nodata pixels of the targets, which hold the nearest valid value
    single_gap: bool = False  # whether no context frame lies between any two targets of a clip
    actions_BLA: Tensor | None = None  # row t is taken at time t

    def map_tensors(self, function: Callable[[Tensor], Tensor]) -> Batch:
        return Batch._make(function(value) if isinstance(value, Tensor) else value for value in self)

    def mask_nodata(self, predicted_BTHWC: Tensor) -> Tensor:
        """Replace nodata pixels by the target's values, so that they have zero error and no gradient."""
        if self.known_BTHWC is None:
            return predicted_BTHWC
        return torch.where(self.known_BTHWC, predicted_BTHWC, self.target_BTHWC)


def draw_seeded_noise(seeds: Iterable[int], shape: Sequence[int], device: torch.device) -> Tensor:
    """`[len(seeds), *shape]`, drawn on the CPU so that a seed gives the same noise on every device."""
    generators = (torch.Generator().manual_seed(seed) for seed in seeds)
    return copy_to_device(
        torch.stack([torch.randn(tuple(shape), generator=generator) for generator in generators]), device
    )


type SampleFunction = Callable[[Sequence[Any], Tensor, Tensor, Sequence[Sequence[int]], float], Iterator[Tensor]]


class WindowPredictor(Protocol):
    """The methods of `Network` that predict one window."""

    def split_targets(self, window: Window, pixel_count: int) -> list[list[float]]: ...

    def sample(
        self,
        context: Sequence[Any],
        context_times_T: Tensor,
        target_times_T: Tensor,
        seed_groups: Sequence[Sequence[int]],
        temperature: float,
    ) -> Iterator[Tensor]: ...


class Network(nn.Module, ABC):
    has_fixed_shapes: ClassVar[bool] = False  # whether each block sees only a few input shapes in training
    # Whether `forward` can be replayed as a CUDA graph: its Python code depends only on the batch's shapes.
    supports_cuda_graphs: ClassVar[bool] = False
    has_independent_targets: ClassVar[bool] = False  # whether a frame is the same whichever others are requested

    def __init__(self, settings: FamilySettings, clip: ClipSpec) -> None:
        super().__init__()
        self.settings = settings
        self.clip = clip
        self.stage = settings.stages[0].name
        # The completed fraction of the stage. In training it is a scalar tensor, which is updated in place.
        self.progress: float | Tensor = 0.0

    @property
    @abstractmethod
    def stochastic(self) -> bool:
        """Whether samples differ from one another."""

    def set_stage(self, stage: str) -> None:
        """Switch to a stage, and freeze what it does not train. Changes no weight."""
        self.stage = stage

    def start_stage(self, stage: str) -> None:
        """Call `set_stage`, and initialize the stage's weights. It is not called when training resumes."""
        self.set_stage(stage)

    def convert_weights(self, source_network: Network) -> dict[str, Tensor]:
        """The weights of `source_network` (`train.start_from`), converted to this network's shapes."""
        return source_network.state_dict()

    @abstractmethod
    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """The current stage's `loss` and its component terms."""

    def encode_frame(self, frame_HWC: NDArray) -> Any:
        """Convert a frame to a context item of `sample`. All windows share the result, so it can cache features."""
        return torch.from_numpy(normalize_pixels(frame_HWC)).to(next(self.parameters()).device)

    @abstractmethod
    def sample(
        self,
        context: Sequence[Any],
        context_times_T: Tensor,
        target_times_T: Tensor,
        seed_groups: Sequence[Sequence[int]],
        temperature: float,
    ) -> Iterator[Tensor]:
        """Yield one window's targets for each seed group: `[S,T,H,W,C]`, one sample per seed, not clamped."""

    def get_max_targets(self, pixel_count: int) -> int:
        """The maximum number of targets per call of `sample`. Temporal attention is quadratic in that number."""
        return 4 * self.clip.length

    def split_targets(self, window: Window, pixel_count: int) -> list[list[float]]:
        """Split `window.targets` into one list per call of `sample`."""
        pass_count = ceil(len(window.targets) / self.get_max_targets(pixel_count))
        return [window.targets[offset::pass_count] for offset in range(pass_count)]

    def get_flow_reuse_predictor(self) -> WindowPredictor:
        """For `reuse_flow=True`: a faster approximation that shares flow between nearby targets, if there is one."""
        return self

    @property
    def reads_actions(self) -> bool:
        """Whether it implements `bind_actions`, and takes the actions of data that has them."""
        return False

    def bind_actions(self, actions_LA: Tensor) -> SampleFunction:
        """`sample`, given one window's actions. Row t is taken at time t."""
        raise NotImplementedError

    @property
    def can_interpolate(self) -> bool:
        """Whether it implements `interpolate`."""
        return False

    def interpolate(self, frames_BTCHW: Tensor, times_BT: Tensor, target_times_BU: Tensor) -> Tensor:
        """`[B*U,C,H,W]`: the frames of `sample` for many gaps at once, with static shapes and no host reads.

        `times_BT` is sorted, and a target reads only the `INTERPOLATION_CONTEXT` frames around it.
        """
        raise NotImplementedError

    def predict_from_posterior(self, batch: Batch) -> Tensor | None:
        """The targets, decoded from the mean of a posterior that has seen them. None if there is no such posterior."""
        return None

    def list_blocks(self) -> Iterable[nn.Module]:
        """The repeated submodules, which are the units of compilation and of activation checkpointing."""
        return []

    def reconstruct(self, frames_BTHWC: Tensor) -> Tensor:
        """Needed only by a family with a stage that does not predict."""
        raise NotImplementedError
