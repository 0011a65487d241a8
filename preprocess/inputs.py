"""Detecting input that changed after its shards were built. Only files whose stamp changed are read again."""

import os
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from tarfile import TarError

from upath import UPath

from ..core.errors import require
from ..core.events import Notice, Report
from ..core.storage import is_local, read_json, write_json
from ..media.files import File

INPUTS = "inputs.json"
_MAX_TASKS = 64
_BLOCK_BYTES = 2**22
_NOTICE_THRESHOLD_BYTES = 10**9


def _compute_checksum(file: File) -> int | None:
    """Return the CRC-32, which a zip stores for each member, or None if `file` is unreadable (decoding reports it)."""
    if file.crc is not None:
        return file.crc
    if is_local(file.root) and not file.archived and not os.path.isfile(file.full_name):
        return None  # reading a pipe could block forever
    with suppress(OSError, TarError), file.open() as stream:
        checksum = 0
        while block := stream.read(_BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
        return checksum


def _compute_checksums(files: list[File]) -> list[int | None]:
    return [_compute_checksum(file) for file in files]


def record_inputs(files: list[File], out: UPath, report: Report) -> None:
    """Write the stamps and checksums of `files` to `out`. Ray must be running."""
    import ray

    unhashed_files = [file for file in files if file.crc is None]
    if (byte_count := sum(file.size for file in unhashed_files)) > _NOTICE_THRESHOLD_BYTES:
        report(Notice(f"Taking the checksums of {byte_count / 1e9:,.1f} GB of input."))
    batches = [unhashed_files[offset::_MAX_TASKS] for offset in range(min(_MAX_TASKS, len(unhashed_files)))]
    task = ray.remote(_compute_checksums)
    checksums_by_name = {}
    for batch, checksums in zip(batches, ray.get([task.remote(batch) for batch in batches]), strict=True):
        checksums_by_name |= {file.name: checksum for file, checksum in zip(batch, checksums, strict=True)}
    _write_records(out, files, [checksums_by_name.get(file.name, file.crc) for file in files])


def _write_records(out: UPath, files: list[File], checksums: list[int | None]) -> None:
    rows = {file.name: [file.change_token, checksum] for file, checksum in zip(files, checksums, strict=True)}
    write_json(out / INPUTS, rows, indent=None)


def require_same_inputs(files: list[File], out: UPath) -> None:
    """Compare the checksums of `files` with the recorded ones.

    The caller has compared names and sizes, which is all that format version 1 recorded.
    """
    if not (out / INPUTS).exists():
        return
    recorded = read_json(out / INPUTS)
    restamped_files = [file for file in files if file.change_token != recorded[file.name][0]]
    with ThreadPoolExecutor(8) as pool:
        current_checksums = zip(restamped_files, pool.map(_compute_checksum, restamped_files), strict=True)
        changed = [file.name for file, checksum in current_checksums if checksum != recorded[file.name][1]]
    overflow_text = f" and {len(changed) - 3:,} more" * (len(changed) > 3)
    require(
        not changed,
        f"The input has changed since {out} was made from it: {', '.join(changed[:3])}{overflow_text}. "
        "Choose another --out.",
    )
    if restamped_files:  # store the new stamps, so that the next run does not read these files
        with suppress(OSError):
            _write_records(out, files, [recorded[file.name][1] for file in files])
