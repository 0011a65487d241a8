"""The settings of the family `sprites`. The defaults are those of `shipped:digits-sprites`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

from ...core.errors import require
from ...core.frames import FrameShape
from ..local_windows import plan_local_windows
from ..spec import ClipSpec, FamilySettings, Stage
from ..windows import Segment

MAX_FRAME_PIXELS = 256 * 256  # shifting a sprite is a matrix product, whose cost is cubic in the frame's side
_OPTIMISER: dict[str, object] = {
    "learning_rate": 2e-3,
    "betas": (0.9, 0.99),
    "weight_decay": 0.01,
    "clip_gradients": 1.0,
    "schedule": "cosine",
    "warmup_steps": 50,
}


@dataclass(frozen=True)
class SpritesSettings(FamilySettings):
    stages: ClassVar = (Stage("stochastic", predicts=True, classic=_OPTIMISER),)
    parts: ClassVar = {"trajectory_prior": ("prior_width", "prior_depth")}
    inherent_tasks: ClassVar = ("fractions",)  # a trajectory is linear between whole frames
    family: str = "sprites"

    sprite_count: int = 2
    prior_width: int = 192
    prior_depth: int = 3
    ahead: int = 10  # the length of an autoregressive block, in frames
    side_frames: int = 5  # context frames on each side of a gap; extrapolation reads twice as many

    def plan(self, context_times: list[float], target_times: Iterable[float], clip: ClipSpec) -> Iterator[Segment]:
        return plan_local_windows(context_times, target_times, self.ahead, self.side_frames)

    def get_lookahead(self, clip: ClipSpec) -> tuple[float, int]:
        return 0, 2 * self.side_frames - 1

    def check(self, frame: FrameShape | None) -> None:
        self.check_numbers(may_be_zero=())
        self.check_maximum(8, "sprite_count")
        self.check_maximum(1024, "prior_width")
        self.check_maximum(64, "prior_depth")
        require(2 <= self.side_frames <= 16, f"model.side_frames must be in [2, 16], got {self.side_frames}.")
        require(
            frame is None or frame.height * frame.width <= MAX_FRAME_PIXELS,
            f"model.family=sprites requires frames of at most {MAX_FRAME_PIXELS} pixels, got {frame}. Set data.size.",
        )
