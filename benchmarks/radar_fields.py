"""Writes synthetic radar composites in mm/h, at 1 km and 5 minutes, as `[N,T,H,W,1]` float32: shipped:radar's data.

The logarithm of the rain rate is a Gaussian field that a wind carries. Each scale is an AR(2) process whose lifetime
grows with its wavelength (Seed, 2003). Every parameter is drawn for each clip, so that a model must infer it.
"""

import argparse

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import fft
from scipy.special import ndtri

SIDE, FRAME_COUNT = 160, 14
_DOMAIN_SIDE, _SPIN_UP_COUNT = 256, 6
_FREQUENCY_HW = np.hypot(fft.fftfreq(_DOMAIN_SIDE)[:, None], fft.rfftfreq(_DOMAIN_SIDE)).astype(np.float32)


def draw_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw_smooth_field(rng: Generator, wavelength: float) -> NDArray:
    """`[SIDE,SIDE]`, with unit variance."""
    noise_HW = rng.standard_normal((int(2 * SIDE / wavelength) + 3,) * 2, np.float32)
    return cv2.resize(noise_HW, (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)


def draw_evolving_field(rng: Generator) -> NDArray:
    """`[T,H,W]` on a periodic domain, with unit variance, before advection."""
    angle, anisotropy = rng.uniform(0, np.pi), draw_log_uniform(rng, 1, 2.2)
    y_H1, x_W = fft.fftfreq(_DOMAIN_SIDE)[:, None], fft.rfftfreq(_DOMAIN_SIDE)
    along_HW, across_HW = y_H1 * np.cos(angle) + x_W * np.sin(angle), x_W * np.cos(angle) - y_H1 * np.sin(angle)
    frequency_HW = np.hypot(along_HW * (1 + (anisotropy - 1) * np.exp(-15 * _FREQUENCY_HW)), across_HW)
    amplitude_HW = np.hypot(frequency_HW, 1 / draw_log_uniform(rng, 40, 300)) ** -rng.uniform(1.25, 1.6)
    amplitude_HW /= np.hypot(1, frequency_HW * draw_log_uniform(rng, 4, 16)) ** rng.uniform(0.4, 1.1)
    lifetime_HW = draw_log_uniform(rng, 1.8, 6) * (10 * _FREQUENCY_HW + 0.02) ** -rng.uniform(0.75, 1.05)
    slow_HW, fast_HW = np.exp(-1 / lifetime_HW), np.exp(-1 / np.minimum(rng.uniform(0.05, 0.6) * lifetime_HW, 3))
    noise_THW = fft.rfft2(rng.standard_normal((FRAME_COUNT + _SPIN_UP_COUNT, _DOMAIN_SIDE, _DOMAIN_SIDE), np.float32))
    for correlation_HW in (slow_HW, fast_HW):  # two AR(1) filters in series
        weight_HW = np.sqrt(1 - correlation_HW**2) if correlation_HW is slow_HW else 1 - correlation_HW
        for index in range(1, len(noise_THW)):
            noise_THW[index] = correlation_HW * noise_THW[index - 1] + weight_HW * noise_THW[index]
    field_THW = fft.irfft2(noise_THW[_SPIN_UP_COUNT:] * amplitude_HW.astype(np.float32))
    return (field_THW - field_THW.mean()) / field_THW.std()


def advect_field(field_THW: NDArray, rng: Generator) -> NDArray:
    """`[T,SIDE,SIDE]`, in a steady, sheared wind. Time 0 is the middle frame, which halves the deformation."""
    speed, angle = 6.5 * rng.beta(1.6, 2.2), rng.uniform(0, 2 * np.pi)
    shear = rng.uniform(0.02, 0.12) * (1 + speed)
    winds = [speed * trigonometric(angle) + shear * draw_smooth_field(rng, 200) for trigonometric in (np.cos, np.sin)]
    grids, frames = np.meshgrid(*[np.arange(SIDE) + _DOMAIN_SIDE] * 2), []
    for time, frame_HW in enumerate(field_THW, -FRAME_COUNT // 2):
        x_HW, y_HW = (
            np.float32(grid - time * wind + rng.normal(0, 0.12)) for grid, wind in zip(grids, winds, strict=True)
        )
        frames.append(cv2.remap(frame_HW, x_HW, y_HW, cv2.INTER_CUBIC, borderMode=cv2.BORDER_WRAP))  # pyright: ignore
    return np.stack(frames)


def generate_clip(rng: Generator) -> NDArray:
    field_THW = advect_field(draw_evolving_field(rng), rng)
    # What does not move: enhancement by terrain, blocked beams, and the noise of each scan.
    terrain_HW = draw_smooth_field(rng, 60) + 0.4 * draw_smooth_field(rng, 16) + 0.15 * draw_smooth_field(rng, 5)
    field_THW += rng.uniform(0, 0.45) * terrain_HW + rng.uniform(0, 0.025) * rng.standard_normal(field_THW.shape)
    excess_THW = field_THW + ndtri(rng.uniform(0.1, 0.85))
    decibels_THW = rng.uniform(7, 13) * np.maximum(excess_THW, 0) ** rng.uniform(0.65, 1)
    decibels_THW = 33 * np.tanh(decibels_THW / 30) + rng.normal(0, 0.15, (FRAME_COUNT, 1, 1)) * (excess_THW > 0.1)
    rain_THW = 0.1 * np.expm1(np.log(10) / 10 * decibels_THW.clip(min=0))
    return np.where(rain_THW > draw_log_uniform(rng, 0.01, 0.15), rain_THW, 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out")
    parser.add_argument("--clips", type=int, default=1000)
    options = parser.parse_args()
    clips = np.lib.format.open_memmap(options.out, "w+", np.float32, (options.clips, FRAME_COUNT, SIDE, SIDE, 1))
    for clip_index in range(options.clips):
        clips[clip_index, ..., 0] = generate_clip(np.random.default_rng(clip_index))
