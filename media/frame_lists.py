"""Parsing lists of frame numbers from command-line options."""

import re

import numpy as np
from numpy.typing import NDArray

from ..core.errors import UserError, require


def parse_frames(text: str, length: int, option: str, name: str, first_number: int = 0) -> NDArray[np.bool_]:
    """A mask of the frames that `text`, such as `12-18,30`, selects. Ranges are inclusive.

    `first_number` is the number that `text` uses for index 0. `option` and `name` appear in error messages.
    """
    is_selected_T = np.zeros(length, bool)
    for part in re.sub(r"\s*[-\u2013]\s*", "-", text).replace(",", " ").split() or [""]:
        match = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", part)
        if not match:
            raise UserError(f"{option} takes frame numbers and ranges, such as 12-18,30, and not {text!r}.")
        first, last = int(match[1]), int(match[2] or match[1])
        require(first <= last, f"{option}: the range {part} runs backwards: {first} must be <= {last}.")
        valid_range = f"{name} has frames {first_number} to {first_number + length - 1}."
        require(first >= first_number, f"{option}: frame {first} is before the start. {valid_range}")
        require(last < first_number + length, f"{option}: frame {last} is past the end. {valid_range}")
        is_selected_T[first - first_number : last - first_number + 1] = True
    return is_selected_T
