"""MLflow: a parent run for a run directory, and a child run for each stage."""

import base64
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from upath import UPath

from ..core.errors import UserError
from ..core.events import Artifact, Event, Finished, Metrics, Notice, Progress
from ..core.settings import flatten_dict
from ..core.storage import StorageError, open_local_copy, read_json, write_bytes
from ..core.sweeps import find_sweep_directory
from ..models.serialization import CONFIG, RUN_MODEL, read_spec
from .charts import derive_chart_metrics
from .mlmodel import MLMODEL, add_mlmodel, describe_model
from .outbox import Outbox, Record, RejectedError
from .store import (
    ARTIFACTS,
    EXPERIMENT_TAGS,
    RUN_ID,
    describe_failure,
    get_store_directory,
    get_store_uri,
    relocate_store_paths,
    to_shareable_uri,
)

_AUTH_ERROR_STATUSES = (401, 403)


class Tracker:
    """Converts events to records and posts them to the outbox. A record's `do` key selects a `_RunWriter` method."""

    def __init__(self, directory: UPath, name: str, recipe: Mapping[str, Any], warn: Callable[[str], None]) -> None:
        self.warn, self.open_stages = warn, dict[str, None]()
        self.stage_steps = {name: stage["steps"] for name, stage in recipe.get("train", {}).get("stages", {}).items()}
        writer = _RunWriter(directory, name)
        try:
            writer.connect()
        except Exception as error:
            # Any other error may be transient, and the outbox reports it.
            http_status = getattr(error, "get_http_status_code", lambda: 0)()
            if http_status in _AUTH_ERROR_STATUSES or "UnsupportedModelRegistryStoreURI" in type(error).__name__:
                raise UserError(
                    "MLflow's store cannot be used. Check MLFLOW_TRACKING_URI, MLFLOW_TRACKING_USERNAME and "
                    f"MLFLOW_TRACKING_PASSWORD. {describe_failure(error)}"
                ) from None
        self.outbox = Outbox(directory, writer.deliver, self._report_failure)
        self.outbox.post([{"do": "begin", "recipe": {key: str(value) for key, value in flatten_dict(recipe).items()}}])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        status = (
            "FINISHED" if exception_type is None else "FAILED" if issubclass(exception_type, Exception) else "KILLED"
        )
        self.outbox.post([{"do": "end", "stage": stage, "status": status} for stage in (*self.open_stages, None)])
        if not self.outbox.close():
            self.warn(
                f"MLflow does not have everything yet. The same command sends the rest, from {self.outbox.directory}."
            )

    def record_events(self, events: Iterable[Event]) -> None:
        records: list[Record] = []
        for event in events:
            if isinstance(event, Progress | Metrics | Artifact) and event.stage and event.stage not in self.open_stages:
                self.open_stages[event.stage] = None
                records.append({"do": "open", "stage": event.stage})
            if isinstance(event, Metrics):
                now = int(time.time() * 1000)
                records += [
                    {"do": "metrics", **metrics._asdict(), "now": now}
                    for metrics in derive_chart_metrics(event, self.stage_steps)
                ]
            elif isinstance(event, Artifact):
                records.append({"do": "file", **event._asdict(), "content": base64.b64encode(event.content).decode()})
            elif isinstance(event, Notice):
                records.append({"do": "tag", "name": f"framecast.notice.{int(time.time())}", "text": event.message})
            elif isinstance(event, Finished):
                self.open_stages.pop(event.stage, None)
                records.append({"do": "end", "stage": event.stage, "status": "FINISHED"})
        if records:
            self.outbox.post(records)

    def register_model(self) -> None:
        self.outbox.post([{"do": "model"}])

    def _report_failure(self, error: Exception) -> None:
        if isinstance(error, StorageError):
            summary = "The run directory's storage is failing. The run goes on for as long as it can."
        elif isinstance(error, RejectedError):
            summary = "MLflow rejected a record, which stays in the run directory. The later ones are still sent."
        else:
            summary = "MLflow is not taking records, so they wait in the run directory."
        self.warn(f"{summary} {describe_failure(error)}")


class _RunWriter:
    """Applies records to MLflow. A rerun of a directory continues the same runs. `stage=None` is the parent run."""

    def __init__(self, directory: UPath, name: str) -> None:
        self.directory, self.name, self.uri = directory, name, get_store_uri(directory)
        self.run_ids: dict[str | None, str] = {}

    def connect(self) -> None:
        from mlflow import MlflowClient

        relocate_store_paths(self.directory)
        self.client = MlflowClient(self.uri, registry_uri=os.environ.get("MLFLOW_REGISTRY_URI", self.uri))
        self.experiment = self._get_or_create_experiment()
        run_id_file = self.directory / RUN_ID
        if not (
            run := run_id_file.exists()
            and self._find_run_id(f"attributes.run_id = '{run_id_file.read_text().strip()}'")
        ):
            sweep = find_sweep_directory(self.directory)
            tags = {"mlflow.parentRunId": (sweep / RUN_ID).read_text().strip()} if sweep else {}
            run = self.client.create_run(self.experiment, tags=tags, run_name=self.directory.name).info.run_id
            write_bytes(run_id_file, run.encode())
        self.run_ids[None] = run

    def deliver(self, record: Record) -> None:
        if not self.run_ids:
            self.connect()
        arguments = dict(record)
        # The keys, and the handlers' parameter names, are stored in unsent records.
        handlers: dict[str, Callable[..., None]] = {
            "begin": self._log_recipe,
            "open": self._start_run,
            "end": self._end_run,
            "metrics": self._log_metrics,
            "tag": self._set_tag,
            "file": self._log_file,
            "model": self._register_model,
        }
        send = handlers[arguments.pop("do")]
        try:
            send(**arguments)
        except Exception:
            # Status codes do not distinguish an outage from a rejection. This request raises during an outage.
            self.client.get_run(self._get_or_create_run(None))
            try:
                send(**arguments)
            except Exception as error:
                raise RejectedError(error) from error

    def _get_or_create_experiment(self) -> str:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "framecast")
        if experiment := self.client.get_experiment_by_name(name):
            return experiment.experiment_id
        artifacts = (
            None
            if os.environ.get("MLFLOW_TRACKING_URI")
            else Path(get_store_directory(self.directory).path, ARTIFACTS).as_uri()
        )
        return self.client.create_experiment(name, artifacts, EXPERIMENT_TAGS)

    def _find_run_id(self, filter_string: str) -> str | None:
        return next((run.info.run_id for run in self.client.search_runs([self.experiment], filter_string)), None)

    def _get_or_create_run(self, stage: str | None) -> str:
        if stage not in self.run_ids:
            parent = self.run_ids[None]
            run_id = self._find_run_id(f"tags.`mlflow.parentRunId` = '{parent}' and attributes.run_name = '{stage}'")
            tags = {"mlflow.parentRunId": parent}
            self.run_ids[stage] = (
                run_id or self.client.create_run(self.experiment, tags=tags, run_name=stage).info.run_id
            )
        return self.run_ids[stage]

    def _log_recipe(self, recipe: Mapping[str, str]) -> None:
        from mlflow.entities import Param, RunTag

        self._start_run(None)
        logged = self.client.get_run(self._get_or_create_run(None)).data
        params = [Param(key, value) for key, value in recipe.items() if key not in logged.params]
        # MLflow's parameters cannot change, so what a rerun changed becomes a tag.
        tags = [
            RunTag(f"now.{key}", value)
            for key, value in recipe.items()
            if logged.tags.get(f"now.{key}", logged.params.get(key, value)) != value
        ]
        self.client.log_batch(self._get_or_create_run(None), params=params, tags=tags)

    def _start_run(self, stage: str | None) -> None:
        self.client.update_run(self._get_or_create_run(stage), status="RUNNING")

    def _end_run(self, stage: str | None, status: str) -> None:
        self.client.set_terminated(self._get_or_create_run(stage), status)
        if stage is None:  # a command that was killed could not end its stage's run
            filter_string = (
                f"tags.`mlflow.parentRunId` = '{self._get_or_create_run(None)}' and attributes.status = 'RUNNING'"
            )
            for run in self.client.search_runs([self.experiment], filter_string):
                self.client.set_terminated(run.info.run_id, status)

    def _log_metrics(self, stage: str | None, step: int, values: Mapping[str, float], now: int) -> None:
        from mlflow.entities import Metric

        self.client.log_batch(
            self._get_or_create_run(stage), [Metric(key, value, now, step) for key, value in values.items()]
        )

    def _set_tag(self, name: str, text: str) -> None:
        self.client.set_tag(self._get_or_create_run(None), name, text)

    def _log_file(self, stage: str | None, name: str, content: str) -> None:
        with tempfile.TemporaryDirectory() as temp_directory:
            Path(temp_directory, name).parent.mkdir(parents=True, exist_ok=True)
            Path(temp_directory, name).write_bytes(base64.b64decode(content))
            self.client.log_artifacts(self._get_or_create_run(stage), temp_directory)

    def _register_model(self) -> None:
        """Register the model as `models:/NAME/VERSION`, with one version per total step count."""
        step = sum(read_json(self.directory / RUN_MODEL / CONFIG)["origin"]["steps"].values())
        run, path = self.client.get_run(self._get_or_create_run(None)).info, f"model/step-{step}"
        source = f"{run.artifact_uri}/{path}"  # extending a run must not overwrite an earlier version's files
        is_registered = source in [
            model_version.source for model_version in self.client.search_model_versions(f"run_id = '{run.run_id}'")
        ]
        if not (is_registered and (self.directory / RUN_MODEL / MLMODEL).exists()):  # format 1 has no MLmodel
            add_mlmodel(self.directory / RUN_MODEL, run.run_id)
            with open_local_copy(self.directory / RUN_MODEL) as local_directory:
                self.client.log_artifacts(run.run_id, str(local_directory), path)
        if is_registered:
            return
        if not self.client.search_registered_models(f"name = '{self.name}'"):
            self.client.create_registered_model(self.name, description=self._describe_version("latest"))
        version = self.client.create_model_version(self.name, source, run.run_id).version
        self.client.update_model_version(self.name, version, self._describe_version(version))

    def _describe_version(self, version: str) -> str:
        uris = {"MLFLOW_TRACKING_URI": self.uri, "MLFLOW_REGISTRY_URI": os.environ.get("MLFLOW_REGISTRY_URI")}
        environment = {name: to_shareable_uri(uri) for name, uri in uris.items() if uri}
        with open_local_copy(self.directory / RUN_MODEL) as local_directory:
            return describe_model(f"models:/{self.name}/{version}", read_spec(local_directory), environment)
