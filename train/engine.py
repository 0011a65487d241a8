"""One stage's DeepSpeed engine."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import deepspeed
import deepspeed.ops
import torch
import torch.distributed as dist
from deepspeed.utils import (
    safe_get_full_grad,
    safe_get_full_optimizer_state,
    safe_set_full_grad,
    safe_set_full_optimizer_state,
)
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ..core.events import Report, ignore_event
from ..models.hardware import choose_precision
from ..models.network import Batch, Network
from .compilation import compile_blocks, should_compile
from .cuda_graphs import GraphedStep, LossTerms
from .muon import Muon, apply_muon_updates, compute_momentum, list_matrix_names
from .settings import Resources, StageSettings

# Otherwise DeepSpeed compiles a CPU extension at first use, which takes a minute and needs a compiler.
deepspeed.ops.__compatible_ops__ = {}  # pyright: ignore[reportAttributeAccessIssue]

_ADAM_MOMENT_KEYS = ("exp_avg", "exp_avg_sq")


class Engine:
    def __init__(
        self,
        network: Network,
        stage: StageSettings,
        resources: Resources,
        device: torch.device,
        report: Report = ignore_event,
    ) -> None:
        self.network, self.resources, self.completed_steps = network.to(device), resources, 0
        if device.type == "cuda" and dist.get_world_size() > 1:  # SyncBatchNorm does not support CPUs
            nn.SyncBatchNorm.convert_sync_batchnorm(network)
        for block in network.list_blocks() if resources.activation_checkpointing else []:
            block.forward = partial(checkpoint, block.forward, use_reentrant=False)
        # Compile outside activation checkpointing: inside it, the recomputation could select a different graph.
        if should_compile(resources, stage.steps, device, report):
            compile_blocks(network, report=report)
        self.zero_stage = zero_stage = resources.zero_stage
        self.trainable_parameters = {name: value for name, value in network.named_parameters() if value.requires_grad}
        # Buffers of frozen modules are excluded: averaging even equal values can introduce rounding error.
        self.running_statistics = [
            buffer
            for module in network.modules()
            if any(value.requires_grad for value in module.parameters(recurse=False))
            for buffer in module.buffers(recurse=False)
        ]
        self.averaged_statistics = [
            buffer for buffer in self.running_statistics if buffer.is_floating_point() and buffer.is_cpu
        ]
        uses_bfloat16 = choose_precision(resources.precision, device) == "bfloat16"
        names = list_matrix_names(network) if stage.optimiser == "muon" else []
        # tied weights are listed under one name only
        matrices = {name: self.trainable_parameters[name] for name in names if name in self.trainable_parameters}
        self.muon = Muon(matrices, torch.bfloat16 if uses_bfloat16 else torch.float32)
        self.adam_parameters = {
            name: value for name, value in self.trainable_parameters.items() if name not in matrices
        }
        groups: list[dict[str, Any]] = [{"params": list(self.adam_parameters.values())}]
        if matrices:  # weight decay then applies only to the matrices
            groups = [groups[0] | {"weight_decay": 0.0}, {"params": list(matrices.values()), "muon": True}]
        # Tensors, since a CUDA graph would keep the values that Python numbers had at its capture.
        self.learning_rate, self.momentum, self.progress = (torch.zeros((), device=device) for _ in range(3))
        network.progress = self.progress
        uses_graphs = (
            resources.cuda_graphs and network.supports_cuda_graphs and device.type == "cuda" and not zero_stage
        )
        self.adam = torch.optim.AdamW(
            groups, self.learning_rate, stage.betas, weight_decay=stage.weight_decay, fused=True, capturable=uses_graphs
        )
        self.adam.register_step_pre_hook(apply_muon_updates)
        # DeepSpeed's clipping synchronises with the GPU per tensor, and would clip Muon's updates, not the gradients.
        deepspeed_clips = zero_stage and not matrices
        self.clip_norm = 0 if deepspeed_clips else stage.clip_gradients
        bucket_size = min(max(sum(value.numel() for value in self.trainable_parameters.values()), 10**6), 5 * 10**7)
        config = {
            "train_micro_batch_size_per_gpu": stage.batch_size // dist.get_world_size() // resources.accumulate,
            "gradient_accumulation_steps": resources.accumulate,
            "gradient_clipping": stage.clip_gradients if deepspeed_clips else 0,
            "timers": {"throughput": {"enabled": False}},  # it synchronises with the GPU at every step
            "zero_optimization": {
                "stage": zero_stage,
                "reduce_bucket_size": bucket_size,
                "allgather_bucket_size": bucket_size,
            },
            # Autocast keeps float32 weights; DeepSpeed's own bf16 mode breaks BatchNorm.
            "torch_autocast": {
                "enabled": uses_bfloat16,
                "dtype": "bfloat16",
                "lower_precision_safe_modules": [],
            },
        }
        self.deepspeed: Any = deepspeed.initialize(model=network, optimizer=self.adam, config=config)[0]  # pyright: ignore
        if not zero_stage:
            self.deepspeed.enable_backward_allreduce = dist.get_world_size() > 1
        self.graphed_step = GraphedStep(self.run_step, self._discard_step, device, report) if uses_graphs else None

    def step(self, batch: Batch, learning_rate: float, progress: float = 0.0) -> LossTerms:
        """`progress` is the completed fraction of the stage."""
        self.learning_rate.fill_(learning_rate)
        self.momentum.fill_(compute_momentum(self.completed_steps))
        self.progress.fill_(progress)
        terms = (self.graphed_step or self.run_step)(batch)
        self.completed_steps += 1
        return terms

    def run_step(self, batch: Batch) -> LossTerms:
        """The forward pass, the backward pass and the optimiser step: all that a CUDA graph captures."""
        terms = []
        micro_batch_count = self.resources.accumulate
        for index in range(micro_batch_count):
            micro_batch_terms = self.deepspeed(
                batch.map_tensors(lambda tensor, index=index: tensor.chunk(micro_batch_count)[index])
            )
            # Recomputing activations would update BatchNorm's running statistics twice.
            with self._preserve_statistics() if self.resources.activation_checkpointing else nullcontext():
                self.deepspeed.backward(micro_batch_terms["loss"])
            if self.deepspeed.is_gradient_accumulation_boundary() and (self.clip_norm or self.muon.momenta):
                self._precondition_gradients()
            self.deepspeed.step()
            terms.append(micro_batch_terms)
        self._average_statistics()
        return {
            name: torch.stack([micro_batch_terms[name].detach() for micro_batch_terms in terms]).mean()
            for name in terms[0]
        }

    def _discard_step(self) -> None:
        self.network.zero_grad()
        self.deepspeed.micro_steps -= self.deepspeed.micro_steps % self.resources.accumulate

    def _precondition_gradients(self) -> None:
        """Clip the gradients, then replace the matrices' gradients with Muon's updates. ZeRO shards are gathered."""
        gradients: dict[str, Any] = {
            name: safe_get_full_grad(value) for name, value in self.trainable_parameters.items()
        }
        if self.clip_norm:
            defined_gradients = [gradient for gradient in gradients.values() if gradient is not None]
            norm = nn.utils.get_total_norm(defined_gradients, foreach=True)
            torch._foreach_mul_(defined_gradients, (self.clip_norm / (norm + 1e-6)).clamp(max=1))
        updates = self.muon.compute_updates(gradients, self.momentum)
        for name, update in (gradients | updates if self.zero_stage else updates).items():
            safe_set_full_grad(self.trainable_parameters[name], update)

    def _average_statistics(self) -> None:
        """Average BatchNorm's statistics over CPU workers at every step, so checkpoint timing cannot affect them."""
        if self.averaged_statistics and dist.get_world_size() > 1:
            total = torch.cat([buffer.flatten() for buffer in self.averaged_statistics])
            dist.all_reduce(total)
            means = (total / dist.get_world_size()).split([buffer.numel() for buffer in self.averaged_statistics])
            for buffer, mean in zip(self.averaged_statistics, means, strict=True):
                buffer.copy_(mean.view_as(buffer))

    @contextmanager
    def _preserve_statistics(self) -> Iterator[None]:
        saved_buffers = [buffer.clone() for buffer in self.running_statistics]
        yield
        for buffer, saved in zip(self.running_statistics, saved_buffers, strict=True):
            buffer.copy_(saved)

    def gather_optimiser_state(self) -> dict[str, Tensor]:
        """The unpartitioned optimiser state. This is a collective operation: every worker must call it."""
        moments = {f"momentum/{name}": value.to("cpu", copy=True) for name, value in self.muon.momenta.items()}
        for name, value in self.adam_parameters.items():
            for key in _ADAM_MOMENT_KEYS:
                moment = safe_get_full_optimizer_state(value, key) if self.zero_stage else self.adam.state[value][key]
                assert moment is not None
                moments[f"{key}/{name}"] = moment.cpu()
        return moments

    def restore(self, moments: dict[str, Tensor], completed_steps: int, dummy_batch: Batch) -> None:
        # Adam allocates its state in its first step, so take a step with a learning rate of 0.
        with self._preserve_statistics():
            self.step(dummy_batch, learning_rate=0.0)
        self.completed_steps = completed_steps
        for name, momentum in self.muon.momenta.items():
            momentum.copy_(moments[f"momentum/{name}"])
        for name, value in self.adam_parameters.items():
            for key in _ADAM_MOMENT_KEYS:
                moment = moments[f"{key}/{name}"].to(value.device)
                if self.zero_stage:
                    safe_set_full_optimizer_state(value, moment, key)
                else:
                    self.adam.state[value][key].copy_(moment)
        for state in filter(None, self.adam.state.values()):
            state["step"].fill_(completed_steps)

    def close(self) -> None:
        self.graphed_step = None  # frees the graphs' memory pool
        self.deepspeed.destroy()
