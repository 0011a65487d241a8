"""ConvLSTM's settings. The defaults are OpenSTL's for Moving MNIST."""

from dataclasses import dataclass
from typing import ClassVar

from ...core.errors import require
from ...core.frames import FrameShape
from ..custom.rollout import OPENSTL_OPTIMISER, RolloutSettings
from ..spec import Stage


@dataclass(frozen=True)
class ConvLstmSettings(RolloutSettings):
    stages: ClassVar = (Stage("deterministic", predicts=True, classic=OPENSTL_OPTIMISER | {"learning_rate": 5e-4}),)
    parts: ClassVar = {"module": ("widths", "kernel_size", "patch_size")}
    needs_all_targets: ClassVar = True
    family: str = "convlstm"

    widths: tuple[int, ...] = (128, 128, 128, 128)  # one for each layer
    kernel_size: int = 5
    patch_size: int = 4
    # Scheduled sampling: the probability of feeding a true frame falls from 1 to 0 over this fraction of the steps.
    teacher_forcing: float = 0.4

    def check(self, frame: FrameShape | None) -> None:
        self.check_numbers(may_be_zero={"teacher_forcing"})
        self.check_maximum(1, "teacher_forcing")
        require(1 <= len(self.widths) <= 64, f"model.widths must have 1 to 64 values, got {len(self.widths)}.")
        require(self.kernel_size in range(1, 32, 2), f"model.kernel_size must be odd and < 32, got {self.kernel_size}.")
        self.check_frame_multiple(frame, self.patch_size, "patch_size")
