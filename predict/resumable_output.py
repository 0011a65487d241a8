"""The partial outputs of `predict`, and the checkpoint from which the same request continues them."""

import hashlib
import shutil
import time
from array import array
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path
from pydantic import BaseModel, ValidationError
from upath import UPath

from ..core.events import Notice, Report
from ..core.locks import require_absent, reserve_output
from ..core.storage import is_local, publish_path, translate_write_errors, write_bytes
from ..media.netcdf_writer import write_netcdf
from ..media.output_format import Output
from ..media.writer import Writer, WriterCheckpoint
from ..media.writers import can_resume_writer, open_writer
from .output import is_file_output
from .timeline import TimelineEntry

CHECKPOINT_INTERVAL_SECONDS = 5.0
_CHECKPOINT, _NETCDF = "checkpoint.json", "output.nc"

type Fingerprint = dict[str, str]  # a digest of each thing that determines the output, by its name in a message


class Checkpoint(BaseModel):
    fingerprint: Fingerprint
    writers: list[WriterCheckpoint]  # one for each sample


def compute_fingerprint(**values: object) -> Fingerprint:
    return {name: hashlib.sha256(ascii(value).encode()).hexdigest() for name, value in values.items()}


class ResumableOutput:
    """Call `write` for every output frame from the first. It discards those that an earlier run has written."""

    def __init__(self, writers: list[Writer], checkpoint: Checkpoint, checkpoint_path: Path) -> None:
        self.writers, self.initial_checkpoint, self.checkpoint_path = writers, checkpoint, checkpoint_path
        self.resumed_count = min(writer.frame_count for writer in checkpoint.writers)  # frames that need no pixels
        self.positions, self.checkpoint_time = array("d"), time.monotonic()

    @property
    def frame_count(self) -> int:
        return len(self.positions)

    def write(self, entry: TimelineEntry, predicted_SHWC: NDArray | None) -> None:
        assert entry.position is not None
        # Before a frame, so that a resumed run always has a frame to write.
        if (
            self.frame_count > self.resumed_count
            and time.monotonic() - self.checkpoint_time >= CHECKPOINT_INTERVAL_SECONDS
        ):
            self._save_checkpoint()
        for sample_index, writer in enumerate(self.writers):
            if self.frame_count < self.initial_checkpoint.writers[sample_index].frame_count:
                continue
            if predicted_SHWC is not None:
                writer.write(entry.position, predicted_SHWC[sample_index].view)
            elif entry.frame:
                writer.write(entry.position, entry.frame.pixels, entry.frame.native)
        self.positions.append(entry.position)

    def end_clip(self, position: float) -> None:
        for writer in self.writers if self.frame_count > self.resumed_count else []:
            writer.end(position)

    def _save_checkpoint(self) -> None:
        writers = [writer.save_checkpoint() for writer in self.writers]
        content = Checkpoint(fingerprint=self.initial_checkpoint.fingerprint, writers=writers).model_dump_json()
        write_bytes(UPath(self.checkpoint_path), content.encode())
        self.checkpoint_time = time.monotonic()


@contextmanager
def open_resumable_output(
    location: UPath, sample_locations: list[UPath], output: Output, fingerprint: Fingerprint, report: Report
) -> Iterator[ResumableOutput]:
    """`sample_locations` are created only if the block succeeds. Otherwise the work directory keeps its checkpoint."""
    reserved_locations = sample_locations if is_file_output(location) else [location]
    with ExitStack() as stack:
        for reserved_location in reserved_locations:
            stack.enter_context(reserve_output(reserved_location))
        stack.enter_context(translate_write_errors(location))
        directory = stack.enter_context(_open_work_directory(reserved_locations[0]))
        paths = [directory / f"sample-{number}" for number in range(1, output.sample_count + 1)]
        checkpoint = _load_checkpoint(directory / _CHECKPOINT, paths, output, fingerprint, report)
        if not checkpoint:
            shutil.rmtree(directory)
            directory.mkdir()
            checkpoint = Checkpoint(fingerprint=fingerprint, writers=[WriterCheckpoint()] * len(paths))
        with ExitStack() as writer_stack:
            writers = [
                writer_stack.enter_context(open_writer(path, output, writer_checkpoint))
                for path, writer_checkpoint in zip(paths, checkpoint.writers, strict=True)
            ]
            yield (resumable_output := ResumableOutput(writers, checkpoint, directory / _CHECKPOINT))
        if output.netcdf_timing:
            factor, past_count = output.netcdf_timing
            frame_times_T = np.array(resumable_output.positions) / factor - past_count
            write_netcdf(directory / _NETCDF, paths, output.source, frame_times_T)
            paths = [directory / _NETCDF]
        for path, sample_location in zip(paths, sample_locations, strict=True):
            require_absent(sample_location)  # a remote location cannot be locked, so another command may create it
            publish_path(path, sample_location)
        (directory / _CHECKPOINT).unlink(missing_ok=True)


@contextmanager
def _open_work_directory(location: UPath) -> Iterator[Path]:
    """It is beside a local output, and in the user's cache for a remote one. It is kept only with a checkpoint."""
    with ExitStack() as stack:
        path = Path(location.path)
        if not is_local(location):
            path = user_cache_path("framecast") / "predict" / compute_fingerprint(url=str(location))["url"]
            stack.enter_context(reserve_output(UPath(path)))
        (directory := path.with_name(f".{path.name}.resume")).mkdir(exist_ok=True)
        try:
            yield directory
        finally:
            if not (directory / _CHECKPOINT).exists():
                shutil.rmtree(directory, ignore_errors=True)


def _load_checkpoint(
    path: Path, sample_paths: list[Path], output: Output, fingerprint: Fingerprint, report: Report
) -> Checkpoint | None:
    if not path.exists():
        return None
    try:
        checkpoint = Checkpoint.model_validate_json(path.read_bytes())
    except ValidationError:
        checkpoint = None
    if checkpoint and (
        names := [name for name in fingerprint if checkpoint.fingerprint.get(name) != fingerprint[name]]
    ):
        report(Notice(f"Starting again, because the {' and the '.join(names)} changed since the unfinished run."))
        return None
    if not checkpoint or not all(
        can_resume_writer(sample_path, output, writer)
        for sample_path, writer in zip(sample_paths, checkpoint.writers, strict=True)
    ):
        report(Notice(f"Starting again, because the unfinished run's files in {path.parent} are damaged."))
        return None
    report(Notice(f"Resuming after {min(writer.frame_count for writer in checkpoint.writers):,} frames."))
    return checkpoint
