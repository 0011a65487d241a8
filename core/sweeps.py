"""The layout of a sweep's directory: its record, and a run directory for each trial."""

from pydantic import BaseModel, ValidationError
from upath import UPath

from .errors import UserError, require_format
from .storage import read_json

FORMAT_VERSION = 1
SWEEP_RECORD, TRIALS, COST = "framecast-sweep.json", "trials", "cost.json"


class SweepRecord(BaseModel):
    format_version: int = FORMAT_VERSION
    configurations: dict[str, list[str]]  # the names of the trials that differ only in their seed, by a table's row


def read_sweep_record(directory: UPath) -> SweepRecord:
    try:
        record = SweepRecord.model_validate(read_json(directory / SWEEP_RECORD))
    except ValidationError as error:
        raise UserError(f"{directory / SWEEP_RECORD} is damaged. Repeat the sweep's command.") from error
    require_format(record.format_version, FORMAT_VERSION, str(directory))
    return record


def find_sweep_directory(run_directory: UPath) -> UPath | None:
    """The sweep that `run_directory` is a trial of."""
    directory = run_directory.parent.parent
    return directory if run_directory.parent.name == TRIALS and (directory / SWEEP_RECORD).exists() else None
