"""Merging several run directories' stores into a temporary store for the dashboard. The sources are only read."""

import hashlib
import os
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from upath import UPath

from ..core.errors import UserError, require
from ..core.storage import is_local, resolve_location
from .store import ARTIFACTS, EXPERIMENT_TAGS, RUN_ID, STORE, get_own_store_uri, require_intact_store

_TABLES = ("runs", "params", "tags", "metrics", "latest_metrics")
_MAX_SEARCH_DEPTH = 3  # directory levels that are searched for runs
_PARENT_TAG = "mlflow.parentRunId"


def find_runs(directories: Sequence[UPath]) -> list[UPath]:
    """The run directories that have their own store. Each of `directories` is a run directory or contains some."""
    runs = []
    for directory in directories:
        require(
            is_local(directory),
            f"{directory} is remote, so its runs are in the store at MLFLOW_TRACKING_URI. Set that.",
        )
        matches = find_marked_directories(directory, STORE)
        require(
            matches or not find_marked_directories(directory, RUN_ID),
            f"{directory} has no {STORE}: it was tracked in another store. Set MLFLOW_TRACKING_URI to that store, and "
            "name no run that has a store of its own.",
        )
        require(matches, f"{directory} is not a run directory, and holds none: there is no {STORE}.")
        runs += matches
    return list(dict.fromkeys(runs))


def find_marked_directories(directory: UPath, file_name: str, depth: int = _MAX_SEARCH_DEPTH) -> list[UPath]:
    """The outermost directories that contain `file_name`, at most `depth` levels below the local `directory`."""
    path = Path(directory.path)
    if os.path.isfile(path / file_name):
        return [directory]
    children = (resolve_location(str(child)) for child in sorted(path.glob("[!.]*/") if depth else []))
    return [matches for child in children for matches in find_marked_directories(child, file_name, depth - 1)]


class MergedStore:
    def __init__(self, directory: Path) -> None:
        self.file, uri = directory / STORE, get_own_store_uri(resolve_location(str(directory)))
        from mlflow import MlflowClient

        self.experiment = MlflowClient(uri).create_experiment("framecast", directory.as_uri(), EXPERIMENT_TAGS)
        self.copied_states: dict[Path, tuple[int, str]] = {}  # each copied store's modification time and run name

    def update(self, runs: Sequence[UPath]) -> None:
        """Copy the new and modified stores. Each run is named by its path relative to the runs' common parent."""
        directories = [Path(run.path) for run in runs]
        common_parent = os.path.commonpath([directory.parent for directory in directories])
        for directory in directories:
            state = (directory / STORE).stat().st_mtime_ns, str(directory.relative_to(common_parent))
            if self.copied_states.get(directory) != state:
                try:
                    self._copy_store(directory, state[1])
                except sqlite3.Error as error:
                    require_intact_store(f"sqlite:///{directory / STORE}")
                    raise UserError(f"Cannot read {directory / STORE}: {error}.") from error
                self.copied_states[directory] = state

    def _copy_store(self, directory: Path, name: str) -> None:
        def derive_run_id(run_id: str) -> str:
            """Derive a unique id, since a copy of a run directory has the same run ids as the original."""
            return hashlib.sha256(os.fsencode(directory / run_id)).hexdigest()[:32]

        def relocate_uri(uri: str) -> str:
            return (directory / ARTIFACTS).as_uri() + uri.rpartition(f"/{ARTIFACTS}")[2]

        column_expressions = {
            "run_uuid": "derive_run_id(run_uuid)",
            "runs.experiment_id": ":experiment",
            "runs.artifact_uri": "relocate_uri(artifact_uri)",
            "runs.name": f"iif(run_uuid IN (SELECT run_uuid FROM source_store.tags WHERE key = '{_PARENT_TAG}'), "
            "name, :name)",
            "tags.value": f"CASE key WHEN '{_PARENT_TAG}' THEN derive_run_id(value) WHEN 'mlflow.runName' THEN "
            "(SELECT name FROM main.runs WHERE main.runs.run_uuid = derive_run_id(source.run_uuid)) "
            "ELSE value END",
        }
        with closing(sqlite3.connect(self.file.as_uri(), timeout=30, uri=True)) as store:
            store.create_function("derive_run_id", 1, derive_run_id, deterministic=True)
            store.create_function("relocate_uri", 1, relocate_uri)
            store.execute("ATTACH ? AS source_store", [f"{(directory / STORE).as_uri()}?mode=ro"])
            for table in _TABLES:
                merged_columns, source_columns = (
                    [str(row[1]) for row in store.execute(f"PRAGMA {schema}.table_info({table})")]
                    for schema in ("main", "source_store")
                )
                # Another version of MLflow may have written the source, with different columns.
                columns = [column for column in merged_columns if column in source_columns]
                values = [
                    column_expressions.get(f"{table}.{column}", column_expressions.get(column, column))
                    for column in columns
                ]
                if columns:
                    with store:
                        store.execute(
                            f"INSERT OR REPLACE INTO main.{table} ({', '.join(columns)}) "
                            f"SELECT {', '.join(values)} FROM source_store.{table} AS source",
                            {"experiment": self.experiment, "name": name},
                        )
