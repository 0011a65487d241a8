"""Synthetic measured frames."""

import numpy as np
from helpers import generate_pan


def generate_rain(length=12, height=32, width=48, channels=1):
    """Return frames in dBZ, with a corner that has no data."""
    bands = [generate_pan(length + band, height, width, 1)[band:] for band in range(channels)]
    frames = np.concatenate(bands, 3) * np.float32(90 / 255) - 30
    frames[:, :6, :6] = np.nan
    return frames
