"""The model of a `predict` command. Loading imports torch, which takes seconds, so invalid input fails before it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..core.errors import require
from ..models.saved_model import SavedModel
from ..models.serialization import load_custom_class
from ..tracking.model_uris import open_model
from .options import PredictOptions

if TYPE_CHECKING:
    from ..models.model import Model


@dataclass
class LazyModel:
    saved: SavedModel
    options: PredictOptions
    loaded: Model | None = None

    def load(self) -> Model:
        options = self.options
        self.loaded = self.loaded or self.saved.load(options.device, options.precision)
        require(
            options.samples == 1 or (self.loaded.stochastic and options.temperature > 0),
            f"--samples {options.samples} would write the same video each time, as "
            + ("the temperature is 0." if self.loaded.stochastic else "this model is deterministic."),
        )
        return self.loaded


@contextmanager
def open_lazy_model(model: str, options: PredictOptions) -> Iterator[LazyModel]:
    with open_model(model, options.trust_code) as directory:
        yield LazyModel(SavedModel(directory, load_custom_class(directory, options.trust_code)), options)
