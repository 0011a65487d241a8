"""Locating and checking the MLflow store, and downloading models from its registry."""

import json
import os
import re
import shlex
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from upath import UPath

from ..core.errors import UserError, require
from ..core.network_defaults import apply_network_defaults
from ..core.storage import is_local, resolve_location
from ..core.sweeps import find_sweep_directory

STORE, ARTIFACTS, RUN_ID = "mlflow.db", "mlflow-artifacts", "mlflow-run-id"
# This tag selects the dashboard's model training view instead of its language model view.
EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}
_SQLITE = "sqlite:///"
_ARTIFACT_COLUMNS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "model_versions": ["source", "storage_location"],
}
_MODEL_PAGE_TABLES = ("registered_models", "model_versions")


def prepare_client() -> None:
    """Set the environment variables of MLflow's client. Call before MLflow is imported."""
    apply_network_defaults()
    # With its default retries, MLflow would take minutes to report an outage.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    # MLflow prints the tracking URI, so credentials in it are moved to their own variables.
    tracking_uri = urlsplit(os.environ.get("MLFLOW_TRACKING_URI", ""))
    if tracking_uri.scheme in ("http", "https") and tracking_uri.password:
        os.environ["MLFLOW_TRACKING_USERNAME"] = unquote(tracking_uri.username or "")
        os.environ["MLFLOW_TRACKING_PASSWORD"] = unquote(tracking_uri.password)
        os.environ["MLFLOW_TRACKING_URI"] = tracking_uri._replace(
            netloc=tracking_uri.netloc.rpartition("@")[2]
        ).geturl()


@contextmanager
def configure_client_temporarily() -> Iterator[None]:
    """Apply `prepare_client` and restore the environment on exit, for calls from a user's program."""
    original_environment = dict(os.environ)
    try:
        prepare_client()
        yield
    finally:
        for name in os.environ.keys() - original_environment.keys():
            del os.environ[name]
        os.environ.update(
            {name: value for name, value in original_environment.items() if os.environ.get(name) != value}
        )


def describe_failure(error: Exception) -> str:
    """The error message on one line, with the credentials removed from any URL."""
    return " ".join(re.sub(r"://\S*@", "://", str(error)).split())[:300]


def get_store_uri(directory: UPath) -> str:
    """The run directory's own SQLite store, unless MLFLOW_TRACKING_URI names another."""
    prepare_client()
    if uri := os.environ.get("MLFLOW_TRACKING_URI"):
        return uri
    return get_own_store_uri(get_store_directory(directory))


def get_store_directory(directory: UPath) -> UPath:
    """A sweep's trial shares the store of the sweep."""
    return find_sweep_directory(directory) or directory


def get_own_store_uri(directory: UPath) -> str:
    prepare_client()
    require(is_local(directory), f"{directory} is remote and cannot hold an MLflow store. Set MLFLOW_TRACKING_URI.")
    require(
        not {"?", "%"} & set(directory.path), f"MLflow cannot keep a store under a path with ? or % in it: {directory}"
    )
    return f"{_SQLITE}{directory.path}/{STORE}"


def to_shareable_uri(uri: str) -> str:
    """Remove the password from `uri`, and make a SQLite path absolute."""
    if uri.startswith(_SQLITE):
        return _SQLITE + os.path.abspath(uri.removeprefix(_SQLITE))
    return re.sub(r"(://[^:/@]*):\S*@", r"\1@", uri)


def require_intact_store(uri: str) -> None:
    """Reject a missing or corrupt SQLite store. MLflow would create the former, and retry the latter for minutes."""
    if not uri.startswith(_SQLITE):
        return
    file = Path(uri.removeprefix(_SQLITE).partition("?")[0]).absolute()
    require(file.is_file(), f"There is no store at {file}.")
    try:
        with closing(sqlite3.connect(file)) as store:
            [check_result] = store.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.OperationalError:  # locked or inaccessible, which is not damage
        return
    except sqlite3.DatabaseError as error:
        check_result = str(error)
    require(
        check_result == "ok",
        f"The MLflow store {file} is damaged ({' '.join(check_result.split())}). Restore a copy, "
        "or move it away and repeat the run's command, which starts a new store without the earlier training curves.",
    )


def require_run_in_store(run_directory: UPath, uri: str) -> None:
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException

    try:
        MlflowClient(uri).get_run((run_directory / RUN_ID).read_text().strip())
    except MlflowException as error:
        problem = f"Cannot find {run_directory} in the store at MLFLOW_TRACKING_URI"
        raise UserError(f"{problem}: {describe_failure(error)}") from None


def relocate_store_paths(directory: UPath) -> None:
    """Update the absolute paths in the store of a moved or copied run directory."""
    if not is_local(directory) or not ((directory := get_store_directory(directory)) / STORE).exists():
        return
    require_intact_store(uri := f"{_SQLITE}{directory.path}/{STORE}")
    new_location = Path(directory.path, ARTIFACTS).as_uri()
    # MLflow's client cannot change an artifact location, so this is SQL.
    # A store that is read-only, or whose creation was interrupted before it had tables, is left unchanged.
    with closing(sqlite3.connect(Path(directory.path, STORE))) as store, store, suppress(sqlite3.OperationalError):
        query = "SELECT artifact_location FROM experiments WHERE artifact_location LIKE ? AND artifact_location != ?"
        for [old_location] in store.execute(query, [f"file://%/{ARTIFACTS}", new_location]).fetchall():
            for table, columns in _ARTIFACT_COLUMNS.items():
                for column in columns:
                    store.execute(
                        f"UPDATE {table} SET {column} = replace({column}, ?, ?)", [old_location, new_location]
                    )
            old_uri = f"{_SQLITE}{Path.from_uri(old_location).with_name(STORE)}"
            for table in _MODEL_PAGE_TABLES:
                for quote in (json.dumps, shlex.quote):  # the quoting of the page's Python and shell commands
                    values = [quote(old_uri), quote(uri)]
                    store.execute(f"UPDATE {table} SET description = replace(description, ?, ?)", values)


def download_model(uri: str, destination: str) -> Path:
    """Fetch a `models:/NAME/VERSION` from the registry."""
    require(
        os.environ.get("MLFLOW_TRACKING_URI")
        or ("mlflow" in sys.modules and sys.modules["mlflow"].is_tracking_uri_set()),
        f"Set MLFLOW_TRACKING_URI to the store that holds {uri}. A run directory's is sqlite:///DIRECTORY/{STORE}.",
    )
    with configure_client_temporarily():
        import mlflow.artifacts
        from mlflow.exceptions import MlflowException

        if (store := mlflow.get_registry_uri()).startswith(_SQLITE):
            file = resolve_location(store.removeprefix(_SQLITE))
            require(file.is_file(), f"Cannot fetch {uri}: there is no store at {file}.")  # or MLflow creates one
            require_intact_store(store)
            relocate_store_paths(file.parent)
        try:
            return Path(mlflow.artifacts.download_artifacts(uri, dst_path=destination))
        except (MlflowException, OSError) as error:
            raise UserError(f"Cannot fetch {uri}: {describe_failure(error)}") from None
