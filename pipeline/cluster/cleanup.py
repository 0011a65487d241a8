"""A supervisor process that kills a private Ray's processes and removes its directory when the command exits.

Ray's cleanup does not run after SIGKILL, and some of its actors then wait for their node indefinitely.
"""

import os
import select
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_POLL_INTERVAL_SECONDS = 1.0


@contextmanager
def create_supervised_temp_directory(parent: str) -> Iterator[tuple[Path, Callable[[Iterable[int]], None]]]:
    """Yield a directory in `parent`, and a function to call once with the PIDs to kill on exit, with descendants."""
    directory = tempfile.mkdtemp(prefix="framecast-", dir=parent)
    command = [sys.executable, "-P", __file__, directory]
    # A separate session does not receive Ctrl-C.
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True) as supervisor:

        def send_pids(pids: Iterable[int]) -> None:
            assert supervisor.stdin
            supervisor.stdin.write(" ".join(map(str, pids)).encode() + b"\n")

        try:
            yield Path(directory), send_pids
        finally:
            with suppress(BrokenPipeError):
                send_pids([])  # closing the pipe is not enough, as a forked child may hold it open


def _supervise_processes(directory: str) -> None:
    processes: set[psutil.Process] = set()  # psutil detects PID reuse
    with open(0, "rb", buffering=0) as pipe:
        for pid in pipe.readline().split():
            with suppress(psutil.Error):
                processes.add(psutil.Process(int(pid)))
        # An orphan cannot be traced to its parent, so descendants are recorded periodically.
        while processes and not select.select([pipe], [], [], _POLL_INTERVAL_SECONDS)[0]:
            # One scan of the process table, which lists parents before their children.
            with suppress(psutil.Error):
                for process in psutil.Process(os.getppid()).children(recursive=True):
                    with suppress(psutil.Error):
                        if process not in processes and process.parent() in processes:
                            processes.add(process)
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(processes, timeout=0.5)
    shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    _supervise_processes(sys.argv[1])
