"""Dividing one side of a frame into overlapping tiles, with weights that blend them."""

from itertools import pairwise
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_UNTILED_SIDE = 1280
_MAX_CORE_SIDE = 960
_MARGIN = 96  # read on each side of a tile's core, for what moves into it
_BLEND_WIDTH = 32


class Tile(NamedTuple):
    window: slice
    weights: NDArray[np.float32]  # for each pixel of the window; those of all tiles add up to exactly 1


def list_tiles(side: int) -> list[Tile]:
    tile_count, tiles = ceil(side / _MAX_CORE_SIDE) if side > MAX_UNTILED_SIDE else 1, []
    for start, stop in pairwise(side * index // tile_count for index in range(tile_count + 1)):
        window = slice(max(start - _MARGIN, 0), min(stop + _MARGIN, side))
        centres = np.arange(window.start, window.stop, dtype=np.float32) + 0.5
        rising, falling = (((centres - edge) / _BLEND_WIDTH + 0.5).clip(0, 1) for edge in (start, stop))
        tiles.append(Tile(window, (rising if start else np.ones_like(rising)) - falling * (stop < side)))
    return tiles
