"""The requested metrics, their pretrained networks, and the reasons why any of them is unavailable."""

from typing import Any

from ..core.benchmarks import BENCHMARKS
from ..core.errors import require
from ..core.events import Notice, Report
from ..core.frames import FrameShape
from .conventions import CONVENTIONS
from .settings import MetricSettings
from .thresholds import THRESHOLD_METRICS

FVD_FRAMES = range(10, 301)
# FVD is the mean of one distance for each sample index. Each estimates the same value, so a few are enough.
FVD_SAMPLE_LIMIT = 10
_MIN_LPIPS_SIDE = 32


class MetricSuite:
    """The constructor loads the weights, so that an error in them is raised before scoring starts."""

    def __init__(self, settings: MetricSettings, source: str | None = None) -> None:
        self.settings, self.source = settings, source
        self.convention = CONVENTIONS[settings.convention]
        self.has_threshold_metric = any(metric in THRESHOLD_METRICS for metric in settings.metrics)
        require(
            settings.thresholds or not self.has_threshold_metric,
            "csi and fss need thresholds in the data's units: --threshold, or evaluate.thresholds.",
        )
        self.networks: dict[str, Any] = {}
        self.missing: dict[str, str] = {}
        if {"lpips", "fvd"} & set(settings.metrics):
            from .perceptual import FvdFeatureExtractor, Lpips, MissingWeightsError

            for metric, network in (("lpips", Lpips), ("fvd", FvdFeatureExtractor)):
                try:
                    self.networks |= {metric: network(settings)} if metric in settings.metrics else {}
                except MissingWeightsError as error:
                    self.missing[metric] = str(error)

    def report_missing(self, report: Report) -> None:
        for metric, reason in self.missing.items():
            report(Notice(f"There will be no {metric.upper()}: {reason}. The same command can add it later."))

    @property
    def protocol(self) -> dict[str, Any]:
        weights = {metric: network.record for metric, network in self.networks.items()}
        keys = {"metrics", "convention", *(["thresholds", "fss_window"] if self.has_threshold_metric else [])}
        return self.settings.model_dump(include=keys) | weights

    def find_unavailable_metrics(
        self, frame: FrameShape, frame_count: int, clip_count: int, has_gaps: bool
    ) -> dict[str, str]:
        """By metric, the reason why it cannot be computed for clips of this shape, length and count."""
        convention, side, reasons = self.convention, min(frame[:2]), {}
        if side < convention.window_side and not convention.padded:
            reasons["ssim"] = f"the frames are smaller than its window of {convention.window_side} pixels"
        if (convention.lpips_side or side) < _MIN_LPIPS_SIDE:
            reasons["lpips"] = f"it needs frames of {_MIN_LPIPS_SIDE} pixels or more a side"
        if convention.lpips_as_trained and frame.channels == 3 and self.source not in BENCHMARKS:
            reasons["lpips"] = "this convention needs a benchmark's normalisation for RGB frames"
        if frame_count not in FVD_FRAMES or clip_count < 2:
            reasons["fvd"] = f"it needs two or more clips of {FVD_FRAMES[0]} to {FVD_FRAMES[-1]} frames"
        if frame.channels not in (1, 3):
            reasons |= dict.fromkeys(("lpips", "fvd"), "it needs grey or RGB frames")
        if not has_gaps:
            reasons["lms"] = "it needs a gap"
        return {
            metric: reason for metric, reason in (reasons | self.missing).items() if metric in self.settings.metrics
        }
