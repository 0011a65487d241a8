"""Starting a private Ray on this machine, or joining the one at RAY_ADDRESS."""

import os
import secrets
import signal
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import psutil

from ...core.errors import UserError
from .cleanup import create_supervised_temp_directory

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_MAX_START_ATTEMPTS = 3
_MAX_TMPDIR_BYTES = 20  # Ray appends 83 bytes for its sockets, whose paths are limited to 103


def has_external_cluster() -> bool:
    """Whether RAY_ADDRESS names a cluster. Ray sets it for a submitted job."""
    return os.environ.get("RAY_ADDRESS", "local") not in ("", "local")


@contextmanager
def open_ray_cluster(cpus: int | None = None) -> Iterator[None]:
    if not has_external_cluster():
        # Ray reads these on import. They bind every socket to loopback and require a random token.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        os.environ.setdefault("GLOO_SOCKET_IFNAME", _LOOPBACK)
        os.environ.setdefault("NCCL_SOCKET_IFNAME", _LOOPBACK)
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
        os.environ.setdefault("RAY_worker_niceness", "0")  # at Ray's default of 15, other processes starve training
    import ray
    from ray.exceptions import RayTaskError

    with ExitStack() as stack:
        try:
            sigterm_handler = signal.getsignal(signal.SIGTERM)
            _join_cluster() if has_external_cluster() else _start_private_cluster(stack, cpus)
            signal.signal(signal.SIGTERM, sigterm_handler)  # ray.init replaces the handler
            yield
        except RayTaskError as error:
            if isinstance(error.cause, UserError | OSError):
                raise error.cause from None
            raise
        finally:
            ray.shutdown()


def _join_cluster() -> None:
    import ray
    from ray.exceptions import AuthenticationError

    try:
        ray.init()
    except AuthenticationError:
        raise UserError("The Ray cluster refuses this token. Set RAY_AUTH_MODE=token and RAY_AUTH_TOKEN.") from None
    except ConnectionError as error:
        raise UserError(f"No Ray cluster answers at RAY_ADDRESS={os.environ['RAY_ADDRESS']}.") from error


def _init_ray_with_retries(**options: Any) -> None:
    """Retry `ray.init`, whose startup timeout is not configurable and can expire on a busy machine."""
    import ray

    for _ in range(_MAX_START_ATTEMPTS):
        try:
            ray.init("local", **options)
            return
        except Exception as error:  # Ray raises no more specific type
            if "timed out during startup" not in str(error):
                raise
    raise UserError(f"Ray's startup timed out in {_MAX_START_ATTEMPTS} attempts. Retry when the machine is less busy.")


def _start_private_cluster(stack: ExitStack, cpus: int | None) -> None:
    if os.process_cpu_count() != os.cpu_count():  # Ray ignores the CPU affinity that Slurm or taskset sets
        cpus = cpus or os.process_cpu_count()
    parent = os.path.abspath(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir())
    directory, supervise_pids = stack.enter_context(
        create_supervised_temp_directory(parent if len(os.fsencode(parent)) <= _MAX_TMPDIR_BYTES else "/tmp")
    )
    # A Ray head queries three cloud metadata services unless this file is in its home directory.
    (directory / "ray_bootstrap_config.yaml").write_text("{}")
    home, existing_children = str(Path.home()), psutil.Process().children()
    os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())
    os.environ["HOME"] = str(directory)
    try:
        # Workers use the real home directory, for its caches and credentials.
        runtime_environment = {"env_vars": {"HOME": home}}
        _init_ray_with_retries(
            num_cpus=cpus, include_dashboard=False, runtime_env=runtime_environment, _temp_dir=str(directory)
        )
    finally:
        os.environ["HOME"] = home
        supervise_pids(child.pid for child in psutil.Process().children() if child not in existing_children)
