"""`train.ema_decay`: an exponential moving average of the weights, which is validated and saved as the model."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain

import torch
from torch import Tensor, nn

_RAW_PREFIX = "raw/"  # in a checkpoint, whose own weights are the averages


class WeightAverage:
    """With a `decay` of 0 it does nothing. Build it before the engine, since ZeRO copies the weights that it finds."""

    def __init__(self, network: nn.Module, decay: float, optimiser_state: Mapping[str, Tensor]) -> None:
        """`optimiser_state` is that of the checkpoint that `network` has the weights of, or empty."""
        trainable = ((name, value) for name, value in network.named_parameters() if value.requires_grad)
        tensors = chain(trainable, network.named_buffers()) if decay else ()
        self.decay, self.tensors = decay, {name: value for name, value in tensors if value.is_floating_point()}
        self.averages = [value.detach().clone() for value in self.tensors.values()]
        if optimiser_state:
            self._assign_weights([optimiser_state[_RAW_PREFIX + name] for name in self.tensors])

    @torch.no_grad()
    def update(self, step: int) -> None:
        """The decay warms up, so that the initial weights are forgotten within a short run."""
        if self.decay:
            decay = min(self.decay, step / (step + 9))
            torch._foreach_lerp_(self.averages, list(self.tensors.values()), 1 - decay)

    def get_raw_weights(self) -> dict[str, Tensor]:
        return {_RAW_PREFIX + name: value.detach().to("cpu", copy=True) for name, value in self.tensors.items()}

    def apply(self) -> None:
        self._assign_weights(self.averages)

    @contextmanager
    def apply_temporarily(self) -> Iterator[None]:
        raw_weights = [value.detach().clone() for value in self.tensors.values()]
        self.apply()
        yield
        self._assign_weights(raw_weights)

    @torch.no_grad()
    def _assign_weights(self, values: list[Tensor]) -> None:
        for tensor, value in zip(self.tensors.values(), values, strict=True):
            tensor.copy_(value)
