"""Resolving a MODEL argument to a local model directory."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from upath import UPath

from ..core.errors import require
from ..core.storage import is_local, resolve_location, translate_storage_errors
from ..models.custom_class import CustomClass, require_trust
from ..models.families import is_custom_family
from ..models.runs import is_finished, is_run, read_snapshot_files
from ..models.serialization import CONFIG, RUN_MODEL, WEIGHTS, read_spec, require_model_directory
from ..models.shipped import PREFIX, get_shipped_directory
from .store import download_model

_REGISTRY_PREFIX, _BEST_SUFFIX = "models:/", "@best"


@contextmanager
def open_model(model: str, trust_code: bool | CustomClass = False) -> Iterator[Path]:
    """Yield a local model directory for a model's or run's path or URL, `RUN@best`, `models:/...` or `shipped:NAME`."""
    with tempfile.TemporaryDirectory() as temp_directory:
        if model.startswith(PREFIX):
            directory = get_shipped_directory(model)
        elif model.startswith(_REGISTRY_PREFIX):
            directory = download_model(model, temp_directory)
        else:
            directory = _fetch_model(*_parse_model_argument(model), Path(temp_directory))
        if is_custom_family(family := read_spec(directory).settings.family):
            require_trust(family, trust_code, model)
        yield directory


def find_model_run(model: str) -> tuple[UPath, bool] | None:
    """The run directory that contains `model`, if any, and whether `model` names that run's best snapshot."""
    if model.startswith((PREFIX, _REGISTRY_PREFIX)):
        return None
    location, is_best = _parse_model_argument(model)
    run = location.parent if location.name == RUN_MODEL and not is_run(location) else location
    return (run, is_best) if is_run(run) else None


def _parse_model_argument(model: str) -> tuple[UPath, bool]:
    with translate_storage_errors("read", model):
        is_best = model.endswith(_BEST_SUFFIX) and not resolve_location(model).exists()
    return resolve_location(model.removesuffix(_BEST_SUFFIX) if is_best else model), is_best


def _fetch_model(location: UPath, is_best: bool, temp_directory: Path) -> Path:
    """Download only the model's files, since a remote run directory also contains shards."""
    with translate_storage_errors("read", location):
        is_run_directory = not (location / CONFIG).exists() and is_run(location)
        require(is_run_directory or not is_best, f"{location} is not a run directory, so it has no {_BEST_SUFFIX}.")
        if is_run_directory and (is_best or not is_finished(location)):
            files = read_snapshot_files(location, is_best)
        else:
            directory = location / RUN_MODEL if is_run_directory else location
            if is_local(directory):
                return Path(directory.path)
            require_model_directory(directory)
            files = {name: (directory / name).read_bytes() for name in (CONFIG, WEIGHTS)}
    for name, content in files.items():
        (temp_directory / name).write_bytes(content)
    return temp_directory
