"""Events that workers send to the command that started them, for its display and for MLflow."""

from collections.abc import Callable
from typing import NamedTuple

from .shards import Manifest


class Progress(NamedTuple):
    stage: str
    done: int
    total: int
    note: str = ""
    run_seconds_left: float | None = None  # in this stage of training and the later ones


class Estimate(NamedTuple):
    """A dry run's time and memory estimate for one stage."""

    stage: str
    steps: int  # remaining
    step_seconds: float
    seconds: float  # including warm-up and validation
    peak_bytes: int  # the maximum over workers; GPU memory on a worker that has a GPU


class Metrics(NamedTuple):
    stage: str | None  # None for the run as a whole
    step: int
    values: dict[str, float]


class Artifact(NamedTuple):
    stage: str | None
    name: str
    content: bytes


class Finished(NamedTuple):
    stage: str


class Preprocessed(NamedTuple):
    manifest: Manifest


class Saving(NamedTuple):
    stage: str
    step: int


class Stopped(NamedTuple):
    """The workers received a stop request and saved a checkpoint."""

    stage: str
    step: int


class Notice(NamedTuple):
    """A warning for the user. The run continues."""

    message: str


class Refused(NamedTuple):
    """A UserError that was raised in a worker."""

    message: str


class TrialEnded(NamedTuple):
    """A sweep's trial has finished, failed with `error`, or been stopped."""

    error: str | None = None
    is_stopped: bool = False


class TrialEvent(NamedTuple):
    trial: str
    event: Event


Event = (
    Progress
    | Estimate
    | Metrics
    | Artifact
    | Finished
    | Preprocessed
    | Saving
    | Stopped
    | Notice
    | Refused
    | TrialEnded
    | TrialEvent
)
Report = Callable[[Event], None]


def ignore_event(_: Event) -> None:
    """A Report that discards every event."""
