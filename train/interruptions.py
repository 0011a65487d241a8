"""Unscheduled checkpoints and stop requests. All workers must act on them at the same step."""

import os
import signal
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.distributed as dist

TERMINATED = threading.Event()


class StoppedError(Exception):
    """The loop saved a checkpoint after a stop request. Ray Train restarts the workers unless the driver exits too."""


class Decision(NamedTuple):
    save: bool
    stop: bool


def catch_sigterm() -> None:
    """Set `TERMINATED` on SIGTERM. Must be called in the main thread."""
    signal.signal(signal.SIGTERM, lambda *_: TERMINATED.set())


class Interruptions:
    def __init__(self, checkpoint_minutes: float, is_stop_requested: Callable[[], bool]) -> None:
        self.checkpoint_minutes, self.is_stop_requested = checkpoint_minutes, is_stop_requested
        # Kubernetes signals only a pod's first process, so the pod's preStop hook creates this file.
        self.preemption_file = os.environ.get("FRAMECAST_PREEMPTION_FILE")
        # A CPU process group, so that the all-reduce does not synchronise with the GPU.
        self.group = None if dist.get_backend() == "gloo" else dist.new_group(backend="gloo")
        self.reset_timer()

    def reset_timer(self) -> None:
        self.save_deadline = time.monotonic() + 60 * self.checkpoint_minutes

    def reduce_decision(self) -> Decision:
        is_preempted = bool(self.preemption_file and os.path.exists(self.preemption_file))
        if is_preempted:
            self.preemption_file = None
        stop = TERMINATED.is_set() or self.is_stop_requested()
        votes = torch.tensor([stop or is_preempted or time.monotonic() >= self.save_deadline, stop], dtype=torch.int32)
        dist.all_reduce(votes, group=self.group)  # pyright: ignore[reportArgumentType]
        return Decision(*votes.bool().tolist())
