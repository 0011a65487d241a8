"""The command line, recipes, and running the stages in order."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from .library import run_recipe

__all__ = ["run_recipe"]
__getattr__, __dir__, _ = lazy_loader.attach(__name__, submod_attrs={"library": ["run_recipe"]})
