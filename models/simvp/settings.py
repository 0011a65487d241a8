"""SimVP's settings. The defaults are OpenSTL's for Moving MNIST."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from ...core.errors import require
from ...core.frames import FrameShape
from ..custom.rollout import OPENSTL_OPTIMISER, RolloutSettings
from ..spec import Stage

INCEPTION_GROUPS = 8


@dataclass(frozen=True)
class SimVpSettings(RolloutSettings):
    stages: ClassVar = (Stage("deterministic", predicts=True, classic=OPENSTL_OPTIMISER | {"learning_rate": 1e-3}),)
    parts: ClassVar = {
        "module": ("context_frames", "translator", "width", "halvings", "translator_width", "translator_depth")
    }
    fast: ClassVar = {"initial_layer_scale": 0.3, "zero_readout": True}
    family: str = "simvp"

    translator: Literal["gsta", "inception"] = "gsta"  # of the second paper, and of the first
    width: int = 64  # OpenSTL's hid_S
    halvings: int = 2  # half of N_S
    translator_width: int = 512  # hid_T
    translator_depth: int = 8  # N_T
    stochastic_depth: float = 0.0  # of gsta's last block; it rises linearly from 0 at the first
    initial_layer_scale: float = 0.01  # of gsta's residual branches
    zero_readout: bool = False  # start by predicting black frames; not in the papers

    def check(self, frame: FrameShape | None) -> None:
        self.check_numbers(may_be_zero={"stochastic_depth"})
        self.check_maximum(8, "halvings")
        require(self.stochastic_depth < 1, f"model.stochastic_depth must be < 1, got {self.stochastic_depth}.")
        require(self.translator_depth >= 2, f"model.translator_depth must be >= 2, got {self.translator_depth}.")
        multiples = (INCEPTION_GROUPS, 2 * INCEPTION_GROUPS) if self.translator == "inception" else (2, 1)
        for key, multiple in zip(("width", "translator_width"), multiples, strict=True):
            value = getattr(self, key)
            require(value % multiple == 0, f"model.{key} must be a multiple of {multiple}, got {value}.")
        self.check_frame_multiple(frame, 2**self.halvings, "halvings")
