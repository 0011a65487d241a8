"""The models that come with framecast: a model directory each, with a card."""

from pathlib import Path

from ...core.errors import format_suggestion, require

PREFIX, CARD = "shipped:", "card.md"
DEFAULT = f"{PREFIX}general"
SHIPPED = {card.parent.name: card.parent for card in sorted(Path(__file__).parent.glob(f"*/{CARD}"))}


def get_shipped_directory(model: str) -> Path:
    name = model.removeprefix(PREFIX)
    require(name in SHIPPED, f"There is no shipped model {name}. {format_suggestion(name, SHIPPED)}")
    return SHIPPED[name]
