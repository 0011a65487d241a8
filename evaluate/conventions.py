"""Metric conventions of different papers. Their effect on a score exceeds many published improvements."""

from collections.abc import Collection
from typing import Literal, NamedTuple


class Convention(NamedTuple):
    pooled_error: bool = False  # a clip's PSNR comes from its mean error, not from its frames' PSNRs
    window: Literal["gaussian", "box"] = "gaussian"  # "box" implies the sample covariance
    padded: bool = False  # SSIM includes the border, with zero padding
    value_range: float = 1.0
    luma: bool = False  # SSIM is taken on 8-bit luma
    binary_sources: tuple[str, ...] = ()  # datasets whose pixels are rounded to 0 or 1 before SSIM
    summed_errors: bool = False  # MSE and MAE are sums over a frame's values, and not means
    unclamped_errors: bool = False  # MSE and MAE are taken before predictions are clamped, and other metrics after
    lpips_side: int | None = None
    lpips_as_trained: bool = False  # grey stays in [0,1], and RGB has the dataset's normalisation

    @property
    def window_side(self) -> int:
        return 11 if self.window == "gaussian" else 7


CONVENTIONS = {
    "standard": Convention(),
    "npvp": Convention(padded=True, lpips_as_trained=True),
    "mcvd": Convention(pooled_error=True, luma=True, binary_sources=("smmnist",), lpips_side=128),
    "openstl": Convention(window="box", value_range=2.0, summed_errors=True, unclamped_errors=True),
}
PIXEL_ERRORS = ("mse", "mae")


def describe_clamping(convention: str, metrics: Collection[str]) -> dict[str, bool]:
    """The protocol entry for unclamped errors. Results without it used clamped predictions, and are not comparable."""
    applies = CONVENTIONS[convention].unclamped_errors and any(metric in PIXEL_ERRORS for metric in metrics)
    return {"unclamped_errors": True} if applies else {}
