"""Tasks, metrics, baselines and reports."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from .compare import compare_runs
    from .library import evaluate_model

__all__ = ["compare_runs", "evaluate_model"]
__getattr__, __dir__, _ = lazy_loader.attach(
    __name__, submod_attrs={"compare": ["compare_runs"], "library": ["evaluate_model"]}
)
