"""Writes rain-like fields that drift, grow and decay at random, as `[N,T,H,W,1]` float32. See docs/benchmarks.md."""

import argparse

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

SIDE, FRAMES = 64, 20
_CELL_COUNT, _MARGIN, _MAX_WIND_SPEED = 14, 16, 2.0  # the speed is in pixels per frame, along each axis


def sample_ar1_process(rng: Generator, shape: tuple[int, ...], correlation: float) -> NDArray:
    """An AR(1) process `[T,*shape]` with unit variance and the lag-1 correlation `correlation`."""
    return apply_ar1_filter(rng.standard_normal((FRAMES, *shape)), correlation)


def apply_ar1_filter(values_T: NDArray, correlation: float | NDArray) -> NDArray:
    for frame in range(1, FRAMES):
        values_T[frame] = correlation * values_T[frame - 1] + np.sqrt(1 - correlation**2) * values_T[frame]
    return values_T


def sample_drift(rng: Generator) -> NDArray:
    """`[T,2]`: the cumulative displacement by a wind with random fluctuations."""
    return (rng.uniform(-_MAX_WIND_SPEED, _MAX_WIND_SPEED, 2) + 0.25 * sample_ar1_process(rng, (2,), 0.9)).cumsum(0)


def generate_cells(rng: Generator) -> NDArray:
    """Gaussian rain cells, each with a random velocity and growth rate."""
    domain_side = SIDE + 2 * _MARGIN
    offsets_TK2 = 0.2 * sample_ar1_process(rng, (_CELL_COUNT, 2), 0.9).cumsum(0)
    centres_TK2 = (
        rng.uniform(0, domain_side, (_CELL_COUNT, 2)) + sample_drift(rng)[:, None] + offsets_TK2
    ) % domain_side - _MARGIN
    growth_TK = 0.12 * sample_ar1_process(rng, (_CELL_COUNT,), 0.85).cumsum(0)
    peaks_TK = 50 / (1 + np.exp(1 + rng.normal(0, 0.7, _CELL_COUNT) - growth_TK + growth_TK.mean(0)))
    profiles = np.exp(-(((np.arange(SIDE) - centres_TK2[..., None]) / rng.uniform(3, 7, (_CELL_COUNT, 1, 1))) ** 2) / 2)
    return np.einsum("tk,tky,tkx->tyx", peaks_TK, profiles[:, :, 0], profiles[:, :, 1])


def generate_cascade(rng: Generator) -> NDArray:
    """A multiscale random field whose small scales decorrelate fastest. Half of the area is zero."""
    y_H1, x_W = np.fft.fftfreq(2 * SIDE)[:, None], np.fft.rfftfreq(2 * SIDE)
    frequency_HW = np.hypot(y_H1, x_W)
    amplitude_HW, correlation_HW = (frequency_HW**2 + 0.02**2) ** -1.1, np.exp(-0.01 - 1.5 * frequency_HW)
    spectrum_THW = apply_ar1_filter(
        np.fft.rfft2(rng.standard_normal((FRAMES, 2 * SIDE, 2 * SIDE))) * amplitude_HW, correlation_HW
    )
    down_T11, right_T11 = sample_drift(rng).T[..., None, None]
    field_THW = np.fft.irfft2(spectrum_THW * np.exp(-2j * np.pi * (y_H1 * down_T11 + x_W * right_T11)))
    return 10 * np.maximum(field_THW[:, :SIDE, :SIDE] / field_THW.std(), 0)


if __name__ == "__main__":
    parser, generators = (
        argparse.ArgumentParser(description=__doc__),
        {"cells": generate_cells, "cascade": generate_cascade},
    )
    parser.add_argument("kind", choices=generators)
    parser.add_argument("out")
    parser.add_argument("--clips", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    np.save(options.out, np.array([generators[options.kind](rng) for _ in range(options.clips)], np.float32)[..., None])
