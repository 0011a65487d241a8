"""Running readers in a child process, so that a decoder that hangs or crashes affects only one source."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe

from ..core.shards import SourceIssue
from ..media.files import escape_unprintable


class DecoderProcess:
    """Starts its child process on first use, and again after killing one."""

    def __init__(self) -> None:
        self.child: tuple[subprocess.Popen[bytes], Connection] | None = None

    def read[T](self, name: str, reader: Callable[[], Iterator[T]], timeout: float) -> Iterator[T | SourceIssue]:
        """Yield the items of `reader`, then a `SourceIssue` if it crashes or yields nothing for `timeout` seconds."""
        # Each read owns its child: an abandoned generator kills that child when it is garbage collected.
        (process, pipe), self.child = self.child or _start_child(), None
        failure, is_finished = None, False
        try:
            pipe.send((name, reader))
            pipe.recv()  # startup and imports do not count against the timeout
            while not is_finished and pipe.poll(timeout):
                item = pipe.recv()
                is_finished = item is None
                if not is_finished:
                    yield item
            failure = f"its decoder hung for {timeout:g} s and was stopped"
        except EOFError, ConnectionError:
            failure = "its decoder crashed"
        finally:
            if is_finished and not self.child:
                self.child = process, pipe
            else:
                with process, pipe:
                    process.kill()
        if not is_finished:
            yield SourceIssue(source=name, reason=failure)


DECODER = DecoderProcess()  # one for each Ray worker


def _start_child() -> tuple[subprocess.Popen[bytes], Connection]:
    parent_pipe, child_pipe = Pipe()
    environment = os.environ | {"OPENCV_FOR_THREADS_NUM": "1"}  # Ray already gives each core a task
    with child_pipe:
        command = [sys.executable, "-P", "-m", __name__, str(child_pipe.fileno())]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[child_pipe.fileno()], env=environment)
    return process, parent_pipe


def _serve_requests(pipe: Connection) -> None:
    def exit_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(0)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    sys.modules["torch"] = None  # pyright: ignore  # tfrecord would import it, which costs 3 s and 400 MB

    while True:
        name, reader = pipe.recv()
        pipe.send(None)
        try:
            for item in reader():
                pipe.send(item)
        except Exception as error:  # one source's failure must not stop the other sources
            reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
            pipe.send(SourceIssue(source=name, reason=escape_unprintable(reason)))
        pipe.send(None)


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):  # the parent has exited
        _serve_requests(Connection(int(sys.argv[1])))
