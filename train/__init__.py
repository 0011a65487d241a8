"""One DeepSpeed loop for every model family and stage."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from .dataset import ClipDataset

__all__ = ["ClipDataset"]
__getattr__, __dir__, _ = lazy_loader.attach(__name__, submod_attrs={"dataset": ["ClipDataset"]})
