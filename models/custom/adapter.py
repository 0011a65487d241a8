"""The adapter from a plain `nn.Module` to `Network`. The module receives channels-first frames."""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...core.errors import require
from ..custom_class import translate_custom_errors
from ..network import Batch, Network, SampleFunction
from ..seeding import seed_global_generators
from ..spec import ClipSpec, FamilySettings


class TrainingBatch(NamedTuple):
    """The argument of a module's `compute_loss`."""

    context: Tensor  # [B,T,C,H,W] in [0,1]
    times: Tensor  # [B,T], in frames; each clip's earliest time is 0
    target: Tensor  # [B,U,C,H,W]
    target_times: Tensor  # [B,U]
    actions: Tensor | None  # [B,L,A]: row t is the action that is taken at time t
    known: Tensor | None  # like `target`, and False at its no-data pixels
    progress: float | Tensor  # the completed fraction of the stage


class ModuleAdapter(Network):
    def __init__(self, settings: FamilySettings, clip: ClipSpec, module: nn.Module) -> None:
        super().__init__(settings, clip)
        self.name, self.module = settings.family, module
        self.has_sample_method, self.has_loss_method = hasattr(module, "sample"), hasattr(module, "compute_loss")

    @property
    def stochastic(self) -> bool:
        return self.has_sample_method

    @property
    def reads_actions(self) -> bool:
        return bool(self._methods_with_actions)

    @cached_property
    def _methods_with_actions(self) -> set[str]:
        methods = {name: getattr(self.module, name, None) for name in ("forward", "sample")}
        return {
            name
            for name, method in methods.items()
            if callable(method) and "actions" in inspect.signature(method).parameters
        }

    def list_blocks(self) -> Iterable[nn.Module]:
        """Only `forward` is compiled, so a module whose `compute_loss` may not call it offers its children."""
        return self.module.children() if self.has_loss_method else [self.module]

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        loss = self._compute_module_loss(batch)
        terms = dict(loss) if isinstance(loss, Mapping) else {"loss": loss}
        require(
            "loss" in terms and all(isinstance(term, Tensor) and term.ndim == 0 for term in terms.values()),
            f"{self.name}.{'compute_loss' if self.has_loss_method else 'loss'} must return a scalar tensor, or a dict "
            "of scalar tensors with the key loss.",
        )
        # Gradient reduction and checkpoints need a gradient for every parameter, even one that this step did not use.
        elements_N = torch.stack([weight.flatten()[:1].sum() for weight in self.parameters() if weight.requires_grad])
        return {name: term.float() for name, term in terms.items()} | {"loss": terms["loss"] + 0 * elements_N.sum()}

    def _compute_module_loss(self, batch: Batch) -> Any:
        module: Any = self.module
        target_BUCHW, times = _to_channels_first(batch.target_BTHWC), (batch.context_times_BT, batch.target_times_BT)
        if self.has_loss_method:
            known_BUCHW = None if batch.known_BTHWC is None else _to_channels_first(batch.known_BTHWC)
            frames = _to_channels_first(batch.context_BTHWC), times[0], target_BUCHW, times[1]
            with translate_custom_errors(f"{self.name} failed in compute_loss"):
                return module.compute_loss(TrainingBatch(*frames, batch.actions_BLA, known_BUCHW, self.progress))
        predicted_BUHWC = batch.mask_nodata(self.call_module(batch.context_BTHWC, *times, batch.actions_BLA))
        with translate_custom_errors(f"{self.name} failed in its loss"):
            return getattr(module, "loss", F.mse_loss)(_to_channels_first(predicted_BUHWC), target_BUCHW)

    def bind_actions(self, actions_LA: Tensor) -> SampleFunction:
        return partial(self.sample, actions_1LA=actions_LA[None])

    def sample(
        self,
        context: Sequence[Tensor],
        context_times_T: Tensor,
        target_times_T: Tensor,
        seed_groups: Sequence[Sequence[int]],
        temperature: float,
        actions_1LA: Tensor | None = None,
    ) -> Iterator[Tensor]:
        require(
            temperature == 1 or not self.stochastic,
            f"temperature must be 1 for {self.name}, got {temperature:g}: the class draws its own noise.",
        )

        def predict_sample(seed: int) -> Tensor:
            """One call for each sample, since a batch would draw all its noise from one generator."""
            with seed_global_generators(seed, device := context_times_T.device):
                generator = torch.Generator(device).manual_seed(seed) if self.has_sample_method else None
                times = context_times_T[None], target_times_T[None]
                return self.call_module(torch.stack([*context])[None], *times, actions_1LA, generator)

        for seeds in seed_groups:
            yield torch.cat([predict_sample(seed) for seed in seeds])

    def call_module(
        self,
        context_BTHWC: Tensor,
        times_BT: Tensor,
        target_times_BU: Tensor,
        actions_BLA: Tensor | None,
        generator: torch.Generator | None = None,
    ) -> Tensor:
        """`[B,U,H,W,C]` from the module's `sample` if there is a `generator`, and otherwise from its `forward`."""
        module: Any = self.module
        arguments = _to_channels_first(context_BTHWC), times_BT.float(), target_times_BU.float()
        options = (
            {"actions": actions_BLA} if ("sample" if generator else "forward") in self._methods_with_actions else {}
        )
        expected_shape = [*target_times_BU.shape, *arguments[0].shape[2:]]
        request = f"{times_BT.shape[1]} context frames and {expected_shape[1]} targets"
        if options and actions_BLA is None:
            request += ", with no actions in the data"
        with translate_custom_errors(f"{self.name} failed on {request}"):
            predicted = module.sample(*arguments, generator, **options) if generator else module(*arguments, **options)
        actual_shape = [*predicted.shape] if isinstance(predicted, Tensor) else f"a {type(predicted).__name__}"
        require(
            actual_shape == expected_shape,
            f"{self.name} must return a tensor [B,U,C,H,W], here {expected_shape}, got {actual_shape}.",
        )
        return predicted.float().movedim(2, -1)


def _to_channels_first(frames_BTHWC: Tensor) -> Tensor:
    return frames_BTHWC.movedim(-1, 2).contiguous()
