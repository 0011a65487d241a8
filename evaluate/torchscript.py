"""Reading the tensors of a TorchScript archive without running its code.

The archive is a zip file. `data.pkl` is a pickled tree of modules, and `data/KEY` holds each tensor's storage.
"""

import io
import pickle
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any
from zipfile import ZipFile

import torch
from torch import Tensor


class _Module:
    """Replaces every scripted class. Unpickling sets its attributes."""


def _rebuild_tensor(storage: Tensor, offset: int, size: tuple[int, ...], stride: tuple[int, ...], *_: Any) -> Tensor:
    return storage.as_strided(size, stride, offset)


_ALLOWED_GLOBALS = {
    "torch._utils._rebuild_tensor_v2": _rebuild_tensor,
    "torch.FloatStorage": torch.float32,
    "torch.LongStorage": torch.int64,
    "collections.OrderedDict": dict,
}


class _ArchiveUnpickler(pickle.Unpickler):
    def __init__(self, archive: ZipFile) -> None:
        self.archive, self.root = archive, PurePosixPath(archive.namelist()[0]).parts[0]
        super().__init__(io.BytesIO(archive.read(f"{self.root}/data.pkl")))

    def find_class(self, module_name: str, global_name: str) -> Any:
        if module_name.partition(".")[0] == "__torch__":
            return _Module
        if (name := f"{module_name}.{global_name}") not in _ALLOWED_GLOBALS:
            raise pickle.UnpicklingError(f"The archive refers to {name}, which is neither a module nor a tensor.")
        return _ALLOWED_GLOBALS[name]

    def persistent_load(self, pid: Any) -> Tensor:
        _, dtype, key, *_ = pid
        return torch.frombuffer(bytearray(self.archive.read(f"{self.root}/data/{key}")), dtype=dtype)


def _iterate_tensors(module: _Module, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    for name, value in vars(module).items():
        if isinstance(value, Tensor):
            yield prefix + name, value
        elif isinstance(value, _Module):
            yield from _iterate_tensors(value, f"{prefix}{name}.")


def read_state_dict(content: bytes) -> dict[str, Tensor]:
    """The float32 and int64 tensors of the archive's module, on the CPU, under their `state_dict` keys."""
    with ZipFile(io.BytesIO(content)) as archive:
        return dict(_iterate_tensors(_ArchiveUnpickler(archive).load()))
