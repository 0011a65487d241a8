"""SDVI's settings, and the requests that it can serve. The defaults are the published ones for SM-MNIST."""

from bisect import bisect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, ClassVar, Literal

from ...core.errors import require
from ...core.frames import FrameShape
from ..spec import ClipSpec, FamilySettings, Stage, UnsupportedRequestError
from ..windows import Segment, Window, build_segment, find_nearest_time

_ARCHITECTURE_KEYS = (
    *("widths", "feature_width", "latent_width", "reference_layers"),
    *("extension", "references", "spatial_sampling", "residual"),
)
_MAY_BE_ZERO = {"extension", "kl_weight", "reverse_kl_weight", "first_beta", "last_beta", "own_frames", "rms_weight"}
_TOLERANCE = 0.01  # of a frame
_BETA_RAMP, _FREE_RUNNING_RAMP = (0.2, 0.8), (0.15, 0.3)  # start and end, as fractions of the stage


def _compute_ramp(progress: Any, start: float, end: float) -> Any:
    """Linear from 0 at `start` to 1 at `end`, and constant outside. `progress` is a float or a scalar tensor."""
    fraction = (progress - start) / (end - start)
    return fraction * (fraction > 0) * (fraction < 1) + (fraction >= 1)


@dataclass(frozen=True)
class SdviSettings(FamilySettings):
    stages: ClassVar = (
        Stage(
            "stochastic",
            predicts=True,
            classic={"learning_rate": 2e-3, "betas": (0.5, 0.999), "batch_size": 32},
            fast={"learning_rate": 8e-3},
        ),
    )
    parts: ClassVar = dict.fromkeys(
        ("encoder", "reference", "inference", "posterior", "dynamics", "decoder"), _ARCHITECTURE_KEYS
    )
    fast: ClassVar = {"first_beta": 0.5, "last_beta": 0.2, "own_frames": 1.0, "rms_weight": 0.15}
    supports_any_times: ClassVar = False
    inherent_tasks: ClassVar = ("fractions",)  # it uses frame indices, and has no unit of time
    family: str = "sdvi"

    gap: int = 7
    extension: int = 1  # the paper's E: reference frames beyond each end of the gap
    references: Literal["sparse", "adjacent"] = "sparse"  # reference spacing: one whole gap, or one frame

    widths: tuple[int, ...] = (64, 128, 256, 256)  # each halves the frame
    feature_width: int = 256
    latent_width: int = 32
    reference_layers: int = 1
    spatial_sampling: bool = True

    # Eq. 1
    kl_weight: float = 0.002
    reverse_kl_weight: float = 0.001
    first_beta: float = 1.0
    last_beta: float = 0.4
    movement_weight: float | None = None  # eta; None is no mask

    # Not in the paper
    own_frames: float = 0.0  # the final fraction of clips that run free, on generated frames, without teacher forcing
    rms_weight: float = 0.0  # of each frame's RMS error; with L1 alone a small model predicts black frames
    best_of: int = 1  # the inference branch learns from the best of this many of its samples
    residual: bool = False  # decode a blending mask for the gap's end frames and a residual instead of a whole frame
    independent_noise: bool = False  # a noise vector per position, as the KL term assumes, instead of a shared one

    def check(self, frame: FrameShape | None) -> None:
        self.check_numbers(_MAY_BE_ZERO)
        require(
            self.best_of == 1 or self.own_frames, f"model.best_of={self.best_of} requires model.own_frames > 0, got 0."
        )
        require(1 <= len(self.widths) <= 10, f"model.widths must have 1 to 10 values, got {len(self.widths)}.")
        self.check_maximum(1, "first_beta", "last_beta", "own_frames")
        if frame is not None:
            multiple = 2 ** len(self.widths)
            require(
                frame.height % multiple == 0 and frame.width % multiple == 0 and min(frame[:2]) >= 2 * multiple,
                f"data.size is {frame.width}x{frame.height}, but with {len(self.widths)} model.widths each side must "
                f"be a multiple of {multiple}, and at least {2 * multiple}.",
            )

    def compute_beta(self, progress: Any) -> Any:
        return self.first_beta + (self.last_beta - self.first_beta) * _compute_ramp(progress, *_BETA_RAMP)

    def compute_free_running_fraction(self, progress: Any) -> Any:
        return self.own_frames * _compute_ramp(progress, *_FREE_RUNNING_RAMP)

    def check_mask(self, context_times: list[float], target_times: list[float]) -> None:
        interval, extension = self.gap + 1, self.extension
        start = target_times[0] - 1
        example = f"interpolate-{extension + 1}-{self.gap}-{extension + 1}"
        if self.references == "sparse":
            example = f"sparse-{self.gap}" + f"-{extension}" * (extension > 1)
        require(
            target_times == [start + index for index in range(1, interval)]
            and set(self.compute_reference_times(start, start + interval)) <= set(context_times),
            f"this sdvi model learns from every frame of a gap of {self.gap} (model.gap), and from its references. "
            f"Use {example}, and leave the stage's `targets` out.",
        )

    def compute_reference_times(self, start: float, end: float) -> list[float]:
        """The sorted times of the reference frames. The middle two are `start` and `end`."""
        spacing = (end - start) / (1 if self.references == "sparse" else self.gap + 1)
        offsets = [spacing * index for index in range(self.extension + 1)]
        return [*(start - offset for offset in reversed(offsets)), *(end + offset for offset in offsets)]

    def plan(self, context_times: list[float], target_times: Iterable[float], clip: ClipSpec) -> Iterator[Segment]:
        """One window per gap. A missing reference frame is replaced by the nearest context frame."""
        for next_index, gap_times in groupby(target_times, lambda time: bisect(context_times, time)):
            if next_index in (0, len(context_times)):
                raise UnsupportedRequestError(
                    f"An sdvi model only fills gaps, and cannot predict the {'future' if next_index else 'past'}."
                )
            start, end, targets = context_times[next_index - 1], context_times[next_index], list(gap_times)
            self.get_step_indices(start, end, targets)
            references = sorted(
                {find_nearest_time(context_times, time) for time in self.compute_reference_times(start, end)}
            )
            yield build_segment(context_times, targets, [Window(references, targets)])

    def get_step_indices(self, start: float, end: float, targets: list[float]) -> list[int]:
        """The zero-based index of each target among the gap's frames."""
        length, interval = end - start, self.gap + 1
        indices = [(time - start) / length * interval - 1 for time in targets]
        is_on_grid = all(abs(index - round(index)) <= _TOLERANCE and 0 <= round(index) < self.gap for index in indices)
        # With sparse references, a whole gap may be of any duration.
        if is_on_grid and (
            abs(length - interval) <= _TOLERANCE or (self.references, len(indices)) == ("sparse", self.gap)
        ):
            return [round(index) for index in indices]
        rate_hint = f", or multiplies the frame rate by {interval}" * (self.references == "sparse")
        raise UnsupportedRequestError(
            f"This sdvi model fills gaps of {self.gap} evenly spaced frames{rate_hint}. It was asked for "
            f"{len(targets)}, from {targets[0] - start:.4g} to {targets[-1] - start:.4g} into a gap of length "
            f"{length:.4g}."
        )
