"""Importing a custom class, and serializing it for workers that cannot import it."""

import os
import pickle
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib import import_module, invalidate_caches
from pathlib import Path
from types import ModuleType
from typing import Any

from ..core.errors import UserError, require


class CustomClass:
    """A class that the user has named or trusted. It is pickled only to reach a worker, and is never stored."""

    def __init__(self, family: str, source: type | bytes) -> None:
        self.family, self.source = family, source

    @cached_property
    def module_class(self) -> type:
        if isinstance(self.source, type):
            return self.source
        with translate_custom_errors(f"A worker cannot load {self.family}"):
            return pickle.loads(self.source)

    @cached_property
    def pickled(self) -> bytes:
        return self.source if isinstance(self.source, bytes) else _pickle_class(self.family, self.source)

    def __reduce__(self) -> tuple[Any, ...]:
        return CustomClass, (self.family, self.pickled)


def import_custom_class(family: str, module_class: object = None) -> CustomClass:
    """Import `family` (`package:Class`), unless `module_class` is passed. The working directory is searched first."""
    from torch import nn

    module_name, _, class_name = family.partition(":")
    if module_class is None:
        sys.path.insert(0, working_directory := os.getcwd())
        invalidate_caches()
        try:
            with translate_custom_errors(f"Cannot import {family} from {working_directory} or the installed packages"):
                module_class = getattr(import_module(module_name), class_name)
        finally:
            sys.path.remove(working_directory)
    if not (isinstance(module_class, type) and issubclass(module_class, nn.Module)):
        raise UserError(f"{family} is not a subclass of torch.nn.Module.")
    return CustomClass(family, module_class)


def require_trust(family: str, trust: bool | CustomClass, model: object) -> None:
    """A stored model must not control what is imported. If `trust` is a `CustomClass`, only that class is trusted."""
    require(
        trust.family == family if isinstance(trust, CustomClass) else trust is True,
        f"{model} needs the class {family}, and importing that runs its code. If you trust it, add --trust-code "
        "(in Python, trust_code=True).",
    )


@contextmanager
def translate_custom_errors(message_prefix: str) -> Iterator[None]:
    """Convert an exception in user code to a `UserError` with its source line, so that the job is not retried."""
    from torch.distributed import DistError

    try:
        yield
    except UserError, DistError:
        raise
    except Exception as error:
        library_prefixes = (sys.prefix, sys.base_prefix, str(Path(__file__).parent), "<frozen")
        user_frames = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if not frame.filename.startswith(library_prefixes)
        ]
        location = f" ({user_frames[-1].filename}, line {user_frames[-1].lineno})" if user_frames else ""
        raise UserError(f"{message_prefix}: {type(error).__name__}: {error}{location}") from error


def _pickle_class(family: str, module_class: type) -> bytes:
    """Pickle by value every module under the class's import root. Installed packages must exist on every node."""
    import cloudpickle

    import_root = _get_import_root(sys.modules.get(module_class.__module__)) or Path.cwd()
    is_installed = import_root.name in ("site-packages", "dist-packages")
    modules = {
        module.__name__: module
        for module in [*sys.modules.values()]
        if not is_installed and _get_import_root(module) == import_root
    }
    local_modules = [
        module for name, module in modules.items() if name in sys.modules and name.split(".")[0] != "framecast"
    ]
    for module in local_modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        with translate_custom_errors(f"Cannot send {family} to the workers. Install its package on every node"):
            return cloudpickle.dumps(module_class)
    finally:
        for module in local_modules:
            cloudpickle.unregister_pickle_by_value(module)


def _get_import_root(module: object) -> Path | None:
    """The directory that contains the top-level package of `module`."""
    attributes = vars(module) if type(module) is ModuleType else {}
    path = next(iter(attributes.get("__path__") or [attributes.get("__file__")]), None)
    parents = Path(path).parents if isinstance(path, str) else []
    depth = attributes.get("__name__", "").count(".")
    return parents[depth] if depth < len(parents) else None
