"""The `model` section for a custom class."""

import inspect
import json
import re
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ...core.errors import UserError, require
from ...core.frames import FrameShape
from ..custom_class import CustomClass
from ..spec import FamilySettings, Stage

_NUMBER_PATTERN = r"-?(0|[1-9][0-9]{0,30})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?"
_TORCH_MODULE = "torch.nn.modules.module"  # whose `forward` only raises
_ADAMW = {"optimiser": "adamw", "learning_rate": 1e-3}  # Muon suits only some networks, so it is opt-in


@dataclass(frozen=True)
class CustomSettings(FamilySettings):
    stages: ClassVar = (Stage("deterministic", predicts=True, classic=_ADAMW, fast=_ADAMW),)
    parts: ClassVar = {"module": ("options",)}
    options: dict[str, Any] = field(default_factory=dict)  # the class's keyword arguments

    def __post_init__(self) -> None:
        object.__setattr__(self, "options", _parse_option_value(self.options))

    def check(self, frame: FrameShape | None) -> None:
        require(
            re.fullmatch(r"\w+(\.\w+)*:\w+", self.family),
            f"model.family must name a custom class as in my_package.nets:Net, got {self.family}.",
        )

    def check_code(self, code: CustomClass) -> None:
        has_forward = "forward" in {
            name for base in code.module_class.__mro__ if base.__module__ != _TORCH_MODULE for name in vars(base)
        }
        require(
            has_forward or (hasattr(code.module_class, "compute_loss") and hasattr(code.module_class, "sample")),
            f"{self.family} must define forward, or both compute_loss and sample.",
        )
        try:
            inspect.signature(code.module_class.__init__).bind("self", "frame", **self.options)
        except TypeError as error:
            raise UserError(f"model.options do not match the signature {self.family}(frame, ...): {error}.") from None


def _parse_option_value(value: Any) -> Any:
    """Convert numeric and boolean strings, recursively. Recipe values are strings, and options have no schema."""
    if isinstance(value, dict):
        return {key: _parse_option_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return tuple(map(_parse_option_value, value))
    if isinstance(value, str) and re.fullmatch(f"{_NUMBER_PATTERN}|[Tt]rue|[Ff]alse", value):
        return json.loads(value.lower())
    return value
