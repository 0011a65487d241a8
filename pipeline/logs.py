"""Redirects library output to a log file."""

import os
import secrets
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from upath import UPath

from ..core.errors import UserError
from ..core.storage import is_local, translate_storage_errors, write_bytes


@contextmanager
def redirect_output(log: UPath | None) -> Iterator[None]:
    """Redirect file descriptors 1 and 2 to `log`, which also captures native code and child processes."""
    is_local_log = log is not None and is_local(log)
    path = Path(log.path if log and is_local_log else f"{tempfile.gettempdir()}/framecast-{secrets.token_hex(6)}.log")
    originals = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with path.open("ab") as file:
        _redirect_descriptors(dict.fromkeys(originals, file.fileno()))
    should_keep = is_local_log
    try:
        yield
    except Exception as error:
        if not isinstance(error, UserError):
            should_keep = True
            error.add_note(f"The libraries' output is in {path}")
        raise
    finally:
        _redirect_descriptors(originals)
        for original in originals.values():
            os.close(original)
        if log is not None and not is_local_log:
            with translate_storage_errors("write", log):
                write_bytes(log, (log.read_bytes() if log.exists() else b"") + path.read_bytes())
        if not should_keep:
            path.unlink()


def _redirect_descriptors(targets: dict[int, int]) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    for descriptor, target in targets.items():
        os.dup2(target, descriptor)
