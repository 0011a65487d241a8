"""NPVP's three training stages, and its sampling."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..blending import blend_frames, compute_cross_fade_weights
from ..layers import Gaussian, compute_frame_error, select_best_sample
from ..network import Batch, Network, draw_seeded_noise
from ..noise import draw_normal
from ..spec import ClipSpec
from .autoencoder import Autoencoder
from .predictor import Memory, Predictor
from .settings import NpvpSettings


class ResidualBase(NamedTuple):
    """The base to which a residual model adds its output: a cross-fade of the context frames."""

    features: Tensor | None
    detail: Tensor | float  # the cross-fade minus the decoded `features`; it is added to the prediction


def _compute_monitored_metrics(predicted_BTHWC: Tensor, batch: Batch) -> dict[str, Tensor]:
    """A metric that is comparable across steps: the loss can rise while its L1 term is ramped in."""
    return {"rms_error": compute_frame_error(predicted_BTHWC.detach() - batch.target_BTHWC, 0, 1).mean()}


class Npvp(Network):
    supports_cuda_graphs = True
    settings: NpvpSettings
    mean_C: Tensor
    std_C: Tensor

    def __init__(self, settings: NpvpSettings, clip: ClipSpec) -> None:
        super().__init__(settings, clip)
        grid = (clip.frame.height >> settings.halvings, clip.frame.width >> settings.halvings)
        self.autoencoder = Autoencoder(settings, clip.frame.channels)
        self.predictor = Predictor(settings, grid, clip.length)
        self.register_buffer("mean_C", torch.tensor(settings.mean), persistent=False)
        self.register_buffer("std_C", torch.tensor(settings.std), persistent=False)

    @property
    def stochastic(self) -> bool:
        return self.stage == "stochastic"

    def set_stage(self, stage: str) -> None:
        super().set_stage(stage)
        self.autoencoder.requires_grad_(stage == "autoencoder" or self.settings.tune_autoencoder)
        self.predictor.requires_grad_(stage != "autoencoder")
        self.predictor.posterior.requires_grad_(self.stochastic and not self.settings.best_of)
        self.predictor.prior.log_variance.requires_grad_(self.stochastic)
        self.train(self.training)

    def start_stage(self, stage: str) -> None:
        super().start_stage(stage)
        if self.stochastic:
            self.predictor.posterior.load_state_dict(self.predictor.prior.state_dict())

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        # Its BatchNorm statistics stay fixed in the later stages, even if its weights are tuned.
        self.autoencoder.train(mode and self.stage == "autoencoder")
        return self

    def list_blocks(self) -> Iterable[nn.Module]:
        return [self.autoencoder.encoder, self.autoencoder.decoder, *self.predictor.encoder, *self.predictor.decoder]

    def encode(self, frames_BTHWC: Tensor) -> Tensor:
        return self.autoencoder.encode((frames_BTHWC - self.mean_C) / self.std_C)

    def decode(self, features_BTHWD: Tensor) -> Tensor:
        return self.autoencoder.decode(features_BTHWD).float() * self.std_C + self.mean_C

    def reconstruct(self, frames_BTHWC: Tensor) -> Tensor:
        return self.decode(self.encode(frames_BTHWC))

    def encode_context(
        self, context_BTHWC: Tensor, times_BT: Tensor, target_times_BU: Tensor
    ) -> tuple[Memory, ResidualBase]:
        features_BTHWD = self.encode(context_BTHWC)
        memory = self.predictor.encode(features_BTHWD, times_BT)
        if not self.settings.residual:
            return memory, ResidualBase(None, 0.0)
        weights_BUT = compute_cross_fade_weights(times_BT, target_times_BU)
        blended_BUHWD = blend_frames(weights_BUT, features_BTHWD)
        return memory, ResidualBase(
            blended_BUHWD, blend_frames(weights_BUT, context_BTHWC) - self.decode(blended_BUHWD)
        )

    def compute_pixel_loss(self, predicted_BTHWC: Tensor, target_BTHWC: Tensor) -> Tensor:
        # Early in training an empty frame minimises L1, and a saturated output never recovers, so L1 is ramped in.
        l1_ramp = 1.0 if self.stochastic else self.progress
        l1_weight, rms_weight = {"l1": (1, 0), "rms": (0, 1), "l1+rms": (l1_ramp, 1)}[self.settings.pixel_error]
        return compute_frame_error((predicted_BTHWC - target_BTHWC) / self.std_C, l1_weight, rms_weight).mean()

    def _encode_targets(self, target_BTHWC: Tensor) -> Tensor:
        """Detached target features. `requires_grad` matches the context's, so both use the same compiled blocks."""
        return self.encode(target_BTHWC).detach().float().requires_grad_(self.settings.tune_autoencoder)

    def _get_noise_shape(self, prior: Gaussian) -> Sequence[int]:
        return (1, 1, 1, self.settings.shared_noise) if self.settings.shared_noise else prior.mean.shape[1:]

    def _tile_noise(self, noise_B1HWD: Tensor) -> Tensor:
        """Repeat `shared_noise` values over all channels of z."""
        width = self.settings.feature_width
        return noise_B1HWD.tile(-(-width // noise_B1HWD.shape[-1]))[..., :width]

    def _draw_training_noise(self, seeds_B: Tensor, prior: Gaussian) -> Tensor:
        return self._tile_noise(draw_normal(seeds_B, self._get_noise_shape(prior)))

    def _select_best_noise(self, batch: Batch, memory: Memory, base: ResidualBase, prior: Gaussian) -> Tensor:
        noises, errors = [], []
        with torch.no_grad():
            for sample_index in range(self.settings.best_of):
                noises.append(self._draw_training_noise(batch.seeds_B + sample_index, prior))
                features = self.predictor.decode(memory, prior.draw(noises[-1]), batch.target_times_BT, base.features)
                errors.append(
                    compute_frame_error(self.decode(features) + base.detail - batch.target_BTHWC, 0, 1).mean(1)
                )
        torch.clear_autocast_cache()  # the cached weight casts were made under no_grad
        return select_best_sample(torch.stack(noises, 1), torch.stack(errors, 1))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        if self.stage == "autoencoder":
            reconstructed_BTHWC = batch.mask_nodata(self.reconstruct(batch.target_BTHWC))
            loss = self.compute_pixel_loss(reconstructed_BTHWC, batch.target_BTHWC)
            return {"loss": loss} | _compute_monitored_metrics(reconstructed_BTHWC, batch)

        get_target_features = cache(lambda: self._encode_targets(batch.target_BTHWC))
        memory, base = self.encode_context(batch.context_BTHWC, batch.context_times_BT, batch.target_times_BT)
        prior = self.predictor.prior(memory.features)
        event_B1HWD, terms, monitored = prior.mean, {}, {}
        if self.stochastic and self.settings.best_of:
            event_B1HWD = prior.draw(self._select_best_noise(batch, memory, base, prior))
        elif self.stochastic:
            posterior = self._compute_posterior(get_target_features(), batch.target_times_BT)
            event_B1HWD = posterior.draw(self._draw_training_noise(batch.seeds_B, prior))
            terms["kl"] = posterior.compute_kl_divergence(prior)
        predicted_BTHWD = self.predictor.decode(memory, event_B1HWD, batch.target_times_BT, base.features)
        if self.settings.feature_weight > 0:
            terms["feature"] = F.l1_loss(predicted_BTHWD, get_target_features())
        if self.settings.pixel_weight > 0:
            predicted_BTHWC = batch.mask_nodata(self.decode(predicted_BTHWD) + base.detail)
            terms["pixel"] = self.compute_pixel_loss(predicted_BTHWC, batch.target_BTHWC)
            monitored = _compute_monitored_metrics(predicted_BTHWC, batch)
        weighted = [getattr(self.settings, f"{name}_weight") * term for name, term in terms.items()]
        return {"loss": torch.stack(weighted).sum(), **terms, **monitored}

    def _compute_posterior(self, target_BTHWD: Tensor, target_times_BT: Tensor) -> Gaussian:
        return self.predictor.posterior(self.predictor.encode(target_BTHWD, target_times_BT).features)

    def predict_from_posterior(self, batch: Batch) -> Tensor | None:
        if not self.stochastic or self.settings.best_of:
            return None
        memory, base = self.encode_context(batch.context_BTHWC, batch.context_times_BT, batch.target_times_BT)
        event_B1HWD = self._compute_posterior(self.encode(batch.target_BTHWC), batch.target_times_BT).mean
        return (
            self.decode(self.predictor.decode(memory, event_B1HWD, batch.target_times_BT, base.features)) + base.detail
        )

    def sample(
        self,
        context: Sequence[Tensor],
        context_times_T: Tensor,
        target_times_T: Tensor,
        seed_groups: Sequence[Sequence[int]],
        temperature: float,
    ) -> Iterator[Tensor]:
        context_THWC = torch.stack([*context])
        memory, base = self.encode_context(context_THWC[None], context_times_T[None], target_times_T[None])
        prior = self.predictor.prior(memory.features)
        for seeds in seed_groups:
            noise_S1HWD = self._tile_noise(draw_seeded_noise(seeds, self._get_noise_shape(prior), prior.mean.device))
            event_S1HWD = prior.draw(noise_S1HWD * (temperature if self.stochastic else 0))
            features_STHWD = self.predictor.decode(memory, event_S1HWD, target_times_T[None], base.features)
            yield self.decode(features_STHWD) + base.detail
