"""NPVP's settings. The defaults are the published sizes for 64x64 frames."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from ...core.errors import require
from ...core.frames import FrameShape
from ..spec import MAX_UNITS, FamilySettings, Stage

_PREDICTOR_OPTIMISER: dict[str, object] = {"weight_decay": 0.01, "clip_gradients": 1.0, "schedule": "cosine"}
_AUTOENCODER_KEYS = ("base_width", "halvings", "residual_stages", "attention_units", "mean", "std", "output")
_PREDICTOR_KEYS = (
    *("encoder_blocks", "decoder_blocks", "heads", "window", "conv_expansion", "mlp_width", "event_width"),
    *("fourier_features", "residual", "last_frame_mask", "event_as_query"),
)
_MAX_GRID_SIDE = 256
_MAY_BE_ZERO = {
    "residual_stages",
    "encoder_blocks",
    "fourier_features",
    "dropout",
    "stochastic_depth",
    "pixel_weight",
    "feature_weight",
    "kl_weight",
    "best_of",
    "shared_noise",
}


@dataclass(frozen=True)
class NpvpSettings(FamilySettings):
    stages: ClassVar = (
        Stage("autoencoder", predicts=False, classic={"betas": (0.5, 0.999)}, fast={"learning_rate": 1e-2}),
        Stage("deterministic", predicts=True, classic=_PREDICTOR_OPTIMISER),
        Stage("stochastic", predicts=True, classic=_PREDICTOR_OPTIMISER),
    )
    parts: ClassVar = {"autoencoder": _AUTOENCODER_KEYS, "predictor": (*_AUTOENCODER_KEYS, *_PREDICTOR_KEYS)}
    fast: ClassVar = {"pixel_weight": 1.0, "feature_weight": 0.0, "pixel_error": "l1+rms", "tune_autoencoder": True}
    family: str = "npvp"

    # Autoencoder. Frames go in as (x - mean) / std.
    base_width: int = 64
    halvings: int = 3
    residual_stages: int = 2
    attention_units: bool = True
    mean: tuple[float, ...] = (0.5,)
    std: tuple[float, ...] = (1.0,)
    output: Literal["tanh", "sigmoid"] = "tanh"

    # Predictor
    encoder_blocks: int = 4
    decoder_blocks: int = 8
    heads: int = 8
    window: int = 4
    conv_expansion: int = 4
    mlp_width: int = 1024
    event_width: int = 256
    fourier_features: int = 256  # 0 feeds in the raw coordinates
    fourier_time_scale: float = 10.0
    fourier_space_scale: float = 10.0
    dropout: float = 0.1
    stochastic_depth: float = 0.1
    residual: bool = False  # predict the difference from a cross-fade of the context; not in the paper
    last_frame_mask: bool = False  # the authors' encoder mask, which their checkpoints need

    # Eq. 4
    pixel_weight: float = 0.01
    pixel_error: Literal["l1", "rms", "l1+rms"] = "l1"  # rms is per frame, and corresponds to PSNR
    feature_weight: float = 1.0
    kl_weight: float = 1e-8
    initial_log_variance: float = -6.0

    # Not in the paper
    output_bias: float = 0.0  # added to the decoder's initial output bias; a negative value starts darker
    tune_autoencoder: bool = False  # keep training the autoencoder in the predictor's stages
    best_of: int = 0  # train on the best of this many prior samples instead of one posterior sample
    shared_noise: int = 0  # the number of noise values, tiled over z; 0 is one per element
    event_as_query: bool = False  # add z to the decoder's initial query, so that it also reaches the values

    @property
    def feature_width(self) -> int:
        return self.base_width * 2**self.halvings

    def check(self, frame: FrameShape | None) -> None:
        self.check_numbers(_MAY_BE_ZERO, signed=("initial_log_variance", "mean", "output_bias"))
        require(
            self.feature_width <= MAX_UNITS,
            f"The feature width, model.base_width x 2^model.halvings, must be <= {MAX_UNITS}, "
            f"got {self.base_width} x 2^{self.halvings}.",
        )
        for key in ("dropout", "stochastic_depth"):
            require(getattr(self, key) < 1, f"model.{key} must be < 1, got {getattr(self, key)}.")
        require(
            self.pixel_weight + self.feature_weight > 0,
            "model.pixel_weight or model.feature_weight must be > 0, got 0 for both.",
        )
        require(
            self.pixel_weight > 0 or not self.tune_autoencoder,
            "model.tune_autoencoder requires model.pixel_weight > 0, got 0. The features would collapse to zero.",
        )
        require(
            self.base_width >= 4 or not self.attention_units,
            f"model.attention_units requires model.base_width >= 4, got {self.base_width}.",
        )
        require(
            self.feature_width % self.heads == 0,
            f"model.heads must divide the feature width, base_width x 2^halvings = {self.feature_width}, "
            f"got {self.heads}.",
        )
        self._check_normalisation()
        if frame is not None:
            self._check_frame(frame)

    def _check_normalisation(self) -> None:
        require(len(self.mean) in (1, 3), f"model.mean must have 1 or 3 values, got {len(self.mean)}.")
        require(
            len(self.std) == len(self.mean),
            f"model.std must have as many values as model.mean ({len(self.mean)}), got {len(self.std)}.",
        )
        min_output = -1 if self.output == "tanh" else 0
        for mean, std in zip(self.mean, self.std, strict=True):
            require(
                mean + min_output * std <= 0 and mean + std >= 1,
                f"model.output={self.output} cannot reach both black and white with model.mean={mean} and "
                f"model.std={std}: its range must include [0, 1], got [{mean + min_output * std:g}, {mean + std:g}].",
            )

    def _check_frame(self, frame: FrameShape) -> None:
        require(len(self.mean) in (1, frame.channels), f"model.mean has 3 values, but the frames are {frame}.")
        require(
            max(frame[:2]) >> self.halvings <= _MAX_GRID_SIDE,
            f"data.size is {frame.width}x{frame.height}, which leaves over {_MAX_GRID_SIDE} features a side. "
            "Lower it, or raise model.halvings.",
        )
        multiple = 2**self.halvings * self.window
        require(
            frame.height % multiple == 0 and frame.width % multiple == 0 and min(frame[:2]) >= 2 ** (self.halvings + 1),
            f"data.size is {frame.width}x{frame.height}, but with model.halvings={self.halvings} and "
            f"model.window={self.window} each side must be a multiple of {multiple}, and at least "
            f"{max(multiple, 2 ** (self.halvings + 1))}.",
        )
