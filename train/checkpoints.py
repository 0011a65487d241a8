"""Checkpoints: one safetensors file per stage, plus the previous checkpoint of the most recent stage.

Tensors are stored unpartitioned, so training can resume with any worker count and any ZeRO stage.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from upath import UPath

from ..core.errors import UserError, require_format
from ..core.storage import move_file, remove_file, write_atomically
from ..models.serialization import copy_tensors_to_cpu
from ..models.snapshots import (
    PREVIOUS_SUFFIX,
    WEIGHTS_PREFIX,
    CorruptFileError,
    compute_checksum,
    read_metadata,
    read_tensors,
)

if TYPE_CHECKING:
    from torch import Tensor

FORMAT_VERSION = 3


class TrainingState(NamedTuple):
    weights: dict[str, Tensor]
    moments: dict[str, Tensor]  # the optimiser state


class Checkpoint(NamedTuple):
    location: UPath
    stage: str
    step: int
    data: str  # the fingerprint of the training shards

    def save(self, state: TrainingState, **metadata: str) -> None:
        from safetensors import SafetensorError
        from safetensors.torch import save_file

        tensors = {name: value.contiguous() for name, value in state.moments.items()}
        tensors |= {WEIGHTS_PREFIX + name: value for name, value in copy_tensors_to_cpu(state.weights).items()}
        metadata |= {"format_version": str(FORMAT_VERSION), "step": str(self.step), "data": self.data}
        directory, previous = (
            self.location.parent,
            get_checkpoint_location(self.location.parent, self.stage + PREVIOUS_SUFFIX),
        )
        with write_atomically(self.location) as path:
            try:
                save_file(tensors, path, metadata | {"crc32c": compute_checksum(tensors, self.step)})
            except SafetensorError as error:
                raise OSError(str(error)) from error
            if self.location.exists():
                move_file(self.location, previous)
        for older in list(directory.glob(f"*{PREVIOUS_SUFFIX}.safetensors")):
            if older.name != previous.name:
                remove_file(older)

    def load(self) -> TrainingState:
        tensors, _ = read_tensors(self.location)
        names = [name for name in tensors if name.startswith(WEIGHTS_PREFIX)]
        return TrainingState({name.removeprefix(WEIGHTS_PREFIX): tensors.pop(name) for name in names}, tensors)


class ResumePoint(NamedTuple):
    checkpoint: Checkpoint | None
    state: TrainingState
    damaged: list[UPath]  # newer checkpoints that are corrupt and were skipped


def get_checkpoint_location(directory: UPath, stage: str) -> UPath:
    return directory / f"{stage}.safetensors"


def find_latest_checkpoint(directory: UPath, stages: Iterable[str]) -> Checkpoint | None:
    """Reads only headers, which needs neither torch nor a download."""
    for location, stage in _list_newest_first(directory, stages):
        with suppress(CorruptFileError):
            return _read_header(location, stage)
    return None


def load_latest_checkpoint(directory: UPath, stages: Iterable[str]) -> ResumePoint:
    """Load the newest checkpoint that is not corrupt."""
    damaged = []
    for location, stage in _list_newest_first(directory, stages):
        try:
            checkpoint = _read_header(location, stage)
            return ResumePoint(checkpoint, checkpoint.load(), damaged)
        except CorruptFileError:
            damaged.append(location)
    if damaged:
        raise UserError(
            f"Every checkpoint in {directory} is damaged. Restore one, or delete them to train from the start."
        )
    return ResumePoint(None, TrainingState({}, {}), [])


def quarantine_checkpoint(location: UPath) -> str:
    """Rename a corrupt checkpoint, so that a save cannot rotate it over the valid previous one. Returns the name."""
    move_file(location, quarantined := location.with_name(f"{location.name}.damaged"))
    return quarantined.name


def _list_newest_first(directory: UPath, stages: Iterable[str]) -> list[tuple[UPath, str]]:
    candidates = [
        (get_checkpoint_location(directory, stage + suffix), stage)
        for stage in stages
        for suffix in (PREVIOUS_SUFFIX, "")
    ]
    return [(location, stage) for location, stage in reversed(candidates) if location.exists()]


def _read_header(location: UPath, stage: str) -> Checkpoint:
    metadata = read_metadata(location)
    try:
        version, step, data = int(metadata["format_version"]), int(metadata["step"]), metadata["data"]
    except (ValueError, KeyError, TypeError) as error:
        raise CorruptFileError from error
    require_format(version, FORMAT_VERSION, str(location))
    return Checkpoint(location, stage, step, data)
