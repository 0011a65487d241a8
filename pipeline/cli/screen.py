"""Terminal output: progress, tables and results, with library output redirected to a log."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from datetime import timedelta
from typing import IO

from rich import box, progress
from rich.console import Console
from rich.table import Table
from upath import UPath

from ...core.events import Estimate, Event, Notice, Preprocessed, Progress, Stopped
from ...core.shards import Manifest
from ...evaluate.results import REPORT, Results
from ...evaluate.tables import build_notes, build_paper_table, build_score_table, describe_winners
from ..logs import redirect_output

_LOG_INTERVAL_SECONDS = 20
_MAX_PRINTED_ISSUES = 200


def create_plain_console(file: IO[str] | None = None) -> Console:
    """Create a console that never interprets user-supplied names as markup."""
    console = Console(file=file, markup=False, highlight=False, emoji=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = 200  # avoids wrapping tables in a log file
    return console


def _format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


class Screen:
    """Displays events: progress bars on a terminal, and periodic lines otherwise."""

    def __init__(self, console: Console) -> None:
        self.console = console
        self.bars = progress.Progress(
            progress.TextColumn("{task.description:<13}"),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(elapsed_when_finished=True),
            progress.TextColumn("{task.fields[note]}", markup=False),
            console=console,
            refresh_per_second=2,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not console.is_terminal,
        )
        self.tasks: dict[str, progress.Task] = {}
        self.last_print_time = 0.0

    def remove_progress(self) -> None:
        """So that a stage can start again, with a new time estimate."""
        while self.tasks:
            self.bars.remove_task(self.tasks.popitem()[1].id)

    def show_event(self, event: Event) -> None:
        if isinstance(event, Notice):
            self.console.print(event.message)
        if isinstance(event, Preprocessed):
            print_manifest(self.console, event.manifest)
        if isinstance(event, Stopped):
            self.console.print(f"Asked to stop: saved step {event.step} of {event.stage}.")
        if not isinstance(event, Progress):
            return
        is_new = event.stage not in self.tasks
        if is_new:
            self.bars.add_task(event.stage, total=event.total, completed=event.done, note="")
            self.tasks[event.stage] = self.bars.tasks[-1]
        task, is_finished = self.tasks[event.stage], event.done == event.total
        note = event.note + (
            f"  about {_format_duration(event.run_seconds_left)} left in all" if event.run_seconds_left else ""
        )
        self.bars.update(task.id, completed=event.done, total=event.total, note="" if is_finished else note.strip())
        if self.bars.disable and (
            is_new or is_finished or time.monotonic() - self.last_print_time > _LOG_INTERVAL_SECONDS
        ):
            seconds, label = (task.elapsed, "taken") if is_finished else (task.time_remaining, "left")
            timing = "" if seconds is None else f"  {_format_duration(seconds)} {label}"
            self.console.print(f"{event.stage:<13} {event.done}/{event.total}{timing}  {task.fields['note']}".rstrip())
            self.last_print_time = time.monotonic()


@contextmanager
def open_screen(log: UPath | None, is_resumable: bool = True) -> Iterator[Screen]:
    """Redirect library output to `log`. If `log` is None, the output is kept only after an unexpected exception."""
    with ExitStack() as stack:
        terminal = stack.enter_context(open(os.dup(1), "w", errors="backslashreplace"))
        screen = Screen(create_plain_console(terminal))
        stack.enter_context(redirect_output(log))
        try:
            with nullcontext() if screen.bars.disable else screen.bars:
                yield screen
        except KeyboardInterrupt, SystemExit:
            screen.console.print("Stopped. The same command resumes." if is_resumable else "Stopped.")
            raise


def print_table(console: Console, headings: list[str], rows: list[list[str]]) -> None:
    table = Table(*headings, box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0))
    for column in table.columns:
        column.overflow = "fold"
    table.columns[0].no_wrap = True
    for row in rows:
        table.add_row(*row)
    console.print(table, soft_wrap=False)


def print_results(console: Console, results: Results, output_directory: UPath) -> None:
    print_table(console, *build_score_table(results))
    headings, rows = build_paper_table(results)
    if rows:
        print_table(console, headings, rows)
    for task, methods in results["tasks"].items():
        if line := describe_winners(methods, results["protocol"]["metrics"]):
            console.print(f"{task}: {line}")
    for note in build_notes(results):
        console.print(note)
    console.print(f"Report     {output_directory / REPORT}")


def print_estimates(console: Console, estimates: list[Estimate]) -> None:
    if not estimates:
        console.print("No training steps remain.")
        return
    rows = [
        [
            stage,
            f"{steps:,}",
            f"{1000 * step_seconds:,.0f} ms",
            _format_duration(seconds),
            f"{peak_bytes / 2**30:.1f} GiB",
        ]
        for stage, steps, step_seconds, seconds, peak_bytes in estimates
    ]
    print_table(console, ["stage", "steps left", "step time", "time", "peak memory"], rows)
    total, max_bytes = (
        sum(estimate.seconds for estimate in estimates),
        max(estimate.peak_bytes for estimate in estimates),
    )
    console.print(
        f"Training will take about {_format_duration(total)}, and {max_bytes / 2**30:.1f} GiB on each worker's device."
    )
    console.print("This excludes checkpoint saves and the final evaluation. To train, omit --dry-run.")


def print_manifest(console: Console, manifest: Manifest) -> None:
    rows = [
        [name, f"{len(split.shards):,}", f"{split.samples:,}", f"{split.frames:,}"]
        for name, split in manifest.splits.items()
    ]
    print_table(console, ["split", "shards", "samples", f"frames ({manifest.frame or 'several sizes'})"], rows)
    if manifest.range:
        console.print(f"The range of values is {', '.join(f'{low:g} to {high:g}' for low, high in manifest.range)}.")
    for label, issues in (("Skipped", manifest.skipped), ("Kept in part", manifest.damaged)):
        for issue in issues[:_MAX_PRINTED_ISSUES]:
            console.print(f"{label}: {issue.source}: {issue.reason}")
        if len(issues) > _MAX_PRINTED_ISSUES:
            console.print(f"{label}: {len(issues) - _MAX_PRINTED_ISSUES} more, named in manifest.json")
    for note in manifest.notes:
        console.print(note)
