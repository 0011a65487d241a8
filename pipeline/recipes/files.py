"""Reading recipe files and `key=value` overrides into one nested mapping."""

import os
import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar

import yaml

from ...core.errors import UserError, format_suggestion, require
from ...core.settings import flatten_dict
from ...models.families import FAMILIES

SHIPPED = {path.stem: path for path in sorted(Path(__file__).with_name("shipped").glob("*.yaml"))}
_MAX_BYTES, _MAX_VALUES, _MAX_DEPTH = 10**6, 10**4, 20
_DEPTH_ERROR = f"it refers to itself, or is nested over {_MAX_DEPTH} deep"
Values = dict[str, Any]


class _TextLoader(yaml.SafeLoader):
    """Loads scalars as strings for the schema to convert.

    YAML's implicit typing would make `1e-4` a string, `no` false, `010` eight, and the directory name `2011_09_26` an
    integer.
    """

    yaml_implicit_resolvers: ClassVar = {  # pyright: ignore[reportIncompatibleVariableOverride]
        first_character: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first_character, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_document(self, node: yaml.Node) -> Any:
        """Limit depth and size first, since aliases can be recursive or expand to billions of values."""
        pending, value_count, text_length = [(node, 0)], 0, 0
        while pending:
            part, depth = pending.pop()
            value_count += 1
            if isinstance(part, yaml.ScalarNode):
                text_length += len(part.value)
            else:
                children = chain(*part.value) if isinstance(part, yaml.MappingNode) else part.value
                pending += [(child, depth + 1) for child in children]
            if depth > _MAX_DEPTH:
                raise yaml.MarkedYAMLError(problem=_DEPTH_ERROR, problem_mark=part.start_mark)
            if value_count > _MAX_VALUES or text_length > _MAX_BYTES:
                raise yaml.MarkedYAMLError(problem=f"with aliases expanded, it exceeds {_MAX_VALUES:,} values or 1 MB")
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen_keys = set()
        for key, _ in node.value:
            if str(key.value) in seen_keys:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen_keys.add(str(key.value))
        return super().construct_mapping(node, deep)


def _parse_yaml(text: str | bytes, name: object) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{name}{line}: {error.problem}.") from None
    except RecursionError:
        raise UserError(f"{name}: {_DEPTH_ERROR}.") from None
    except yaml.YAMLError:
        raise UserError(f"{name} is not valid text. Save it as UTF-8.") from None


def read_recipe(name: str, base_directory: Path = Path(), visited: tuple[Path, ...] = ()) -> Values:
    """Read the shipped recipe or YAML file `name`, merged over the recipe that it extends.

    A relative path starts at `base_directory`. `visited` holds the files that extend this one, to detect cycles.
    """
    path = SHIPPED.get(name) or base_directory / Path(name).expanduser()
    require(
        path.is_file(),
        f"There is no recipe file {path}, and no shipped recipe of that name. {format_suggestion(name, SHIPPED)}",
    )
    require(path.resolve() not in visited, f"The recipe {path} extends itself.")
    byte_count = path.stat().st_size
    require(byte_count <= _MAX_BYTES, f"The recipe {path} must be <= {_MAX_BYTES:,} bytes, got {byte_count:,}.")
    values = _parse_yaml(path.read_bytes(), path)
    require(isinstance(values, dict), f"{path} must be a mapping of `key: value` lines, got {type(values).__name__}.")
    parent = values.pop("extends", None)
    if parent is None:
        return values
    require(isinstance(parent, str), f"{path}: extends must name one recipe, got a {type(parent).__name__}.")
    return _merge_recipes(read_recipe(parent, path.parent, (*visited, path.resolve())), values)


def apply_overrides(values: Values, overrides: Iterable[str]) -> Values:
    changes: Values = {}
    for override in overrides:
        key, equals, text = override.partition("=")
        require(equals and all(key.split(".")), f"Expected key=value, such as train.workers=2, but got {override}")
        require(key.count(".") < _MAX_DEPTH, f"The key {key} is nested over {_MAX_DEPTH} deep.")
        # Only lists, mappings and null are parsed as YAML, so that a path may contain any character.
        is_structured = text == "null" or text[:1] + text[-1:] in ("[]", "{}")
        value: Any = _parse_yaml(text, override) if is_structured else text
        for part in reversed(key.split(".")):
            value = {part: value}
        changes = merge_values(changes, value)
    return _merge_recipes(values, changes)


def split_values(text: str) -> list[str]:
    """Split a grid's `A,B` at the commas that are outside brackets, so that a value may be a list or a mapping."""
    values, depth = [""], 0
    for character in text:
        depth += (character in "[{") - (character in "]}")
        if character == "," and not depth:
            values.append("")
        else:
            values[-1] += character
    return [value.strip() for value in values]


def _merge_recipes(base: Values, changes: Values) -> Values:
    """Merge `changes` over `base`. A change of family discards the base's model settings and stages."""
    old_family, new_family = (flatten_dict(values).get("model.family") for values in (base, changes))
    if new_family is not None and new_family != (old_family or next(iter(FAMILIES))):
        train = base.get("train")
        base = base | {"model": {}, "train": train | {"stages": {}} if isinstance(train, dict) else {}}
    return merge_values(
        _rename_model_keys(base, str(new_family or old_family)),
        _rename_model_keys(changes, str(new_family or old_family)),
    )


def _rename_model_keys(values: Values, family: str) -> Values:
    """Rename outdated model keys. This precedes merging, so that either spelling overrides the other."""
    if family not in FAMILIES or not isinstance(values.get("model"), dict):
        return values
    return values | {"model": FAMILIES[family].settings.rename_keys(values["model"])}


def merge_values(base: Values, changes: Values, section: str = "data") -> Values:
    """Merge sections key by key. Lists and scalars in `changes` replace those in `base`."""
    if section == "data" and "source" in base and changes.get("source", base["source"]) != base["source"]:
        return changes  # settings are specific to their data source
    merged = dict(base)
    for key, value in changes.items():
        is_section = isinstance(base.get(key), dict) and isinstance(value, dict | None)
        merged[key] = merge_values(base[key], value or {}, key) if is_section else value
    return merged


def is_override(argument: str) -> bool:
    """Whether `argument` is `key=value` and not an existing path, which may also contain `=`."""
    return bool(re.match(r"[\w.]+=", argument)) and not os.path.exists(argument)
