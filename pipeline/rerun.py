"""Checks whether a recipe may resume in an existing run directory."""

from collections.abc import Mapping

from upath import UPath

from ..core.errors import UserError, require, require_format
from ..core.settings import find_differences, require_no_changes
from ..core.storage import read_json, translate_storage_errors, write_json
from ..evaluate.settings import RESOURCES
from ..models.families import LEGACY_FAMILIES, detect_family
from ..models.runs import RUN_RECORD_FILE
from ..models.spec import Method
from ..train.checkpoints import Checkpoint
from ..train.settings import Resources
from .recipes.recipe import Recipe, resolve_recipe

FORMAT_VERSION = 3


def write_record(directory: UPath, recipe: Recipe, code_digest: Mapping[str, str] | None = None) -> None:
    """Record the settings that a rerun is compared with. `recipe.yaml` cannot serve, since users edit and rerun it."""
    code = {"code": code_digest} if code_digest else {}
    write_json(directory / RUN_RECORD_FILE, {"format_version": FORMAT_VERSION, "recipe": recipe.to_dict(), **code})


def require_same_code(run_directory: UPath, family: str, code_digest: Mapping[str, str]) -> None:
    """Reject an edited class, for which the recorded class's weights and scores would otherwise be reported."""
    recorded = read_json(run_directory / RUN_RECORD_FILE).get("code", code_digest)
    require(
        recorded == code_digest or recorded["python"] != code_digest["python"],
        f"The code of {family} has changed since {run_directory} was trained. Choose another --out, and add "
        f"train.start_from={run_directory} to continue from its weights.",
    )


def read_recorded_recipe(directory: UPath) -> Recipe | None:
    with translate_storage_errors("read", directory):
        if not (directory / RUN_RECORD_FILE).exists():
            return None
    record = read_json(directory / RUN_RECORD_FILE)
    require_format(record["format_version"], FORMAT_VERSION, str(directory))
    values = record["recipe"] | {"data": None}  # ShardDirectory checks the data section
    if (family := detect_family(values["model"])) in LEGACY_FAMILIES:
        raise UserError(
            f"{directory} holds a run of the family {family}, which can no longer be trained. framecast predict and "
            f"framecast evaluate still open it. Train a replacement with another --out. "
            f"{LEGACY_FAMILIES[family].upgrade_step}"
        )
    for stage in values["train"]["stages"].values():
        if stage["schedule"] == "constant":  # format 1 accepted and ignored this key
            del stage["final_learning_rate"]
    return resolve_recipe(values, "classic")  # format 1 records no method, and had only this one


def get_default_method(directory: UPath) -> Method:
    """Return the recorded run's `train.method`, or `fast` for a new run."""
    recorded = read_recorded_recipe(directory)
    return recorded.train.method if recorded else "fast"


def check_rerun(
    recorded: Recipe, recipe: Recipe, checkpoint: Checkpoint | None, has_results: bool, directory: object
) -> None:
    """Reject changes from `recorded` to `recipe` that would invalidate the directory's checkpoint, model or scores."""
    mutable_prefixes = [
        "data.",
        "paper",
        *(f"evaluate.{name}" for name in RESOURCES),
        *(f"train.{name}" for name in Resources.model_fields),
    ]
    if not has_results:
        mutable_prefixes.append("evaluate.")
    changes = find_differences(recorded.to_dict(), recipe.to_dict())
    if checkpoint:  # without a checkpoint, training cannot be extended
        stages = list(recorded.train.stages)
        mutable_prefixes += [f"train.stages.{name}." for name in stages[stages.index(checkpoint.stage) + 1 :]]
        steps_key = f"train.stages.{checkpoint.stage}.steps"
        if steps_key in changes and (changes[steps_key][1] or 0) > changes[steps_key][0]:
            mutable_prefixes.append(steps_key)
    require_no_changes(
        {key: change for key, change in changes.items() if not key.startswith(tuple(mutable_prefixes))}, directory
    )
