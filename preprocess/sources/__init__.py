"""The table of data sources."""

from collections.abc import Mapping

from ...core.errors import format_suggestion, require
from ...core.settings import parse_section
from ..source import Source
from .bair import Bair
from .cityscapes import Cityscapes
from .kitti import Kitti
from .kth import Kth
from .mmnist import MovingMnist
from .smmnist import StochasticMovingMnist
from .videos import Videos

SOURCES: dict[str, type[Source]] = {
    "smmnist": StochasticMovingMnist,
    "mmnist": MovingMnist,
    "kth": Kth,
    "bair": Bair,
    "kitti": Kitti,
    "cityscapes": Cityscapes,
    "videos": Videos,
}


def parse_source(values: Mapping[str, object]) -> Source:
    require(values.get("source"), f"data.source is missing. Choose from: {', '.join(SOURCES)}.")
    name = str(values["source"])
    require(name in SOURCES, f"data.source cannot be {name}. {format_suggestion(name, SOURCES)}")
    source = parse_section(SOURCES[name], values, "data")
    require(source.seeded or not source.seed, f"data.seed would change nothing: {name} has fixed splits. Leave it out.")
    return source
