"""Checkpoints and best-weights files. Each contains a model config, so it can be converted to a model directory."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from crc32c import crc32c
from upath import UPath

from ..core.storage import open_local_copy
from .families import detect_family, get_family

if TYPE_CHECKING:
    from torch import Tensor

CHECKPOINT_DIRECTORY, WEIGHTS_PREFIX = "checkpoints", "weights/"
PREVIOUS_SUFFIX, BEST_SUFFIX = ".previous", ".best"  # file name suffixes, after the stage's name


class CorruptFileError(Exception):
    pass


def read_metadata(location: UPath) -> dict[str, Any]:
    """Read only the safetensors header, without importing torch or downloading the file."""
    with location.open("rb") as file:
        header = file.read(min(int.from_bytes(file.read(8), "little"), 10**8))
    try:
        return dict(json.loads(header)["__metadata__"])
    except (ValueError, KeyError, TypeError) as error:
        raise CorruptFileError from error


def compute_checksum(tensors: Mapping[str, Tensor], step: int) -> str:
    import torch

    checksum = step % 2**32
    for name in sorted(tensors):
        checksum = crc32c(tensors[name].reshape(-1).view(torch.uint8).numpy().data, crc32c(name.encode(), checksum))
    return str(checksum)


def read_tensors(location: UPath) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Read the tensors and the metadata from one open file, because a running job may replace it at any time."""
    from safetensors import SafetensorError, safe_open

    try:
        with open_local_copy(location) as path, safe_open(path, "pt") as file:
            tensors, metadata = {name: file.get_tensor(name) for name in file.keys()}, file.metadata()  # noqa: SIM118
    except SafetensorError as error:
        raise CorruptFileError from error
    if "crc32c" in metadata and metadata["crc32c"] != compute_checksum(tensors, int(metadata["step"])):
        raise CorruptFileError
    return _migrate_names(tensors, metadata), metadata


def _migrate_names(tensors: dict[str, Tensor], metadata: Mapping[str, str]) -> dict[str, Tensor]:
    """Rename old parameter names. In a checkpoint, each follows a prefix such as `weights/` or `exp_avg/`."""
    if "model" not in metadata:  # format 1 has no config, and none of its trainable families has renamed weights
        return tensors
    try:
        settings_class = get_family(detect_family(json.loads(metadata["model"])["model"])).settings
    except (ValueError, KeyError, TypeError) as error:
        raise CorruptFileError from error
    entries = ((*key.rpartition("/"), tensor) for key, tensor in tensors.items())
    return {
        prefix + slash + settings_class.migrate_weight_name(name): tensor for prefix, slash, name, tensor in entries
    }
