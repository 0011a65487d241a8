"""The table of model families."""

from collections.abc import Iterable, Iterator, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from .convlstm.settings import ConvLstmSettings
from .custom.settings import CustomSettings
from .custom_class import CustomClass
from .legacy.settings import LegacyWarpSettings, Warp1Settings, detect_legacy_family
from .npvp.settings import NpvpSettings
from .sdvi.settings import SdviSettings
from .simvp.settings import SimVpSettings
from .spec import ClipSpec, FamilySettings, UnsupportedRequestError
from .sprites.settings import SpritesSettings
from .warp.settings import WarpSettings
from .windows import Segment

if TYPE_CHECKING:
    from .network import Network


class Family(NamedTuple):
    settings: type[FamilySettings]
    network: str  # module:class, imported only when a network is built
    is_general_purpose: bool = True  # whether an error message may recommend it
    upgrade_step: str = ""  # for a legacy family: how to train a replacement


FAMILIES = {
    "npvp": Family(NpvpSettings, ".npvp.network:Npvp"),
    "sdvi": Family(SdviSettings, ".sdvi.network:Sdvi"),
    "warp": Family(WarpSettings, ".warp.model:WarpModel"),
    "sprites": Family(SpritesSettings, ".sprites.model:SpritesModel", is_general_purpose=False),
    "simvp": Family(SimVpSettings, ".simvp.network:SimVpModel"),
    "convlstm": Family(ConvLstmSettings, ".convlstm.network:ConvLstmModel"),
}
# Their stored models still predict, but no recipe can name them.
LEGACY_FAMILIES = {
    "warp1": Family(
        Warp1Settings,
        ".legacy.warp1.model:Warp1Model",
        upgrade_step="Use model.family=warp without model.depth and model.variety, as in the recipe my-videos.",
    ),
    "warp-legacy": Family(
        LegacyWarpSettings,
        ".legacy.model:LegacyWarpModel",
        upgrade_step="Use model.family=warp with model.sampler_depth, as in the recipe demo-warp, or for rigid images "
        "on black the recipe digits-sprites. To keep the old model's flow network in a warp, set train.start_from to "
        "it, with train.start_parts=encoder,flow_estimator.",
    ),
}
CUSTOM = Family(CustomSettings, ".custom.network:CustomModel")


def is_custom_family(family: str) -> bool:
    return ":" in family


def get_family(family: str) -> Family:
    return CUSTOM if is_custom_family(family) else (FAMILIES | LEGACY_FAMILIES)[family]


def detect_family(values: Mapping[str, Any]) -> str:
    """The family of a `model` section, which for a legacy model differs from the stored `family`."""
    return detect_legacy_family(values) or str(values.get("family", next(iter(FAMILIES))))


def read_stored_settings(values: Mapping[str, Any]) -> FamilySettings:
    """Parse the `model` section of a config of any format version."""
    family = detect_family(values)
    settings_class = get_family(family).settings
    return settings_class(**settings_class.migrate_values(values) | {"family": family})


def plan_request(
    settings: FamilySettings, clip: ClipSpec, context_times: list[float], target_times: Iterable[float]
) -> Iterator[Segment]:
    """Plan a request. The command line, the Python API and evaluation all use this function."""
    try:
        yield from settings.plan(context_times, target_times, clip)
    except UnsupportedRequestError as error:
        names = [
            name
            for name, family in FAMILIES.items()
            if family.settings.supports_any_times and family.is_general_purpose
        ]
        raise UnsupportedRequestError(f"{error} A model of the family {' or '.join(names)} can do that.") from None


def build_network(settings: FamilySettings, clip: ClipSpec, code: CustomClass | None = None) -> Network:
    """For a custom family, `code` holds the class; if it is None, the class is imported."""
    settings.check(clip.frame)
    module, name = get_family(settings.family).network.split(":")
    return getattr(import_module(module, __package__), name)(settings, clip, *([code] if code else []))
