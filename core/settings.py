"""The base class of recipe sections, and the translation of pydantic's errors into UserError."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, TypeAdapter, ValidationError

from .errors import UserError, format_suggestion

# Parses a comma-separated string, or a single value, as a list.
AsList = BeforeValidator(lambda value: [part.strip() for part in value.split(",")] if isinstance(value, str) else value)


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def parse_section[T](section_type: type[T], values: object, section: str) -> T:
    """Build a model or dataclass from the values under the dotted key `section`."""
    adapter = TypeAdapter(section_type)
    try:
        return adapter.validate_python(values)
    except ValidationError as error:
        unknown_key_errors = [
            item for item in error.errors() if item["type"].startswith(("extra_", "unexpected_keyword"))
        ]
        first_error = (unknown_key_errors or error.errors())[0]
        # `loc` also contains list indices and union member names, which are not part of the key.
        parts = [str(part) for part in first_error["loc"] if unknown_key_errors or str(part).isidentifier()]
        key = ".".join([section, *parts]).strip(".")
        if unknown_key_errors:
            hint = format_suggestion(str(first_error["loc"][-1]), adapter.json_schema()["properties"])
            raise UserError(f"Unknown key {key}. {hint}") from None
        if first_error["type"] == "missing":
            raise UserError(f"{key} is missing.") from None
        reason = first_error["msg"].removeprefix("Value error, ").replace("Input should", "it should").rstrip(".")
        raise UserError(f"{key} cannot be {first_error['input']!r:.80}: {reason}.") from None


def flatten_dict(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in values.items():
        flat |= flatten_dict(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def find_differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    old, new = flatten_dict(old), flatten_dict(new)
    return {key: (old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)}


def require_no_changes(changes: Mapping[str, tuple[Any, Any]], directory: object) -> None:
    if changes:
        lines = "".join(f"\n  {key}: was {old}, now {new}" for key, (old, new) in changes.items())
        raise UserError(
            f"{directory} holds work done with other settings:{lines}\nRestore them, or choose another --out."
        )
