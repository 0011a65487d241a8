"""Building and reading `results.json`."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any, NamedTuple

from upath import UPath

from ..core.errors import require, require_format
from ..core.settings import find_differences, flatten_dict, require_no_changes
from ..core.storage import read_json

FORMAT_VERSION = 1
RESULTS, REPORT, SAMPLES = "results.json", "report.html", "samples"
Results = dict[str, Any]


class EvaluationOutput(NamedTuple):
    results: Results
    gifs: dict[str, bytes]  # by task
    maps: Mapping[str, bytes] = {}  # a PNG for each task, for measured data


def build_results(protocol: dict[str, Any], tasks: dict[str, Any], device: str, **details: object) -> Results:
    software = {name: version(name) for name in ("framecast", "torch")} | {"device": device}
    return {
        "format_version": FORMAT_VERSION,
        "protocol": protocol,
        "software": software,
        "tasks": tasks,
        **details,
    }


def read_results(directory: UPath) -> Results | None:
    if not (directory / RESULTS).exists():
        return None
    results = read_json(directory / RESULTS)
    require(isinstance(results, dict) and "protocol" in results, f"{directory / RESULTS} was not written by framecast.")
    require_format(results.get("format_version"), FORMAT_VERSION, str(directory / RESULTS))
    return results


def read_finished_results(directory: UPath, protocol: Mapping[str, Any]) -> Results | None:
    """The results in `directory`, or None if there are none or `protocol` has metric weights that they lacked."""
    results = read_results(directory)
    if results is None:
        return None
    stored_protocol = results["protocol"]
    # A protocol has an entry for a metric's weights only if they were available.
    unshared_weights = set(protocol["metrics"]) & (set(stored_protocol) ^ set(protocol))
    changes = find_differences(stored_protocol, protocol)
    require_no_changes(
        {key: change for key, change in changes.items() if key.split(".")[0] not in unshared_weights}, directory
    )
    return None if unshared_weights and unshared_weights <= set(protocol) else results


def flatten_scores(tasks: Mapping[str, Any], prefix: str) -> dict[str, float]:
    """Scores as MLflow metrics, such as `test/predict-5-5/model/psnr/mean`."""
    return {
        f"{prefix}/{key.replace('.', '/')}": value
        for key, value in flatten_dict(tasks).items()
        if key.endswith((".mean", ".best"))
    }
