"""Saving a model directory as an MLflow model: the metadata files and the pyfunc loader. No file is a pickle."""

import json
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from numpy.typing import NDArray
from upath import UPath

from ..core.errors import UserError, require
from ..core.storage import open_local_copy, write_bytes
from ..models import load
from ..models.families import is_custom_family, plan_request
from ..models.serialization import read_spec
from ..models.spec import ModelSpec, UnsupportedRequestError

MLMODEL = "MLmodel"
_FILES = ("conda.yaml", "python_env.yaml", "requirements.txt", "input_example.json", "serving_input_example.json")
# framecast is omitted: pip would install whichever package an index has under that name.
_LIBRARIES = ("mlflow", "torch", "numpy", "einops", "safetensors", "opencv-python-headless")
_CONFIG = {"device": "auto", "precision": "float32", "trust_code": False}
_PARAMS = {"samples": ("long", 1), "seed": ("long", 0), "temperature": ("double", 1.0)}


def describe_model(model_uri: str, spec: ModelSpec, environment: Mapping[str, str]) -> str:
    """The Markdown of a registered model's page. `environment` has the variables that locate the registry."""
    environment = {**environment, "MLFLOW_DISABLE_TELEMETRY": "true"}
    example, is_custom = _build_example(spec), is_custom_family(spec.settings.family)
    assignments = "\n".join(f'os.environ["{name}"] = {json.dumps(value)}' for name, value in environment.items())
    environment |= {"SERVING_MODEL_CONFIG": '{"trust_code": true}'} if is_custom else {}
    variables = " ".join(f"{name}={shlex.quote(value)}" for name, value in environment.items())
    import_note = f"These commands import `{spec.settings.family}`, so run them where its package is." * is_custom
    return f"""A framecast model: given frames and their times, it predicts the frames at other times. {import_note}

```python
import os

{assignments}

import mlflow
import numpy as np
from framecast.models import load

request = {{
    "context": np.zeros({example["context"].shape}, np.{example["context"].dtype}),  # your frames, [T,H,W,C]
    "times": np.array({example["times"].tolist()}),
    "target_times": np.array({example["target_times"].tolist()}),
}}
frames = load("{model_uri}"{", trust_code=True" * is_custom}).predict(**request)
# Or through MLflow:
frames = mlflow.pyfunc.load_model("{model_uri}"{', model_config={"trust_code": True}' * is_custom}).predict(request)
```

To serve it, where framecast is installed:

```sh
{variables} mlflow models serve -m {model_uri} --env-manager local --port 5001
```"""


def add_mlmodel(directory: UPath, run_id: str | None = None) -> None:
    import mlflow.pyfunc
    from mlflow.models import Model

    with open_local_copy(directory) as local_directory:
        spec = read_spec(local_directory)
    with tempfile.TemporaryDirectory() as temp_directory:
        mlflow.pyfunc.save_model(
            path := Path(temp_directory, "model"),
            loader_module=__name__,
            mlflow_model=Model(run_id=run_id),
            signature=_build_signature(spec),
            input_example=_build_example(spec),
            pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in _LIBRARIES],
            model_config=_CONFIG,
        )
        for name in (*_FILES, MLMODEL):
            write_bytes(directory / name, (path / name).read_bytes())


def _get_context_dtype(spec: ModelSpec) -> np.dtype:
    return np.dtype("float32" if spec.clip.range else "uint8")


def _build_signature(spec: ModelSpec) -> Any:
    from mlflow.models import ModelSignature
    from mlflow.types import ParamSchema, ParamSpec, Schema, TensorSpec

    height, width, channels = spec.clip.frame
    frame = (*((-1, -1) if spec.settings.any_size else (height, width)), -1 if spec.settings.accepts_grey else channels)
    times = [TensorSpec(np.dtype("float64"), (-1,), name) for name in ("times", "target_times")]
    # MLflow casts JSON to the declared dtype, and uint8 would truncate floats in [0,1]. It does not cast objects.
    context = (_get_context_dtype(spec), (-1, *frame)) if spec.clip.range else (np.dtype(object), (-1,))
    return ModelSignature(
        Schema([TensorSpec(*context, "context"), *times]),
        Schema([TensorSpec(np.dtype("float32"), (-1, -1, *frame))]),
        ParamSchema([ParamSpec(name, *details) for name, details in _PARAMS.items()]),
    )


def _build_example(spec: ModelSpec) -> dict[str, NDArray]:
    """A request with black frames, for a task that the model was trained on: future, past or interpolation."""
    clip, context_length = spec.clip, spec.clip.block_context
    requests: list[tuple[Sequence[int], Sequence[int]]] = []
    if not clip.describe_unsupported_tasks(["future"]):
        requests.append((range(context_length), range(context_length, clip.length)))
    if not clip.describe_unsupported_tasks(["past"]):
        requests.append((range(clip.length - context_length, clip.length), range(clip.length - context_length)))
    for side_length in range(clip.gap_context or 1, 0, -1):
        for gap in range(clip.length - 2 * side_length, 0, -1):
            requests.append(
                (
                    [*range(side_length), *range(side_length + gap, 2 * side_length + gap)],
                    range(side_length, side_length + gap),
                )
            )
    context_indices, target_indices = next(
        (request for request in requests if _is_supported(spec, *request)), ([0], [0])
    )
    times, target_times = (np.array(indices, float) * clip.frame_step for indices in (context_indices, target_indices))
    context = np.zeros((len(times), *clip.frame), _get_context_dtype(spec))
    return {"context": context, "times": times, "target_times": target_times}


def _is_supported(spec: ModelSpec, context_indices: Sequence[int], target_indices: Sequence[int]) -> bool:
    try:
        return bool(list(plan_request(spec.settings, spec.clip, list(context_indices), list(target_indices))))
    except UnsupportedRequestError:
        return False


def _parse_image_context(context: NDArray) -> NDArray:
    """Return uint8 in [0, 255] or float32 in [0, 1]. An array of dtype object holds the numbers of a JSON request."""
    is_json, expected = context.dtype == object, "context must hold integers in [0, 255] or floats in [0, 1]"
    try:
        values = np.array(context.tolist()) if is_json else context
    except ValueError as error:
        raise UserError(f"{expected}, in rows of equal length.") from error
    require(values.size and values.dtype.kind in "uif", f"{expected}, got {values.dtype} {[*values.shape]}.")
    low, high = values.min(), values.max()
    if values.dtype.kind == "f" and low >= 0 and high <= 1:
        return values.astype(np.float32)
    require(low >= 0 and high <= 255 and (values % 1 == 0).all(), f"{expected}, got {values.dtype} in [{low}, {high}].")
    # Some JSON writers drop the decimal point of 1.0.
    require(not is_json or high != 1, "context holds only 0 and 1, which is ambiguous. Write white as 255 or as 1.0.")
    return values.astype(np.uint8)


@cache
def _get_request_error_type() -> type[Exception]:
    """MLflow's server returns only an MlflowException's message. A Python caller still gets a UserError."""
    from mlflow.exceptions import MlflowException
    from mlflow.protos.databricks_pb2 import INVALID_PARAMETER_VALUE

    class InvalidRequestError(MlflowException, UserError):
        def __init__(self, message: str) -> None:
            super().__init__(message, INVALID_PARAMETER_VALUE)

    return InvalidRequestError


class _PyfuncModel:
    def __init__(self, directory: str, config: Mapping[str, Any]) -> None:
        self.model = load(directory, **config)

    def predict(self, model_input: Mapping[str, NDArray], params: Mapping[str, Any] | None = None) -> NDArray:
        arguments: dict[str, Any] = {**model_input, **(params or {})}
        try:
            if not self.model.clip.range:
                arguments |= {"context": _parse_image_context(model_input["context"]), "value_range": ((0, 1),)}
            return self.model.predict(**arguments)
        except UserError as error:
            raise _get_request_error_type()(str(error)) from error


def _load_pyfunc(directory: str, model_config: Mapping[str, Any] | None = None) -> _PyfuncModel:
    """MLflow calls this by name. `model_config` is the config in MLmodel, overridden by the caller's."""
    stored_config = (
        yaml.safe_load(Path(directory, MLMODEL).read_bytes())["flavors"]["python_function"].get("config") or {}
    )
    require(
        not stored_config.get("trust_code"), f"{Path(directory, MLMODEL)} sets trust_code, which only the caller may."
    )
    return _PyfuncModel(directory, model_config or {})
