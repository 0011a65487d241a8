"""`run_recipe`, which uses a subprocess because Ray modifies a process's signal handlers, streams and environment."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from os import PathLike

from ..core.errors import require
from ..core.events import Report, ignore_event
from ..core.settings import flatten_dict
from ..core.storage import resolve_location
from ..evaluate.results import Results
from ..models.custom_class import import_custom_class
from ..models.families import is_custom_family
from .run import load_run_recipe

_FAMILY_KEY = "model.family"


def run_recipe(
    recipe: str | PathLike[str],
    out: str | PathLike[str],
    overrides: Mapping[str, object] | Iterable[str] = (),
    *,
    data: str | PathLike[str] | None = None,
    report: Report = ignore_event,
) -> Results:
    """Run the equivalent of `framecast run`, and return the contents of `results.json`.

    An interruption saves a checkpoint first, and the same call resumes from it.
    `overrides` maps keys such as `train.workers` to values. `model.family` may be a class itself.
    """
    # The value is not echoed, since it has not been checked for secrets yet.
    require(not isinstance(overrides, str), 'overrides must be a dict, such as {"seed": 3}, got a str.')
    network_class = None
    if isinstance(overrides, Mapping):
        values = flatten_dict(overrides)
        if isinstance(family := values.get(_FAMILY_KEY), type):
            network_class, values[_FAMILY_KEY] = family, f"{family.__module__}:{family.__name__}"
        overrides = [f"{key}={_format_override_value(value)}" for key, value in values.items()]
    locations = resolve_location(str(out)), None if data is None else resolve_location(str(data))
    resolved = load_run_recipe(str(recipe), overrides, *locations)
    code = (
        import_custom_class(resolved.model.family, network_class) if is_custom_family(resolved.model.family) else None
    )

    parent_connection, child_connection = Pipe()
    command = [sys.executable, "-P", "-m", f"{__package__}.child", str(child_connection.fileno())]
    with (
        tempfile.TemporaryFile() as output,
        # A separate session receives signals only from this process.
        subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=[child_connection.fileno()],
            start_new_session=True,
        ) as child,
        parent_connection,
    ):
        child_connection.close()
        parent_connection.send((str(recipe), resolved, *locations, True, code))
        result = _receive_result(child, parent_connection, report)
        if result is None:
            status = child.wait()
            output.seek(0)
            raise RuntimeError(f"The run ended with status {status}.\n{os.fsdecode(output.read()[-4000:])}")
    if isinstance(result, BaseException):
        raise result
    return result


def _format_override_value(value: object) -> str:
    """Format `value` as the text after `key=` in an override."""
    return json.dumps(value, default=str) if value is None or isinstance(value, bool | list | tuple) else str(value)


def _receive_result(child: subprocess.Popen, connection: Connection, report: Report) -> Results | BaseException | None:
    """Pass each event to `report`, then return the results or the error. Return None if `child` died."""
    try:
        while True:
            try:
                message = connection.recv()
            except EOFError, ConnectionError:
                return None
            if isinstance(message, dict | BaseException):
                return message
            report(message)
    except BaseException:
        child.send_signal(signal.SIGTERM)
        with suppress(EOFError, OSError):
            while True:  # drain the events that it sends while saving
                connection.recv_bytes()
        child.wait()
        raise
