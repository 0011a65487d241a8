"""A digest of a custom network's code, so that a rerun detects edits to the class."""

import hashlib
import sys
import sysconfig
from collections.abc import Iterator
from inspect import unwrap
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

_LIBRARY_PREFIXES = (sysconfig.get_path("stdlib"), "<frozen")


def compute_code_digest(network_class: type) -> dict[str, str]:
    """Hash the bytecode of `network_class` and of the user's classes, functions and constants that it refers to.

    Bytecode exists for a class from a notebook too, and ignores comments. It differs between Python versions.
    """
    parts = "\n".join(_describe_value(network_class, set()))
    return {"python": sys.version.split()[0], "sha256": hashlib.sha256(parts.encode()).hexdigest()}


def _describe_value(value: object, visited: set[int]) -> Iterator[str]:
    if isinstance(value, bool | int | float | str | None):
        yield repr(value)
    elif isinstance(value, tuple):
        for item in value:
            yield from _describe_value(item, visited)
    elif isinstance(value, staticmethod | classmethod):
        yield from _describe_value(value.__func__, visited)
    elif isinstance(value, property):
        yield from _describe_value(value.fget, visited)
    elif isinstance(value, type) and id(value) not in visited:
        visited.add(id(value))
        if not _is_library_file(getattr(sys.modules.get(value.__module__), "__file__", None)):
            yield from _describe_value(value.__bases__, visited)
            for name, member in sorted(vars(value).items()):
                if not name.startswith("_") or callable(member):
                    yield from _describe_value(member, visited)
    elif isinstance(value, FunctionType) and id(function := unwrap(value)) not in visited:
        visited.add(id(function))
        if isinstance(function, FunctionType) and not _is_library_file(function.__code__.co_filename):
            yield from _describe_value((function.__defaults__, (*(function.__kwdefaults__ or {}).values(),)), visited)
            yield from _describe_code(function.__code__, function, visited)


def _describe_code(code: CodeType, function: FunctionType, visited: set[int]) -> Iterator[str]:
    yield f"{code.co_code.hex()} {code.co_names}"
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _describe_code(constant, function, visited)
        elif isinstance(constant, slice):
            yield repr(constant)
        elif constant is not function.__doc__:
            yield from _describe_value(constant, visited)
    for name in code.co_names:
        value = function.__globals__.get(name, ...)
        if isinstance(value, ModuleType) and not _is_library_file(getattr(value, "__file__", "<frozen")):
            value = tuple(vars(value).get(attribute, ...) for attribute in code.co_names)
        yield from _describe_value(value, visited)


def _is_library_file(path: str | None) -> bool:
    if path is None:
        return False
    return path.startswith(_LIBRARY_PREFIXES) or not {"site-packages", "dist-packages"}.isdisjoint(Path(path).parts)
