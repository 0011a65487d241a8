"""The global random number generators, from which a user's module may draw noise."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock

import numpy as np
import torch

_LOCK = RLock()  # a server predicts in several threads, which share the generators


@contextmanager
def seed_global_generators(seed: int, device: torch.device) -> Iterator[None]:
    """Seed Python's, NumPy's and torch's generators, and restore their states afterwards."""
    gpus = [device] if device.type == "cuda" else []
    with _LOCK, torch.random.fork_rng(gpus):
        python_state, numpy_state = random.getstate(), np.random.get_state()
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def draw_from_global_generators(device: torch.device) -> tuple[float, ...]:
    """One number from each generator. After the same seed they differ only if something else has drawn."""
    return random.random(), np.random.random(), torch.rand(()).item(), torch.rand((), device=device).item()
