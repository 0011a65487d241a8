"""`framecast ui`: MLflow's dashboard for run directories, served on loopback only."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import webbrowser
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from upath import UPath

from ...core.errors import UserError, require
from ...core.storage import is_local, resolve_location
from ...tracking.merged import MergedStore, find_marked_directories, find_runs
from ...tracking.store import (
    RUN_ID,
    STORE,
    get_own_store_uri,
    get_store_directory,
    get_store_uri,
    relocate_store_paths,
    require_intact_store,
    require_run_in_store,
)
from .screen import open_screen

_HOST = "127.0.0.1"
_REFRESH_SECONDS = 10


def serve_dashboard(directories: list[UPath], port: int, open_browser: bool) -> None:
    directories = list(dict.fromkeys(map(get_store_directory, directories)))
    has_local_store = any(
        is_local(directory) and find_marked_directories(directory, STORE) for directory in directories
    )
    if os.environ.get("MLFLOW_TRACKING_URI") and not has_local_store:
        return _serve_tracking_uri(directories, port, open_browser)
    runs = find_runs(directories)
    _require_free_port(port)
    if runs == directories[:1] == directories:
        relocate_store_paths(runs[0])
        return _run_mlflow_server(get_own_store_uri(runs[0]), "experiments/1/runs", port, open_browser)
    with tempfile.TemporaryDirectory() as temp_directory:
        with open_screen(None, is_resumable=False):
            merged_store = MergedStore(Path(temp_directory))
            merged_store.update(runs)

        def refresh_store() -> None:
            with suppress(UserError, OSError):  # a run may be starting, or have been removed
                merged_store.update(find_runs(directories))

        _run_mlflow_server(
            get_own_store_uri(resolve_location(temp_directory)),
            f"experiments/{merged_store.experiment}/runs",
            port,
            open_browser,
            refresh_store,
        )


def _serve_tracking_uri(directories: list[UPath], port: int, open_browser: bool) -> None:
    if (uri := get_store_uri(directories[0])).startswith(("http://", "https://")):
        print("The runs are on the server at MLFLOW_TRACKING_URI. Open that address.")
        return
    _require_free_port(port)
    require_intact_store(uri)
    for directory in directories:
        runs = find_marked_directories(directory, RUN_ID) if is_local(directory) else [directory]
        require(runs, f"{directory} is not a run directory, and holds none: there is no {RUN_ID}.")
        for run in runs:
            require_run_in_store(run, uri)
    _run_mlflow_server(uri, "experiments", port, open_browser)


def _require_free_port(port: int) -> None:
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        raise UserError(f"Port {port} is not free. Choose another with --port.") from error


def _run_mlflow_server(
    uri: str, page: str, port: int, open_browser: bool, refresh_store: Callable[[], None] = lambda: None
) -> None:
    url = f"http://{_HOST}:{port}/#/{page}?workflowType=machine_learning"
    command = [sys.executable, "-m", "mlflow", "server", "--no-serve-artifacts"]
    command += ["--host", _HOST, "--port", str(port), "--workers", "1"]
    # MLflow's job runners serve only language-model features, and use a gigabyte of memory.
    environment = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"} | dict(os.environ)
    environment["MLFLOW_BACKEND_STORE_URI"] = uri  # as an argument, its password would be visible to other users
    with open_screen(None) as screen, subprocess.Popen(command, env=environment, start_new_session=True) as server:
        try:
            while server.poll() is None and not _is_listening(port):
                time.sleep(0.2)
            if server.poll() is None:
                screen.console.print(f"The dashboard is at {url} (Ctrl-C stops it).")
                if open_browser:
                    webbrowser.open(url)
            while server.poll() is None:
                with suppress(subprocess.TimeoutExpired):
                    server.wait(_REFRESH_SECONDS)
                refresh_store()
            if server.returncode:
                raise ChildProcessError(f"MLflow's server stopped with exit status {server.returncode}.")
        except KeyboardInterrupt:
            os.killpg(server.pid, signal.SIGTERM)


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0
