"""warp's settings. The defaults are those of `shipped:general`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from ...core.errors import require
from ...core.frames import FrameShape
from ..local_windows import plan_local_windows
from ..spec import ClipSpec, FamilySettings, Stage
from ..windows import Segment
from .migration import RENAMED_KEYS, RENAMED_WEIGHTS, drop_removed_keys

LEVEL_COUNT = 5  # of the feature pyramid; each level has half the resolution of the one before
FLOW_LEVEL = 2  # the level of the flow estimator's output
_MAX_WIDTH, _MAX_DEPTH = 1024, 64
_OPTIMISER: dict[str, object] = {
    "learning_rate": 2e-3,
    "betas": (0.9, 0.99),
    "weight_decay": 0.01,
    "clip_gradients": 1.0,
    "schedule": "cosine",
    "warmup_steps": 50,
}
_FLOW_KEYS = ("stride", "width", "matcher_width")
_ARCHITECTURE_KEYS = (
    *(*_FLOW_KEYS, "pairs", "refiner_levels", "refiner_widths", "refiner_depths"),
    *("sampler_width", "sampler_depth"),
)


@dataclass(frozen=True)
class WarpSettings(FamilySettings):
    stages: ClassVar = (
        Stage("deterministic", predicts=True, classic=_OPTIMISER),
        Stage("stochastic", predicts=True, classic=_OPTIMISER),
    )
    parts: ClassVar = {
        **dict.fromkeys(("encoder", "flow_estimator"), _FLOW_KEYS),
        **dict.fromkeys(("time_embedding", "refiners"), _ARCHITECTURE_KEYS),
        "sampler": (*_ARCHITECTURE_KEYS, "side_frames"),
    }
    renamed_keys: ClassVar = RENAMED_KEYS
    renamed_weights: ClassVar = RENAMED_WEIGHTS
    any_size: ClassVar = True
    accepts_grey: ClassVar = True
    inherent_tasks: ClassVar = ("fractions",)  # its time features are ratios of intervals
    family: str = "warp"

    stride: int = 2  # of the finest feature level, in pixels
    width: int = 16  # channels of the finest feature level
    matcher_width: int = 64  # hidden channels of the flow estimator
    pairs: int = 1  # pairs of source frames that each target blends
    refiner_levels: tuple[int, ...] = (2, 1, 0)
    refiner_widths: tuple[int, ...] = (96, 64, 32)
    refiner_depths: tuple[int, ...] = (3, 2, 2)
    motion_pixels: int = 320  # in thousands; a larger frame is downscaled for everything but synthesis
    ahead: int = 3  # the length of an autoregressive block, in frames
    side_frames: int = 2  # context frames on each side of a gap; extrapolation reads twice as many

    sampler_width: int = 192
    sampler_depth: int = 0  # residual blocks in the motion sampler's bottleneck; 0 gives a deterministic model
    best_of: int = 0  # train on the best of this many samples of each clip; 0 trains a calibrated ensemble by CRPS

    ssim_weight: float = 0.0
    absolute_weight: float = 1.0  # of the mean absolute error, which is added to the root mean square error
    match_weight: float = 0.05  # of the flow estimator's photometric loss

    @classmethod
    def migrate_values(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        return drop_removed_keys(cls.rename_keys(values))

    def plan(self, context_times: list[float], target_times: Iterable[float], clip: ClipSpec) -> Iterator[Segment]:
        return plan_local_windows(context_times, target_times, self.ahead, self.side_frames)

    def get_lookahead(self, clip: ClipSpec) -> tuple[float, int]:
        return 0, 2 * self.side_frames - 1

    def check_stage(self, stage: str) -> None:
        require(
            stage != "stochastic" or self.sampler_depth,
            "train.stages.stochastic.steps > 0 requires model.sampler_depth > 0, got 0.",
        )

    def check(self, frame: FrameShape | None) -> None:
        loss_weights = "absolute_weight", "match_weight", "ssim_weight"
        self.check_numbers(may_be_zero=(*loss_weights, "refiner_levels", "sampler_depth", "best_of"))
        self.check_architecture()

    def check_architecture(self) -> None:
        require(2 <= self.side_frames <= 16, f"model.side_frames must be in [2, 16], got {self.side_frames}.")
        require(self.stride in (1, 2), f"model.stride must be 1 or 2, got {self.stride}.")
        require(self.pairs in (1, 3), f"model.pairs must be 1 or 3, got {self.pairs}.")
        levels = list(self.refiner_levels)
        lengths = [len(levels), len(self.refiner_widths), len(self.refiner_depths)]
        require(
            len(set(lengths)) == 1,
            f"model.refiner_levels, refiner_widths and refiner_depths must have equal lengths, got {lengths}.",
        )
        require(
            {*levels} == {*range(FLOW_LEVEL + 1)} and sorted(levels, reverse=True) == levels,
            f"model.refiner_levels must descend through every level from {FLOW_LEVEL} to 0, got {levels}.",
        )
        require(self.sampler_width % 2 == 0, f"model.sampler_width must be even, got {self.sampler_width}.")
        self.check_maximum(_MAX_WIDTH, "width", "matcher_width", "sampler_width", "refiner_widths")
        self.check_maximum(_MAX_DEPTH, "sampler_depth")
        depth = sum(self.refiner_depths)
        require(depth <= _MAX_DEPTH, f"The sum of model.refiner_depths must be <= {_MAX_DEPTH}, got {depth}.")
