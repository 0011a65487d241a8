"""Local paths and fsspec URLs, and atomic writes."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import fsspec
from upath import UPath
from upath.implementations.cloud import CloudPath

from .errors import UserError, require, require_no_secret

LOCK = ".framecast-lock"

# By name, so that the optional s3fs is imported only for an s3:// path. It also applies to unpickled paths.
fsspec.register_implementation("s3", f"{__package__}.s3.S3FileSystem", clobber=True, errtxt="Install s3fs to access S3")


class StorageError(OSError):
    """A storage failure whose message names the file."""


@contextmanager
def translate_storage_errors(verb: str, location: object) -> Iterator[None]:
    """Re-raise a storage client's errors as StorageError. Each client has its own types, and few name the file."""
    try:
        yield
    except UserError, StorageError:
        raise
    except Exception as error:
        raise StorageError(f"Cannot {verb} {location}: {getattr(error, 'strerror', None) or error}") from error


def get_s3_retry_environment() -> dict[str, str]:
    """Retry settings for a worker. `legacy` is exponential backoff with jitter: 8 minutes in total, on average."""
    retries = {"AWS_RETRY_MODE": "legacy", "AWS_MAX_ATTEMPTS": "11"}
    return {name: os.environ.get(name, value) for name, value in retries.items()}


def resolve_location(path_or_url: str) -> UPath:
    """Return an absolute location, which is the same in every worker regardless of its working directory."""
    require(path_or_url, "A path is empty.")
    require_no_secret(path_or_url, "A path")
    is_local_path = "://" not in path_or_url or path_or_url.startswith("file://")
    if is_local_path:
        return UPath(os.path.abspath(os.path.expanduser(path_or_url.removeprefix("file://"))), protocol="")
    try:
        location = UPath(path_or_url, use_listings_cache=False)  # other processes write there too
        _ = location.fs
    except (ImportError, ValueError) as error:
        raise UserError(f"Cannot open {path_or_url}: {error}") from error
    return location


def is_local(location: UPath) -> bool:
    return location.protocol == ""


@contextmanager
def write_atomically(location: UPath) -> Iterator[Path]:
    """Yield a temporary local path for a file or a flat directory. It is moved to `location` only on success."""
    if not is_local(location):
        with tempfile.TemporaryDirectory() as temp_directory:
            yield Path(temp_directory, location.name)
            publish_path(Path(temp_directory, location.name), location)
        return
    # The name is fixed, so that a rerun removes the partial output of a killed run.
    partial_path = Path(location.path).with_name(f".{location.name}.partial")
    partial_path.parent.mkdir(parents=True, exist_ok=True)
    _remove_path(partial_path)
    try:
        with translate_write_errors(location):
            yield partial_path
            publish_path(partial_path, location)
    finally:
        _remove_path(partial_path)


@contextmanager
def translate_write_errors(location: UPath) -> Iterator[None]:
    """Name `location` in an OSError that names no file, as on a full disk."""
    try:
        yield
    except OSError as error:
        if error.filename or isinstance(error, StorageError):
            raise
        raise StorageError(f"Cannot write {location}: {error.strerror or error}") from error


def publish_path(path: Path, location: UPath) -> None:
    """Rename a finished file or flat directory to a local `location`, or upload it to a remote one."""
    if is_local(location):
        if path.is_file():
            sync_file(path)
        location.parent.mkdir(parents=True, exist_ok=True)
        path.replace(location.path)
        return
    with translate_storage_errors("write", location):
        if not isinstance(location, CloudPath):  # which has no directories, and would create the bucket
            location.parent.mkdir(parents=True, exist_ok=True)
        for file in _list_files(path):
            location.fs.put_file(str(file), (location if file == path else location / file.name).path)


def sync_file(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def _list_files(path: Path) -> list[Path]:
    return sorted(path.iterdir()) if path.is_dir() else [path]


def _remove_path(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def write_bytes(location: UPath, content: bytes) -> None:
    with write_atomically(location) as path:
        path.write_bytes(content)


def write_json(location: UPath, value: object, indent: int | None = 2) -> None:
    write_bytes(location, json.dumps(value, indent=indent, allow_nan=False).encode() + b"\n")


def read_json(location: UPath) -> Any:
    try:
        return json.loads(location.read_bytes())
    except ValueError as error:
        raise UserError(f"{location} is damaged: {error}") from error


def remove_file(location: UPath) -> None:
    """Avoid `unlink`: it sends S3 a bucket-level request, which some stores deny to credentials limited to a prefix."""
    with suppress(FileNotFoundError):
        location.fs.rm_file(location.path)


def move_file(location: UPath, destination: UPath) -> None:
    if isinstance(location, CloudPath):
        location.fs.cp_file(location.path, destination.path)
        remove_file(location)
    else:
        location.fs.mv(location.path, destination.path)


def remove_tree(location: UPath) -> None:
    if location.exists():
        for child in list(location.iterdir()):
            remove_tree(child) if child.is_dir() else remove_file(child)
        # In an object store, a directory disappears with its last file.
        if not isinstance(location, CloudPath) and location.exists():
            location.rmdir()


def require_managed_directory(directory: UPath, marker: str = LOCK) -> None:
    """Reject an output directory with unrelated files. `marker` identifies a copy of ours that lacks the lock file."""
    with translate_storage_errors("read", directory):
        if not directory.exists():
            return
        require(directory.is_dir(), f"{directory} is a file; --out needs a directory.")
        names = {child.name for child in directory.iterdir()}
        visible_names = sorted(name for name in names if not name.startswith((".", "lost+found")))
        if visible_names and not names & {LOCK, marker}:
            raise UserError(
                f"{directory} already holds other files, such as {visible_names[0]}. Choose a new or empty --out."
            )


@contextmanager
def open_local_copy(location: UPath) -> Iterator[Path]:
    """Yield the path of `location` if it is local, and otherwise that of a temporary download."""
    if is_local(location):
        yield Path(location.path)
        return
    require(location.exists(), f"{location} does not exist.")
    with tempfile.TemporaryDirectory() as temp_directory:
        local_path = Path(temp_directory, location.name)
        location.fs.get(location.path, str(local_path), recursive=True)
        yield local_path
