"""Muon (Jordan et al., 2024): each weight matrix moves along its orthogonalised momentum."""

from collections import defaultdict
from collections.abc import Mapping

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

MOMENTUM, _INITIAL_MOMENTUM, _MOMENTUM_WARMUP_STEPS = 0.95, 0.8, 1000
_MIN_MATRIX_SIDE = 8  # matrices with a shorter side are optimised by AdamW
_NEWTON_SCHULZ_COEFFICIENTS, _NEWTON_SCHULZ_ITERATIONS = (3.4445, -4.775, 2.0315), 5
_GAIN = 2.0  # lets one learning rate serve the matrices and AdamW's parameters


def compute_momentum(step: int) -> float:
    """The momentum coefficient at `step`. It warms up, since early gradients become stale within a few steps."""
    return _INITIAL_MOMENTUM + (MOMENTUM - _INITIAL_MOMENTUM) * min(step / _MOMENTUM_WARMUP_STEPS, 1)


def list_matrix_names(network: nn.Module) -> list[str]:
    """The trainable weights that Muon optimises: those of linear layers and of ungrouped convolutions."""
    return [
        f"{name}.weight"
        for name, layer in network.named_modules()
        if isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d)
        and getattr(layer, "groups", 1) == 1
        and layer.weight.requires_grad
        and min(layer.weight.flatten(1).shape) >= _MIN_MATRIX_SIDE
    ]


def orthogonalise_matrices(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Map the singular values of `matrices`, `[count,rows,columns]`, to about 1 by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise_matrices(matrices.mT, dtype).mT
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    x = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(dtype)
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x.float()


def orthogonalise_across_workers(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """A collective `orthogonalise_matrices`. All workers pass the same `matrices`, and each computes one chunk."""
    world_size = dist.get_world_size() if dist.is_initialized() else 1
    if world_size == 1 or len(matrices) == 1:
        return orthogonalise_matrices(matrices, dtype)
    padded = F.pad(matrices, (0, 0, 0, 0, 0, -len(matrices) % world_size))
    local_chunk = orthogonalise_matrices(padded.chunk(world_size)[dist.get_rank()], dtype).contiguous()
    chunks = [torch.empty_like(local_chunk) for _ in range(world_size)]
    dist.all_gather(chunks, local_chunk)
    return torch.cat(chunks)[: len(matrices)]


class Muon:
    """Computes updates from gradients. Matrices of equal shape are batched, as a small model has many."""

    def __init__(self, weights: Mapping[str, Tensor], dtype: torch.dtype) -> None:
        names_by_shape = defaultdict(list)
        for name, weight in weights.items():
            names_by_shape[weight.shape].append(name)
        self.dtype = dtype
        self.stacks = [
            (names, weights[names[0]].new_zeros(len(names), *shape)) for shape, names in names_by_shape.items()
        ]
        self.momenta = {name: buffer for names, stack in self.stacks for name, buffer in zip(names, stack, strict=True)}

    def compute_updates(
        self, gradients: Mapping[str, Tensor], momentum: float | Tensor = MOMENTUM
    ) -> dict[str, Tensor]:
        updates = {}
        for names, buffers in self.stacks:
            gradient = torch.stack([gradients[name] for name in names])
            nesterov = gradient.lerp_(buffers.lerp_(gradient, 1 - momentum), momentum).flatten(2)
            # The update has a fixed spectral norm, so that the best learning rate hardly depends on the width.
            scale = _GAIN * max(1, nesterov.shape[1] / nesterov.shape[2]) ** 0.5
            update = scale * orthogonalise_across_workers(nesterov, self.dtype)
            updates |= zip(names, update.reshape(buffers.shape).contiguous(), strict=True)
        return updates


@torch.no_grad()
def apply_muon_updates(optimiser: torch.optim.Optimizer, *_: object) -> None:
    """AdamW's pre-step hook: apply the updates stored in the Muon group's `grad`, and clear it so AdamW skips it."""
    for group in optimiser.param_groups:
        if group.get("muon"):
            weights = group["params"]
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_add_(weights, torch._foreach_mul([weight.grad for weight in weights], -group["lr"]))
            for weight in weights:
                weight.grad = None
