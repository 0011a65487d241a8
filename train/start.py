"""Initialisation from an existing model's weights: `train.start_from`."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING

from ..core.errors import require
from ..core.frames import FrameShape
from ..core.storage import open_local_copy
from ..models.serialization import read_network
from ..models.spec import FamilySettings, ModelSpec
from .job import Job
from .settings import TrainSettings

if TYPE_CHECKING:
    from ..models.network import Network


def get_start_parts(model: FamilySettings, train: TrainSettings) -> list[str]:
    return (train.start_parts or list(model.parts)) if train.start_from else []


def require_compatible_start(
    spec: ModelSpec, model: FamilySettings, train: TrainSettings, frame: FrameShape | None
) -> None:
    """Compare the settings, since weights with matching shapes can still be incompatible."""
    name, start_settings, recipe_settings = (
        f"train.start_from: {train.start_from}",
        asdict(spec.settings),
        asdict(model),
    )
    families = spec.settings.family, spec.settings.successor_family
    require(model.family in families, f"{name} is a {spec.settings.family} model, not {model.family}.")
    require(
        frame is None or spec.accepts_frame(frame), f"{name} takes {spec.frame_description}, and the data has {frame}."
    )
    differing_keys = {
        key: None
        for part in get_start_parts(model, train)
        for key in model.parts[part]
        if start_settings[key] != recipe_settings[key]
    }
    overrides = " ".join(
        f"model.{key}={json.dumps(start_settings[key], separators=(',', ':'))}".replace('"', "")
        for key in differing_keys
    )
    require(
        not differing_keys,
        f"{name} was built with other settings. Use {overrides}, or select fewer parts with train.start_parts.",
    )


def load_start_weights(network: Network, job: Job) -> str | None:
    """Load `train.start_parts`. If they are the whole model, return the stage that it was trained in."""
    parts = get_start_parts(job.model, job.train)
    if not parts:
        return None
    with open_local_copy(job.start_directory) as directory:
        start_network = read_network(directory, job.code or False)
    selected_weights = {
        name: value for name, value in network.convert_weights(start_network).items() if name.split(".")[0] in parts
    }
    network.load_state_dict(network.state_dict() | selected_weights)
    return start_network.stage if set(parts) == set(job.model.parts) else None
