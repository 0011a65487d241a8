"""The settings that legacy models stored, and the migration of their weights' names."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from ...core.errors import require
from ...core.frames import FrameShape
from ..spec import ClipSpec, FamilySettings
from ..warp.settings import WarpSettings
from ..windows import Planner, Segment

ATTENTION_HEAD_WIDTH = 32


def detect_legacy_family(values: Mapping[str, Any]) -> str | None:
    """For a stored `model` section. Legacy models were stored as the family `warp`, with keys that identify them."""
    if values.get("family") != "warp":
        return None
    if {"depth", "variety"} & values.keys():
        return Warp1Settings.family
    return LegacyWarpSettings.family if values.get("layers") or values.get("sketcher_depth") else None


@dataclass(frozen=True)
class Warp1Settings(FamilySettings):
    stages: ClassVar = WarpSettings.stages
    parts: ClassVar = {}
    renamed_weights: ClassVar = {
        **WarpSettings.renamed_weights,
        r"^painter\.spread\.": "synthesis.noise_scale.",
        r"^painter\.": "synthesis.",
    }
    any_size: ClassVar = True
    family: str = "warp1"

    width: int = 16  # at the finest level
    depth: int = 2  # residual blocks at each coarser level
    absolute_weight: float = 1.0  # this and `variety` were loss weights
    variety: float = 0.35

    def plan(self, context_times: list[float], target_times: Iterable[float], clip: ClipSpec) -> Iterator[Segment]:
        return Planner(clip.length, clip.block_context, side_frames=2, any_gap=True).plan(context_times, target_times)

    def check(self, frame: FrameShape | None) -> None:
        self.check_numbers(may_be_zero=("absolute_weight", "variety"))
        self.check_maximum(1024, "width")
        self.check_maximum(64, "depth")


@dataclass(frozen=True)
class LegacyWarpSettings(WarpSettings):
    renamed_weights: ClassVar = {
        **WarpSettings.renamed_weights,
        r"^sketcher\.read\.": "denoiser.input_projection.",
        r"^sketcher\.read_evidence\.": "denoiser.noisy_sample_projection.",
        r"^sketcher\.certainty\.": "denoiser.noise_embedding.",
        r"^sketcher\.hand_on\.": "denoiser.hidden_projection.",
        r"^sketcher\.(blocks\.\d+)\.timing\.": r"denoiser.\1.modulation.",
        r"^sketcher\.(blocks\.\d+)\.outs\.": r"denoiser.\1.output_projections.",
        r"^sketcher\.": "denoiser.",
        r"^pathfinder\.read\.": "trajectory_prior.input_projection.",
        r"^pathfinder\.read_x\.": "trajectory_prior.x_projection.",
        r"^pathfinder\.layers\.": "trajectory_prior.blocks.",
        r"^pathfinder\.": "trajectory_prior.",
    }
    successor_family: ClassVar = "warp"
    family: str = "warp-legacy"

    # The layered mode.
    layers: int = 0
    path_width: int = 192
    path_depth: int = 3
    contrast_weight: float = 0.0  # a loss weight

    # The motion denoiser.
    sketcher_width: int = 192
    sketcher_depth: int = 0
    samples_by: Literal["denoising", "crps"] = "denoising"
    least_noise: float = 0.25  # the standard deviations at the two ends of the noise schedule
    most_noise: float = 6.0
    passes: int = 8  # denoising steps

    @classmethod
    def migrate_values(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        return dict(values)

    def check(self, frame: FrameShape | None) -> None:
        loss_weights = "absolute_weight", "match_weight", "ssim_weight", "contrast_weight"
        self.check_numbers((*loss_weights, "refiner_levels", "sampler_depth", "best_of", "layers", "sketcher_depth"))
        self.check_architecture()
        self.check_maximum(8, "layers")
        self.check_maximum(1024, "path_width", "sketcher_width")
        self.check_maximum(64, "path_depth", "sketcher_depth")
        require(
            self.sketcher_width % ATTENTION_HEAD_WIDTH == 0,
            f"model.sketcher_width must be a multiple of {ATTENTION_HEAD_WIDTH}, got {self.sketcher_width}.",
        )
