"""Adding an evaluation to the MLflow run that trained the model."""

import os
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from upath import UPath

from .charts import drop_baseline_scores
from .store import (
    RUN_ID,
    STORE,
    configure_client_temporarily,
    describe_failure,
    get_store_directory,
    get_store_uri,
    relocate_store_paths,
)


def record_scores(
    directory: UPath, scores: Mapping[str, float], files: Mapping[str, bytes], warn: Callable[[str], None]
) -> None:
    """Log `scores` and `files` directly, since the outbox belongs to a command that may still be training."""
    if not (directory / RUN_ID).exists() or not (
        os.environ.get("MLFLOW_TRACKING_URI") or (get_store_directory(directory) / STORE).exists()
    ):
        return
    with configure_client_temporarily(), tempfile.TemporaryDirectory() as temp_directory:
        from mlflow import MlflowClient
        from mlflow.entities import Metric
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        for name, content in files.items():
            Path(temp_directory, name).parent.mkdir(parents=True, exist_ok=True)
            Path(temp_directory, name).write_bytes(content)
        try:
            relocate_store_paths(directory)
            client = MlflowClient(get_store_uri(directory))
            run_id = (directory / RUN_ID).read_text().strip()
            timestamp = int(time.time() * 1000)
            metrics = [Metric(name, value, timestamp, 0) for name, value in drop_baseline_scores(scores).items()]
            client.log_batch(run_id, metrics)
            # `client.log_artifacts` caches the artifact URI by run id, and a copied directory has the same run id.
            artifact_uri = str(client.get_run(run_id).info.artifact_uri)
            get_artifact_repository(artifact_uri, client.tracking_uri).log_artifacts(temp_directory)
        except Exception as error:  # not fatal: the results are already saved in their output directory
            warn(f"The scores were not logged to MLflow. Repeat the command to retry. {describe_failure(error)}")
