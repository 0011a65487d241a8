"""Exclusive locks on output directories and files. A lock is released when its holder exits or is killed."""

import _thread
import secrets
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import cast

from filelock import FileLock, Timeout
from upath import UPath

from .errors import UserError, require
from .storage import LOCK, is_local, write_bytes

HEARTBEAT_SECONDS = 3.0
_MAX_MISSED_HEARTBEATS = 4  # a lease expires after this many missed heartbeats
_LEASE_LOST_SIGNAL = signal.SIGUSR2  # not SIGINT, which a command started in the background ignores


class LockedError(UserError):
    """Another command holds the lock."""


def lock_directory(directory: UPath) -> AbstractContextManager[object]:
    """Lock `directory`, or raise LockedError. The lock file also marks the directory as managed by framecast."""
    if is_local(directory):
        return _acquire_file_lock(Path(directory.path, LOCK), directory, is_reentrant=True)
    return _hold_lease(directory)


@contextmanager
def reserve_output(location: UPath) -> Iterator[None]:
    """Lock `location`, a file or directory that must not exist yet, so that only one command creates it."""
    if not is_local(location):  # each command uploads a complete copy, so two outputs cannot interleave
        require_absent(location)
        yield
        return
    lock_path = Path(location.path).with_name(f".{location.name}.lock")
    with _acquire_file_lock(lock_path, location, is_reentrant=False):
        try:
            require_absent(location)
            yield
        finally:
            lock_path.unlink()  # while it is held: filelock refuses a lock on a file that has been unlinked


def require_absent(location: UPath) -> None:
    is_empty_directory = location.is_dir() and not any(location.iterdir())
    require(is_empty_directory or not location.exists(), f"{location} already exists. Choose another --out.")


def _build_locked_error(location: UPath) -> LockedError:
    return LockedError(f"Another framecast command is writing to {location}.")


def _acquire_file_lock(lock_path: Path, location: UPath, is_reentrant: bool) -> AbstractContextManager[object]:
    """Lock `lock_path` without blocking. With `is_reentrant`, the process that holds the lock may acquire it again."""
    lock_path.parent.mkdir(parents=True, exist_ok=True)
    # A soft lock would outlive a killed process.
    lock = FileLock(lock_path, blocking=False, thread_local=False, is_singleton=is_reentrant, fallback_to_soft=False)
    try:
        return lock.acquire()
    except Timeout as error:
        raise _build_locked_error(location) from error


@contextmanager
def _hold_lease(directory: UPath) -> Iterator[None]:
    """An object store has no locks, so the holder rewrites the lock file as a heartbeat. Clocks need not agree."""
    lock, holder_id = directory / LOCK, secrets.token_hex(8).encode()
    released, lost = threading.Event(), threading.Event()

    def read_lease() -> bytes:
        # `read_bytes` requests the size first, and fails if a heartbeat precedes its second request.
        return cast(bytes, lock.fs.cat_file(lock.path)) if lock.exists() else b""

    def send_heartbeats() -> None:
        for sequence_number in count(1):
            if released.wait(HEARTBEAT_SECONDS):
                return
            with suppress(Exception):  # during an outage, no other command can take the lease either
                if (holder := read_lease()) and not holder.startswith(holder_id):
                    lost.set()
                    _thread.interrupt_main(_LEASE_LOST_SIGNAL)
                    return
                lock.write_bytes(b"%s %d" % (holder_id, sequence_number))

    if initial_lease := read_lease():
        for _ in range(2 * _MAX_MISSED_HEARTBEATS):
            time.sleep(HEARTBEAT_SECONDS / 2)
            if read_lease() not in (initial_lease, b""):
                raise _build_locked_error(directory)
    write_bytes(lock, holder_id)
    time.sleep(HEARTBEAT_SECONDS / 6)  # if two commands start together, the later write takes the lease
    if read_lease() != holder_id:
        raise _build_locked_error(directory)
    previous_handler = signal.signal(_LEASE_LOST_SIGNAL, signal.default_int_handler)
    thread = threading.Thread(target=send_heartbeats, daemon=True)
    thread.start()
    try:
        yield
    except KeyboardInterrupt:
        if lost.is_set():
            raise _build_locked_error(directory) from None
        raise
    finally:
        released.set()
        thread.join()
        signal.signal(_LEASE_LOST_SIGNAL, previous_handler)
        if not lost.is_set():
            with suppress(OSError):  # the lease expires anyway
                write_bytes(lock, b"")
