"""Reading a model from a run directory: the final model, the latest checkpoint or the best validated weights."""

import json
from contextlib import suppress

from upath import UPath

from ..core.errors import UserError, require
from .families import get_family
from .serialization import CONFIG, RUN_MODEL, serialize_model
from .snapshots import (
    BEST_SUFFIX,
    CHECKPOINT_DIRECTORY,
    PREVIOUS_SUFFIX,
    WEIGHTS_PREFIX,
    CorruptFileError,
    read_metadata,
    read_tensors,
)

RUN_RECORD_FILE = "framecast-run.json"


def is_run(directory: UPath) -> bool:
    return (
        (directory / RUN_RECORD_FILE).exists()
        or (directory / CHECKPOINT_DIRECTORY).is_dir()
        or (directory / RUN_MODEL / CONFIG).exists()
    )


def is_finished(run_directory: UPath) -> bool:
    """False for a run that was extended and then interrupted: it has a model, but its checkpoints are newer."""
    if not (run_directory / RUN_MODEL / CONFIG).exists():
        return False
    with suppress(ValueError, KeyError, TypeError, IndexError):  # `read_spec` reports a corrupt config
        steps = json.loads((run_directory / RUN_MODEL / CONFIG).read_bytes())["origin"]["steps"]
        _, stage, step = _list_snapshots(run_directory, best=False)[0]
        return step <= steps.get(stage, 0)
    return True


def read_snapshot_files(run_directory: UPath, best: bool) -> dict[str, bytes]:
    """The files of a model directory, from the newest intact checkpoint, or from the best weights if `best`."""
    snapshots = _list_snapshots(run_directory, best)
    require(
        snapshots,
        f"{run_directory} has no {'validated weights' if best else 'checkpoint'} of a stage that predicts. Repeat its "
        "command to resume training. A run by framecast 0.2 or earlier has a model only once it is finished.",
    )
    for location, _, step in snapshots[:1] if best else snapshots:
        with suppress(CorruptFileError):
            tensors, metadata = read_tensors(location)
            prefix = "" if best else WEIGHTS_PREFIX
            weights = {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
            origin = {"best" if best else "stopped": int(metadata.get("step", step)), "data": metadata.get("data")}
            return serialize_model(json.loads(metadata["model"]), weights, origin)
    raise UserError(f"{snapshots[0][0]} is damaged.")


def _list_snapshots(run_directory: UPath, best: bool) -> list[tuple[UPath, str, int]]:
    """The location, stage and step of each snapshot of a stage that predicts, newest first."""
    snapshots = []
    for location in (run_directory / CHECKPOINT_DIRECTORY).glob("[!.]*.safetensors"):
        with suppress(CorruptFileError, FileNotFoundError, ValueError, KeyError, StopIteration):
            metadata = read_metadata(location)
            config = json.loads(metadata["model"])
            stages = get_family(config["model"]["family"]).settings.stages
            stage_index, stage = next(
                (stage_index, stage) for stage_index, stage in enumerate(stages) if stage.name == config["stage"]
            )
            if stage.predicts and location.stem.removeprefix(stage.name) in (
                [BEST_SUFFIX] if best else ["", PREVIOUS_SUFFIX]
            ):
                snapshots.append((stage_index, int(metadata["step"]), location, stage.name))
    return [
        (location, stage, step) for _, step, location, stage in sorted(snapshots, key=lambda entry: entry[:2])[::-1]
    ]
