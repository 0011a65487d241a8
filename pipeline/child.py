"""The subprocess of `run_recipe`. Its argument is the file descriptor of its connection to the caller."""

import os
import signal
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

from ..core.errors import UserError
from ..core.locks import lock_directory
from ..core.network_defaults import apply_network_defaults
from .logs import redirect_output
from .run import LOG, Run


def main(connection: Connection) -> None:
    os.set_inheritable(connection.fileno(), False)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    apply_network_defaults()
    arguments, lock, finished = connection.recv(), threading.Lock(), threading.Event()

    def send_message(message: object) -> None:
        with lock, suppress(OSError):  # the caller may have exited
            connection.send(message)

    def terminate_on_disconnect() -> None:
        connection.poll(None)  # the caller sends nothing more, so this returns at EOF
        if not finished.is_set():
            os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=terminate_on_disconnect, daemon=True).start()
    try:
        run = Run(*arguments)
        with lock_directory(run.directory), redirect_output(run.directory / LOG):
            result = run.execute_stages(send_message)
    except (UserError, OSError) as error:
        result = error
    finished.set()
    send_message(result)


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])))
