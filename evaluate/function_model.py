"""A function that is scored in the role of `Model.predict`."""

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.errors import require
from ..core.frames import FrameShape, normalize_pixels
from ..core.values import get_float_dtype
from ..models.families import CUSTOM
from ..models.spec import ClipSpec, ModelSpec
from .tasks import MAX_TASK_FRAMES

_MAX_PIXEL_VALUE = 10  # a network may overshoot 1, but larger values indicate a range of 0 to 255


class FunctionModel:
    """Wraps `(context, times, target_times) -> frames`, which is called once per clip and chooses the sample count."""

    stochastic = True  # assumed, since a function does not declare it
    batch_size: int | None = None
    description = "a Python function"

    def __init__(self, function: Callable[..., Any], frame: FrameShape) -> None:
        self.function, self.name = function, getattr(function, "__name__", type(function).__name__)
        self.clip = ClipSpec(frame, 2 * MAX_TASK_FRAMES, 1)
        self.spec = ModelSpec(CUSTOM.settings(family="function"), self.clip, "deterministic")
        self.samples: int | None = None
        self.digest = hashlib.sha256()

    @property
    def checksums(self) -> dict[str, str]:
        """A function has no weights, so the checksum of its predictions identifies it."""
        return {"frames": self.digest.hexdigest()}

    def load(self, device: str, precision: str) -> FunctionModel:
        from ..models.hardware import choose_device

        self.device = choose_device(device)  # for the metrics
        return self

    def predict(
        self,
        context: NDArray,
        times: NDArray,
        target_times: NDArray,
        _samples: int,
        seed: int,
        _temperature: float,
        _value_range: object,
        clamp: bool,
        actions: object = None,
    ) -> NDArray:
        import torch

        from ..models.seeding import seed_global_generators

        with torch.no_grad(), seed_global_generators(seed, self.device):
            output = self.function(context.copy(), times.copy(), target_times.copy())
        if isinstance(output, torch.Tensor):
            output = (output.float() if output.is_floating_point() else output).detach().cpu()
        output, expected_shape = np.asarray(output), (len(target_times), *context.shape[1:])
        require(
            output.shape[-4:] == expected_shape
            and output.ndim <= 5
            and output.size
            and output.dtype.kind in ("uf" if context.dtype == np.uint8 else "uif"),
            f"{self.name} must return uint8 or float frames [U,H,W,C], here {[*expected_shape]}, or samples of them "
            f"[S,U,H,W,C]. It gave {output.dtype} {[*output.shape]}.",
        )
        frames_SUHWC = output.reshape(-1, *expected_shape)
        if context.dtype == np.uint8:
            frames_SUHWC = self._validate_pixels(normalize_pixels(frames_SUHWC), clamp)
        self.samples = self.samples or len(frames_SUHWC)
        require(
            len(frames_SUHWC) == self.samples,
            f"{self.name} must give the same number of samples for each clip, got {self.samples} "
            f"and then {len(frames_SUHWC)}.",
        )
        self.digest.update(frames_SUHWC.tobytes())
        return frames_SUHWC if context.dtype == np.uint8 else frames_SUHWC.astype(get_float_dtype(context.dtype))

    def _validate_pixels(self, frames: NDArray, clamp: bool) -> NDArray:
        require(np.isfinite(frames).all(), f"{self.name} gives pixels that are not numbers.")
        require(
            frames.max() < _MAX_PIXEL_VALUE,
            f"{self.name} gives floats up to {frames.max():.0f}, and white is 1. Divide them by 255.",
        )
        return frames.clip(0, 1) if clamp else frames
