"""The model directory: `config.json` and `model.safetensors`."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.errors import UserError, require, require_format
from ..core.frames import FrameShape
from ..core.values import parse_range
from .custom_class import CustomClass, import_custom_class, require_trust
from .families import build_network, is_custom_family, read_stored_settings
from .spec import ClipSpec, ModelSpec

if TYPE_CHECKING:
    from torch import Tensor
    from upath import UPath

    from .network import Network

FORMAT_VERSION = 3
CONFIG, WEIGHTS = "config.json", "model.safetensors"
RUN_MODEL = "model"  # the model's subdirectory in a run directory


def serialize_network(network: Network, origin: dict[str, object]) -> dict[str, bytes]:
    return serialize_model(build_network_config(network), network.state_dict(), origin)


def build_network_config(network: Network) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "model": asdict(network.settings),
        "stage": network.stage,
        "frame": network.clip.frame._asdict(),
        "clip_length": network.clip.length,
        "block_context": network.clip.block_context,
        "gap_context": network.clip.gap_context,
        "skills": network.clip.supported_tasks,
        "frame_step": network.clip.frame_step,
    } | {key: value for key in ("range", "action_size", "decibel_floor") if (value := getattr(network.clip, key))}


def copy_tensors_to_cpu(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Always copy: safetensors rejects views of one buffer, such as tied weights or any weights under ZeRO."""
    return {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}


def serialize_model(config: dict[str, Any], weights: Mapping[str, Tensor], origin: object) -> dict[str, bytes]:
    """File contents by name, in write order: the config is last, because it marks the directory as complete."""
    from safetensors.torch import save

    content = save(copy_tensors_to_cpu(weights))
    config = config | {"origin": origin, "weights_sha256": hashlib.sha256(content).hexdigest()}
    return {WEIGHTS: content, CONFIG: json.dumps(config, indent=2).encode()}


def compute_file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def require_model_directory(directory: Path | UPath) -> None:
    require(directory.exists(), f"The model directory {directory} does not exist.")
    for name in (CONFIG, WEIGHTS):
        require(
            (directory / name).is_file(), f"{directory} is not a model directory or a run directory: it has no {name}."
        )


@contextmanager
def _translate_read_errors(directory: Path, *errors: type[Exception]) -> Iterator[None]:
    try:
        yield
    except (json.JSONDecodeError, KeyError, TypeError, *errors) as error:
        raise UserError(f"{directory} is damaged, or is not a framecast model: {error!r:.300}") from error


def read_spec(directory: Path) -> ModelSpec:
    """Read only the config, without importing torch."""
    require_model_directory(directory)
    with _translate_read_errors(directory):
        config = json.loads((directory / CONFIG).read_bytes(), object_hook=_convert_lists_to_tuples)
        require_format(config["format_version"], FORMAT_VERSION, str(directory))
        sizes = (config["clip_length"], config["block_context"], config.get("gap_context"))
        optional_fields = (
            config.get("skills"),
            config.get("frame_step", 1),
            config.get("range") and parse_range(config["range"]),
            config.get("action_size"),
            config.get("decibel_floor"),
        )
        clip = ClipSpec(FrameShape(**config["frame"]), *sizes, *optional_fields)
        return ModelSpec(read_stored_settings(config["model"]), clip, config["stage"])


def load_custom_class(directory: Path, trust: bool | CustomClass) -> CustomClass | None:
    """The class of a custom model, or None for a built-in family."""
    settings = read_spec(directory).settings
    if not is_custom_family(settings.family):
        return None
    require_trust(settings.family, trust, directory)
    settings.check(None)
    return trust if isinstance(trust, CustomClass) else import_custom_class(settings.family)


def _convert_lists_to_tuples(values: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in values.items()}


def read_network(directory: str | PathLike[str], trust: bool | CustomClass = False) -> Network:
    import torch
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    directory = Path(directory).expanduser()
    spec, code = read_spec(directory), load_custom_class(directory, trust)
    with _translate_read_errors(directory, RuntimeError, SafetensorError):
        if expected := json.loads((directory / CONFIG).read_bytes()).get("weights_sha256"):  # version 1 has none
            require(
                compute_file_sha256(directory / WEIGHTS) == expected,
                f"{directory / WEIGHTS} is damaged: its checksum differs. Copy it again.",
            )
        # Preserve the caller's RNG state. The meta device would too, but takes seconds to initialize.
        with torch.random.fork_rng(devices=[]):
            network = build_network(spec.settings, spec.clip, code)
        weights = load_file(directory / WEIGHTS)
        network.load_state_dict({spec.settings.migrate_weight_name(name): value for name, value in weights.items()})
    network.set_stage(spec.stage)
    return network
