"""Sample GIFs that show the ground truth beside the model's samples."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

from .maps import Maps

SHOWN_CLIPS, SHOWN_SAMPLES = 4, 3
_TILE_WIDTH_RANGE, _BORDER_WIDTH, _HEADING_HEIGHT = (128, 256), 3, 16
_PREDICTED_COLOUR = (230, 110, 0)
_MAX_FRAMES = 60


class Row(NamedTuple):
    columns: dict[str, NDArray[np.uint8]]  # [T,H,W,C] by heading, the truth first
    is_target_T: NDArray[np.bool_]
    maps: Maps | None = None  # of measured values


def render_grid_gif(rows: Sequence[Row]) -> bytes:
    """Render one row for each clip, with predicted frames outlined. A shorter clip repeats its last frame."""
    headings = list(rows[0].columns)
    height, width = rows[0].columns[headings[0]].shape[1:3]
    tile_width = int(np.clip(width, *_TILE_WIDTH_RANGE))
    size = (tile_width, int(np.clip(tile_width * height // width, 1, 2 * tile_width)))
    step_x, step_y = size[0] + 2 * _BORDER_WIDTH, size[1] + 2 * _BORDER_WIDTH
    images = []
    for frame_index in range(min(max(len(row.is_target_T) for row in rows), _MAX_FRAMES)):
        image = Image.new("RGB", (step_x * len(headings), _HEADING_HEIGHT + step_y * len(rows)), "white")
        for column, heading in enumerate(headings):
            ImageDraw.Draw(image).text((column * step_x + 4, 2), heading, fill="black")
            for row, (columns, is_target_T, _) in enumerate(rows):
                time = min(frame_index, len(is_target_T) - 1)
                frame_HWC = columns[heading][time]
                frame_HWC = frame_HWC if frame_HWC.shape[2] == 3 else frame_HWC[..., :1]
                tile = Image.fromarray(np.broadcast_to(frame_HWC, (*frame_HWC.shape[:2], 3)).copy()).resize(size)
                colour = _PREDICTED_COLOUR if column and is_target_T[time] else "white"
                outlined = ImageOps.expand(tile, _BORDER_WIDTH, colour)
                image.paste(outlined, (column * step_x, _HEADING_HEIGHT + row * step_y))
        images.append(image)
    gif = io.BytesIO()
    images[0].save(gif, "GIF", save_all=True, append_images=images[1:], duration=250, loop=0)
    return gif.getvalue()
