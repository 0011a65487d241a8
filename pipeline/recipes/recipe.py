"""A validated recipe, with all defaults resolved."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Annotated, Any

import yaml
from pydantic import Field

from ...core.errors import UserError, format_suggestion, require, require_no_secret
from ...core.frames import FrameShape
from ...core.settings import Settings, flatten_dict, parse_section
from ...evaluate.settings import EvaluateSettings
from ...evaluate.tasks import parse_task
from ...models.families import FAMILIES, LEGACY_FAMILIES, detect_family, get_family, is_custom_family
from ...models.spec import FamilySettings, Method
from ...preprocess.source import Source
from ...preprocess.sources import parse_source
from ...train.masks import build_clip_spec
from ...train.settings import StageSettings, TrainSettings
from ...train.start import get_start_parts
from .files import Values, apply_overrides, read_recipe
from .papers import require_known_paper


class _RecipeSections(Settings):
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    paper: str | None = None
    data: dict[str, Any] | None = None
    model: dict[str, Any] = {}
    train: dict[str, Any] = {}
    evaluate: dict[str, Any] = {}


@dataclass(frozen=True)
class Recipe:
    seed: int
    data: Source | None
    model: FamilySettings
    train: TrainSettings
    evaluate: EvaluateSettings
    paper: str | None = None  # the shipped recipe whose published figures the report shows

    def to_dict(self) -> Values:
        data = {"data": self.data.model_dump()} if self.data else {}
        sections = {
            "model": asdict(self.model),
            "train": self.train.model_dump(),
            "evaluate": self.evaluate.model_dump(),
        }
        return json.loads(json.dumps({"seed": self.seed, "paper": self.paper} | data | sections))  # tuples become lists

    def to_yaml(self) -> str:
        return yaml.dump(self.to_dict(), Dumper=_Dumper, sort_keys=False, allow_unicode=True)


class _Dumper(yaml.SafeDumper):
    """Writes each list on one line."""

    def represent_sequence(
        self, tag: str, sequence: Iterable[Any], flow_style: bool | None = None
    ) -> yaml.SequenceNode:
        return super().represent_sequence(tag, sequence, flow_style=True)


def load_recipe(name: str, overrides: Iterable[str] = (), method: Method = "fast") -> Recipe:
    return resolve_recipe(apply_overrides(read_recipe(name), overrides), method)


def resolve_recipe(values: Values, method: Method = "fast") -> Recipe:
    """Validate `values` and resolve defaults. `method` is the default for `train.method`."""
    for key, value in flatten_dict(values).items():
        require_no_secret(str(value), str(key))
    sections = parse_section(_RecipeSections, values, "")
    data = None if sections.data is None else parse_source(sections.data)
    family, model_values = _resolve_family(sections.model)
    # Parsed before the stages, so that a misspelled `stages` is reported as an unknown key.
    train = parse_section(TrainSettings, {"method": method} | sections.train | {"stages": {}}, "train")
    settings_class = get_family(family).settings
    model = parse_section(
        settings_class,
        (settings_class.fast if train.method == "fast" else {}) | model_values | {"family": family},
        "model",
    )
    model.check(data.frame if data else None)
    if train.start_parts:
        train = train.model_copy(update={"start_parts": [*map(model.migrate_weight_name, train.start_parts)]})
    train = _resolve_stages(train, sections.train.get("stages", {}), model)
    evaluate = parse_section(EvaluateSettings, sections.evaluate, "evaluate")
    _require_compatible_sections(model, train, evaluate)
    require_known_paper(sections.paper, "paper")
    return Recipe(sections.seed, data, model, train, evaluate, sections.paper)


def _resolve_family(values: Values) -> tuple[str, Values]:
    """Return the trainable family that the `model` section names, and the section with its keys migrated."""
    if (named_family := str(values.get("family"))) in FAMILIES:
        values = FAMILIES[named_family].settings.migrate_values(values)
    if (family := detect_family(values)) in LEGACY_FAMILIES:
        raise UserError(f"The family {family} can no longer be trained. {LEGACY_FAMILIES[family].upgrade_step}")
    require(
        family in FAMILIES or is_custom_family(family),
        f"model.family cannot be {family}. {format_suggestion(family, FAMILIES)} Name a custom class as package:Class.",
    )
    return family, values


def _require_compatible_sections(model: FamilySettings, train: TrainSettings, evaluate: EvaluateSettings) -> None:
    require(
        model.any_size or not train.crop,
        f"train.crop must be unset, got {train.crop}: {model.family} learns from whole frames. Set data.size.",
    )
    require(train.crop or not train.pan, f"train.pan needs train.crop, got train.pan={train.pan} and no crop.")
    require(
        model.supports_any_times or not train.synthetic,
        f"train.synthetic must be 0 for {model.family}, got {train.synthetic}: that family trains on integer frame "
        "times, and synthetic scenes have fractional target times.",
    )
    for name in train.active_stages:
        model.check_stage(name)
    masks, target_limits = train.mask_tasks, [stage.targets for stage in train.active_stages.values()]
    for name, tasks in zip(train.masks, masks, strict=True):
        context_times, target_times = tasks[0].list_times()
        try:
            for limit in target_limits:
                model.check_mask(context_times, target_times[:limit])
                require(
                    not model.needs_all_targets or target_times[:limit] == target_times,
                    f"a {model.family} model learns from every target, so the stage's `targets` cannot be {limit}.",
                )
        except UserError as error:
            raise UserError(f"train.masks: {name}: {error}") from None
    clip = build_clip_spec(model, FrameShape(1, 1, 1), masks, train.clip_length, train.frame_step)
    for name in evaluate.tasks:
        parse_task(name).require_supported(model, clip)


def _resolve_stages(train: TrainSettings, values: Values, model: FamilySettings) -> TrainSettings:
    _ = train.mask_tasks  # parses train.masks, and raises for an invalid mask
    require(
        train.start_from or not train.start_parts,
        f"train.start_parts needs train.start_from, got train.start_parts={train.start_parts} without it.",
    )
    for part in train.start_parts or []:
        require(part in model.parts, f"train.start_parts cannot contain {part}. {format_suggestion(part, model.parts)}")

    stage_values = parse_section(dict[str, dict[str, Any]], values, "train.stages")
    names = [stage.name for stage in model.stages]
    for name in stage_values:
        require(name in names, f"Unknown key train.stages.{name}. {format_suggestion(name, names)}")
    stages = {}
    for stage in model.stages:
        key = f"train.stages.{stage.name}"
        stages[stage.name] = stage_settings = parse_section(
            StageSettings, stage.get_defaults(train.method) | stage_values.get(stage.name, {}), key
        )
        require(
            stage_settings.steps or stage.predicts or stage.name in get_start_parts(model, train),
            f"{key}.steps cannot be 0, unless train.start_from provides that part: later stages depend on it.",
        )
        for name in ("restart_every", "final_learning_rate") if stage_settings.schedule == "constant" else ():
            value = getattr(stage_settings, name)
            is_default = value == StageSettings.model_fields[name].default
            require(is_default, f"{key}.{name} would change nothing with schedule=constant, got {value}. Remove it.")
        require(
            not stage_settings.steps
            or stage_settings.batch_size % (train.accumulate * (1 if train.workers == "auto" else train.workers)) == 0,
            f"{key}.batch_size ({stage_settings.batch_size}) must be a multiple of train.workers ({train.workers}) "
            f"times train.accumulate ({train.accumulate}).",
        )
    require(
        any(stages[stage.name].steps for stage in model.stages if stage.predicts),
        "train.stages must have steps > 0 in a stage that predicts, got 0 in each.",
    )
    return train.model_copy(update={"stages": stages})
