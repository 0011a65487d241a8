"""What the families share that predict the next frames one step at a time, from a fixed number of frames."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

from ...core.errors import require
from ...core.frames import FrameShape
from ..spec import ClipSpec, FamilySettings, UnsupportedRequestError
from ..windows import Segment, Window, build_segment

# OpenSTL's settings: Adam with a one-cycle schedule, whose last rate is its first over 10,000.
OPENSTL_OPTIMISER: dict[str, object] = {"batch_size": 16, "schedule": "onecycle", "final_learning_rate": 4e-9}


@dataclass(frozen=True)
class RolloutSettings(FamilySettings):
    supports_any_times: ClassVar = False
    context_frames: int = 10

    def plan(self, context_times: list[float], target_times: Iterable[float], clip: ClipSpec) -> Iterator[Segment]:
        if not (targets := list(target_times)):
            return
        context, last_time = context_times[-self.context_frames :], context_times[-1]
        if targets[0] < last_time:
            raise UnsupportedRequestError(f"A {self.family} model only predicts the future.")
        offsets = [round(time - last_time, 2) for time in (*context, *targets)]
        if offsets[: self.context_frames] != [*range(1 - self.context_frames, 1)] or any(time % 1 for time in offsets):
            raise UnsupportedRequestError(
                f"This {self.family} model predicts whole frames after {self.context_frames} consecutive frames "
                f"(model.context_frames), got {len(context)} frames over a time of {last_time - context[0]:g}, and a "
                f"first target {targets[0] - last_time:g} after them."
            )
        yield build_segment(context_times, targets, [Window(context, targets)])

    def get_lookahead(self, clip: ClipSpec) -> tuple[float, int]:
        return 0, self.context_frames

    def check_mask(self, context_times: list[float], target_times: list[float]) -> None:
        require(
            [*context_times, *target_times] == [*range(len(context_times) + len(target_times))]
            and len(context_times) == self.context_frames,
            f"this {self.family} model learns to predict the future from {self.context_frames} frames "
            f"(model.context_frames). Use a mask such as predict-{self.context_frames}-{self.context_frames}.",
        )

    def check_frame_multiple(self, frame: FrameShape | None, multiple: int, key: str) -> None:
        require(
            frame is None or frame.height % multiple == frame.width % multiple == 0,
            f"With model.{key}={getattr(self, key)}, each side must be a multiple of {multiple}, got {frame}.",
        )
