"""A user's class as a network: its checks, and detecting whether it draws noise."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from ...core.errors import UserError, require
from ..custom_class import CustomClass, import_custom_class, translate_custom_errors
from ..seeding import draw_from_global_generators, seed_global_generators
from ..spec import ClipSpec
from .adapter import ModuleAdapter
from .settings import CustomSettings


class CustomModel(ModuleAdapter):
    def __init__(self, settings: CustomSettings, clip: ClipSpec, code: CustomClass | None = None) -> None:
        code = code or import_custom_class(settings.family)
        with translate_custom_errors(f"Cannot build {settings.family}"):
            super().__init__(settings, clip, code.module_class(clip.frame, **settings.options))
        require(
            any(weight.requires_grad for weight in self.parameters()),
            f"{self.name} has no weights to train. A plain function can be scored with evaluate_model.",
        )
        require(
            not any(map(nn.parameter.is_lazy, self.parameters())),
            f"{self.name} has lazy layers. Specify their input sizes: DeepSpeed needs all shapes before training.",
        )

    def load_state_dict(self, state_dict: Mapping[str, Tensor], *arguments: Any, **options: Any) -> Any:
        """A model does not store its class's code, so a shape mismatch is the only sign that the class was edited."""
        saved_shapes, current_shapes = (
            {name: tensor.shape for name, tensor in weights.items()} for weights in (state_dict, self.state_dict())
        )
        require(
            saved_shapes == current_shapes,
            f"The saved weights do not fit {self.name}. Has the class changed since it was trained?",
        )
        return super().load_state_dict(state_dict, *arguments, **options)

    @property
    def stochastic(self) -> bool:
        return self.has_sample_method or self._draws_noise

    @cached_property
    def _draws_noise(self) -> bool:
        """Whether the module draws noise in evaluation mode. One that rejects the probe is assumed to."""
        was_training = self.training
        self.eval()
        try:
            with torch.no_grad():
                return self._probe_for_noise()
        except UserError:
            return True
        finally:
            self.train(was_training)

    def _probe_for_noise(self) -> bool:
        """Predict twice for a request of the shape that the module was trained on."""
        clip, device = self.clip, next(self.parameters()).device
        times_T = torch.arange(clip.length, device=device)
        is_context_T = times_T < clip.block_context
        if clip.gap_context and clip.describe_unsupported_tasks(["future"]):
            is_context_T = (times_T < clip.gap_context) | (times_T >= clip.length - clip.gap_context)
        context_1THWC, outputs = torch.full((1, int(is_context_T.sum()), *clip.frame), 0.5, device=device), []
        actions_1LA = torch.zeros(1, clip.length, clip.action_size, device=device) if clip.action_size else None
        with seed_global_generators(0, device):
            initial_draws = draw_from_global_generators(device)
        for _ in range(2):
            with seed_global_generators(0, device):
                times = times_T[is_context_T][None], times_T[~is_context_T][None]
                outputs.append(self.call_module(context_1THWC.clone(), *times, actions_1LA))
                if draw_from_global_generators(device) != initial_draws:
                    return True
        return not torch.allclose(*outputs, atol=1e-4, equal_nan=True)  # detects a private generator
