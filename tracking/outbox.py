"""A queue of MLflow records, persisted in the run directory, so that an outage neither blocks a run nor loses data."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from upath import UPath

from ..core.storage import StorageError, read_json, remove_file, write_json

DIRECTORY = "mlflow-unsent"
RETRY_SECONDS = 3.0
Record = dict[str, Any]


class RejectedError(Exception):
    """MLflow is reachable, but rejects this record."""


class Outbox:
    """A thread sends the records in order, starting with those of earlier commands. Delivery is at least once."""

    def __init__(self, run_directory: UPath, send: Callable[[Record], None], warn: Callable[[Exception], None]) -> None:
        self.directory, self.send, self.warn = run_directory / DIRECTORY, send, warn
        self.pending = deque((location, read_json(location)) for location in sorted(self.directory.glob("[0-9]*.json")))
        self.sequence_number = int(self.pending[-1][0].stem) if self.pending else 0
        self.failure_count, self.rejection_count = 0, 0
        self.is_closed, self.can_write = False, True
        self.wake_event = threading.Event()
        threading.Thread(target=self._send_pending_records, daemon=True).start()

    def post(self, records: list[Record]) -> None:
        self.sequence_number += 1
        location = self.directory / f"{self.sequence_number:012d}.json"
        try:
            write_json(location, records, indent=None)
            self.can_write = True
        except OSError as error:  # the records are still sent, from memory
            if self.can_write:
                self.warn(StorageError(error))
            self.can_write = False
        self.pending.append((location, records))
        if not self.failure_count:
            self.wake_event.set()

    def close(self) -> bool:
        """Wait until the queue is empty or sending fails twice more. Return whether MLflow accepted every record."""
        max_failure_count = self.failure_count + 2
        self.wake_event.set()
        while self.pending and self.failure_count < max_failure_count:
            time.sleep(0.02)
        self.is_closed = True
        self.wake_event.set()
        if self.pending or self.rejection_count:
            return False
        with suppress(Exception):
            self.directory.rmdir()
        return True

    def _send_pending_records(self) -> None:
        while not self.is_closed:
            try:
                while self.pending and not self.is_closed:
                    location, records = self.pending[0]
                    rejected = [record for record in records if not self._send_record(record)]
                    with suppress(Exception):  # if storage is down, the next command sends them again
                        write_json(location, rejected, indent=None) if rejected else remove_file(location)
                    self.pending.popleft()
                    self.failure_count = 0
            except Exception as error:  # after any error, the record stays in the queue and is retried
                if not self.failure_count:
                    self.warn(error)
                self.failure_count += 1
            self.wake_event.wait(RETRY_SECONDS)
            self.wake_event.clear()

    def _send_record(self, record: Record) -> bool:
        """Return whether MLflow accepted `record`. A rejected record is kept for the next command."""
        try:
            self.send(record)
        except RejectedError as error:
            if not self.rejection_count:
                self.warn(error)
            self.rejection_count += 1
            return False
        return True
