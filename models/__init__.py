"""Trained models. They need only torch, numpy, einops, safetensors and OpenCV."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .model import Model


def load(
    path: str | PathLike[str], device: str = "auto", precision: str = "float32", trust_code: bool = False
) -> Model:
    """Load a model from any MODEL location.

    `device="auto"` selects a GPU if one is usable. A custom network requires `trust_code=True`.
    """
    # Imported lazily, so that validating a recipe does not import torch.
    from .model import Model
    from .serialization import CONFIG, read_network
    from .shipped import PREFIX, get_shipped_directory

    directory = get_shipped_directory(str(path)) if str(path).startswith(PREFIX) else Path(str(path)).expanduser()
    if (directory / CONFIG).is_file():
        return Model(read_network(directory, trust_code), device, precision)
    # The only import against the dependency order. Other locations need fsspec or MLflow; a local directory must not.
    from ..tracking.model_uris import open_model

    with open_model(str(path), trust_code) as directory:
        return Model(read_network(directory, trust_code), device, precision)
