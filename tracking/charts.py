"""Assigning metrics to MLflow runs. The dashboard draws one chart per metric, in sections sorted by name."""

import re
from collections.abc import Iterator, Mapping

from ..core.events import Metrics

_CURVES = "curves"  # it sorts before test, train and val
_VALIDATION_CURVES = {  # these names sort together, so the dashboard shows them side by side
    "val_psnr": re.compile(r"val/([^/]+)/(?:model/psnr/mean|psnr)"),
    "val_psnr_posterior": re.compile(r"val/([^/]+)/posterior/psnr/mean"),
    "val_sample_diversity": re.compile(r"val/([^/]+)/model/diversity/mean"),
}
_SCORE = re.compile(r"[\w-]+/[^/]+/(?P<method>\w+)/\w+/(mean|best)")


def derive_chart_metrics(event: Metrics, stage_steps: Mapping[str, int]) -> Iterator[Metrics]:
    """Yield the metrics to log for `event`, for its stage's run and for the parent run.

    `stage_steps` has each training stage's step count, in order. The parent run's step continues across stages.
    """
    if event.stage is None:
        yield event._replace(values=drop_baseline_scores(event.values))
    elif event.stage not in stage_steps:
        yield event
    else:
        curves = {f"{_CURVES}/loss": value for name, value in event.values.items() if name == "train/loss"}
        curves |= {
            f"{_CURVES}/{curve}.{match[1]}": value
            for curve, pattern in _VALIDATION_CURVES.items()
            for name, value in event.values.items()
            if (match := pattern.fullmatch(name))
        }
        # Baseline scores are constant, and a best-of-N score over a validation's few samples is uninformative.
        model_values = {
            name: value for name, value in drop_baseline_scores(event.values).items() if not name.endswith("/best")
        }
        yield event._replace(values=curves | model_values)
        step_offset = sum(list(stage_steps.values())[: list(stage_steps).index(event.stage)])
        scores = {
            name: value for name, value in model_values.items() if _SCORE.fullmatch(name) and "/diversity/" not in name
        }
        yield Metrics(None, step_offset + event.step, curves | scores)


def drop_baseline_scores(values: Mapping[str, float]) -> dict[str, float]:
    return {
        name: value
        for name, value in values.items()
        if not (score := _SCORE.fullmatch(name)) or score["method"] == "model"
    }
