"""Runs training as a Ray task, receives its events, and forwards stop requests to it."""

import asyncio
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from ...core.errors import UserError
from ...core.events import Event, Finished, Notice, Refused, Saving, Stopped, TrialEnded, TrialEvent
from ...core.storage import get_s3_retry_environment

_STOP_TIMEOUT_SECONDS = 120  # for the workers to save a checkpoint
_IDLE_TIMEOUT_SECONDS = 5  # without an event, before querying for pending resources
_SENDER = ThreadPoolExecutor(1)  # one thread keeps the events in order


class _Mailbox:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self.is_stop_requested, self.acknowledged = False, asyncio.Event()

    async def put_event(self, event: Event) -> bool:
        self.events.append(event)
        # Block the save until all earlier events are recorded: a resumed run does not repeat those steps.
        while isinstance(event.event if isinstance(event, TrialEvent) else event, Saving) and event in self.events:
            self.acknowledged.clear()
            await self.acknowledged.wait()
        return self.is_stop_requested

    async def get_stop_flag(self) -> bool:
        return self.is_stop_requested

    async def exchange_events(self, handled_count: int, is_stop_requested: bool) -> list[Event]:
        """Drop the first `handled_count` events, store the stop flag, and return the remaining events."""
        del self.events[:handled_count]
        self.is_stop_requested = is_stop_requested
        self.acknowledged.set()
        return [*self.events]  # a copy: Ray serialises it on another thread while more events arrive


class Channel:
    """The workers' endpoint. The reply to each event carries the stop flag."""

    def __init__(self, mailbox: Any, trial: str | None = None) -> None:
        """With `trial`, each event is wrapped in a `TrialEvent`."""
        self.mailbox, self.trial, self.is_stop_requested = mailbox, trial, False

    def poll_stop_request(self) -> bool:
        import ray

        return bool(ray.get(self.mailbox.get_stop_flag.remote()))

    def report(self, event: Event) -> None:
        """Send `event`. Blocks only before a checkpoint save and for events after which the worker may exit."""
        future = _SENDER.submit(self._send_event, TrialEvent(self.trial, event) if self.trial else event)
        if isinstance(event, Saving | Stopped | Finished | Refused | TrialEnded):
            future.result()

    def _send_event(self, event: Event) -> None:
        import ray

        self.is_stop_requested = bool(ray.get(self.mailbox.put_event.remote(event)))

    def should_stop(self) -> bool:
        return self.is_stop_requested


def run_remote(
    function: Callable[[Any], None],
    handle_events: Callable[[list[Event]], None],
    describe_pending: Callable[[], str | None],
    environment: Mapping[str, str] = {},
) -> None:
    """Run `function(channel)` as a task on the driver's node, so that it lives as long as the command.

    Its actors inherit `environment`. The first SIGINT, SIGTERM or SIGHUP requests a checkpoint and a stop.
    """
    import ray

    node_options = {"num_cpus": 0, "label_selector": {"ray.io/node-id": ray.get_runtime_context().get_node_id()}}
    mailbox: Any = ray.remote(_Mailbox).options(**node_options).remote()
    task: Any = ray.remote(lambda: function(Channel(mailbox)))
    result = task.options(
        **node_options, runtime_env={"env_vars": {**get_s3_retry_environment(), **environment}}
    ).remote()
    events: Any = []
    has_started, last_event_time, reported_reason = False, time.monotonic(), None
    with _defer_first_interrupt() as signal_times:
        while True:
            completed, _ = ray.wait([result], timeout=0 if events else 0.2)
            events = ray.get(mailbox.exchange_events.remote(len(events), bool(signal_times)))
            has_started = has_started or bool(events)
            handle_events(events)
            if events:
                last_event_time, reported_reason = time.monotonic(), None
            elif time.monotonic() - last_event_time > _IDLE_TIMEOUT_SECONDS:
                last_event_time = time.monotonic()
                if (reason := describe_pending()) and reason != reported_reason:
                    handle_events([Notice(reported_reason := reason)])
            if refusal := next((event for event in events if isinstance(event, Refused)), None):
                raise UserError(refusal.message)
            is_saved = any(isinstance(event, Stopped) for event in events)
            if signal_times and (
                is_saved or completed or not has_started or time.monotonic() - signal_times[0] > _STOP_TIMEOUT_SECONDS
            ):
                raise KeyboardInterrupt
            if completed:
                ray.get(result)
                return


@contextmanager
def _defer_first_interrupt() -> Iterator[list[float]]:
    """Yield a list of signal arrival times. A signal over 1 s after the first raises KeyboardInterrupt."""
    signal_times: list[float] = []
    stop_signals = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
    signal_numbers = [number for number in stop_signals if signal.getsignal(number) != signal.SIG_IGN]

    def record_signal(*_: object) -> None:
        # One signal can arrive twice, directly and through a parent process.
        if signal_times and time.monotonic() - signal_times[0] > 1:
            raise KeyboardInterrupt
        signal_times.append(time.monotonic())

    previous_handlers = {signal_number: signal.signal(signal_number, record_signal) for signal_number in signal_numbers}
    try:
        yield signal_times
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
