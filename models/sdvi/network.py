"""SDVI's loss, and its generation."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

from ..layers import apply_per_frame, compute_frame_error, select_best_sample
from ..network import Batch, Network, draw_seeded_noise
from ..noise import draw_normal
from ..spec import ClipSpec
from .frames import FrameDecoder, FrameEncoder
from .recurrent import Dynamics, Inference, Posterior, Reference
from .settings import SdviSettings

_MOVEMENT_THRESHOLD = 0.1  # on a scale of [-1,1]
_RESIDUAL_SCALE = 0.125


class Conditioning(NamedTuple):
    """What a gap is conditioned on."""

    start_B1HWD: Tensor
    reference_BTHWD: Tensor
    skip_connections: list[Tensor]  # one for each decoder layer
    end_frames_B2HWC: Tensor


def compute_movement_mask(frames_BTHWC: Tensor, moving_weight: float) -> Tensor:
    """`[B,T-1,H,W,1]`: 1 for a static pixel, `moving_weight` for a moving one, and 0 for an isolated change."""
    moved_BTHW1 = (frames_BTHWC.diff(dim=1).abs().amax(-1, keepdim=True) > _MOVEMENT_THRESHOLD).float()
    nearby_BTHW1 = apply_per_frame(lambda x: F.avg_pool2d(x, 3, 1, 1, divisor_override=1), moved_BTHW1)
    return 1 - moved_BTHW1 + moving_weight * moved_BTHW1 * (nearby_BTHW1 > 1)


class Sdvi(Network):
    supports_cuda_graphs = True
    settings: SdviSettings
    reference_times_U: Tensor

    def __init__(self, settings: SdviSettings, clip: ClipSpec) -> None:
        super().__init__(settings, clip)
        self.encoder = FrameEncoder(clip.frame.channels, settings.widths, settings.feature_width)
        self.reference = Reference(settings, clip.frame.channels)
        self.inference, self.posterior = Inference(settings), Posterior(settings)
        self.dynamics = Dynamics(settings)
        self.decoder = FrameDecoder(clip.frame.channels, settings.widths, settings.feature_width, settings.residual)
        self.register_buffer(
            "reference_times_U", torch.tensor(settings.compute_reference_times(0, 1)), persistent=False
        )

    @property
    def stochastic(self) -> bool:
        return True

    def list_blocks(self) -> Iterable[nn.Module]:
        return [self.encoder, self.reference, self.decoder]

    @property
    def noise_shape(self) -> tuple[int, ...]:
        """`[T,H,W,D]`, where H and W are 1 if all positions share a frame's noise vector."""
        settings = self.settings
        is_spatial = settings.independent_noise and settings.spatial_sampling
        grid = (side >> len(settings.widths) if is_spatial else 1 for side in self.clip.frame[:2])
        return settings.gap, *grid, settings.latent_width

    def decode_frames(self, hidden_BTHWD: Tensor, conditioning: Conditioning, first_index: int = 0) -> Tensor:
        """The gap's frames from `first_index` on, in [-1,1]."""
        output_BTHWC = self.decoder(hidden_BTHWD, conditioning.skip_connections)
        if not self.settings.residual:
            return output_BTHWC.tanh()
        steps_T = torch.arange(first_index + 1, first_index + 1 + hidden_BTHWD.shape[1], device=hidden_BTHWD.device)
        mask_BTHW1 = ((steps_T / (self.settings.gap + 1)).logit().view(-1, 1, 1, 1) + output_BTHWC[..., -1:]).sigmoid()
        start_B1HWC, end_B1HWC = conditioning.end_frames_B2HWC.split(1, 1)
        return torch.lerp(start_B1HWC, end_B1HWC, mask_BTHW1) + _RESIDUAL_SCALE * output_BTHWC[..., :-1]

    def select_references(self, context_BTHWC: Tensor, times_BT: Tensor, target_time_B: Tensor) -> Tensor:
        """The reference frames, in [-1,1], for the gap that contains each clip's `target_time_B`."""
        start_B = times_BT.where(times_BT < target_time_B[:, None], -torch.inf).amax(1, keepdim=True)
        end_B = times_BT.where(times_BT > target_time_B[:, None], torch.inf).amin(1, keepdim=True)
        reference_times_BU = start_B + (end_B - start_B) * self.reference_times_U
        index_BU = (reference_times_BU[:, :, None] - times_BT[:, None]).abs().argmin(-1)
        return context_BTHWC[torch.arange(len(index_BU), device=index_BU.device)[:, None], index_BU] * 2 - 1

    def encode_conditioning(
        self, references_BTHWC: Tensor, gap_BTHWC: Tensor | None = None
    ) -> tuple[Conditioning, Tensor]:
        """The conditioning, and the features of the start frame followed by those of `gap_BTHWC`.

        All frames are encoded in one batch, so that they share BatchNorm statistics.
        """
        ends_B2HWC = references_BTHWC[:, self.settings.extension :][:, :2]
        frames_BTHWC = ends_B2HWC if gap_BTHWC is None else torch.cat([ends_B2HWC, gap_BTHWC], 1)
        features_BTHWD, pyramid = self.encoder(frames_BTHWC)
        reference_BTHWD = self.reference(references_BTHWC, features_BTHWD[:, :2])
        conditioning = Conditioning(
            features_BTHWD[:, :1],
            reference_BTHWD,
            self.decoder.encode_skip_connections([level[:, :2] for level in pyramid]),
            ends_B2HWC,
        )
        return conditioning, torch.cat([conditioning.start_B1HWD, features_BTHWD[:, 2:]], 1)

    def generate_gap(
        self, conditioning: Conditioning, noise_BT11D: Tensor, is_latent: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The gap's frames, and the features of the frame before each. One conditioning may serve all B.

        With `is_latent`, `noise_BT11D` is z itself, and the prior is not used.
        """
        batch_size, frames, inference_state, dynamics_state = len(noise_BT11D), [], None, None
        previous_features = [conditioning.start_B1HWD.expand(batch_size, -1, -1, -1, -1)]
        reference_BTHWD = conditioning.reference_BTHWD
        for step, reference_B1HWD in enumerate(reference_BTHWD.expand(batch_size, -1, -1, -1, -1).split(1, 1)):
            previous_features += [self.encoder(frames[-1])[0]] if frames else []
            prior, inference_state = self.inference(previous_features[-1], reference_B1HWD, inference_state)
            z_B1HWD = noise_BT11D[:, step, None] if is_latent else prior.draw(noise_BT11D[:, step, None])
            dynamics_state = self.dynamics(previous_features[-1], z_B1HWD, dynamics_state)
            frames.append(self.decode_frames(dynamics_state.hidden, conditioning, step))
        return torch.cat(frames, 1), torch.cat(previous_features, 1)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        settings, true_BTHWC = self.settings, batch.target_BTHWC * 2 - 1
        references_BTHWC = self.select_references(
            batch.context_BTHWC, batch.context_times_BT, batch.target_times_BT[:, 0]
        )
        conditioning, true_BTHWD = self.encode_conditioning(references_BTHWC, true_BTHWC)
        posterior_noise, prior_noise = (draw_normal(batch.seeds_B + offset, self.noise_shape) for offset in (0, 1))
        previous_BTHWD = true_BTHWD[:, :-1]
        free_running_fraction = settings.compute_free_running_fraction(self.progress)
        is_free_running_B1111 = (batch.seeds_B % 1000 < 1000 * free_running_fraction).view(-1, 1, 1, 1, 1)
        # `any` would synchronise with a GPU.
        if settings.own_frames and (not is_free_running_B1111.is_cpu or is_free_running_B1111.any()):
            generated_BTHWD, best_noise = self._generate_best_features(conditioning, batch.seeds_B + 1, true_BTHWC)
            previous_BTHWD = torch.where(is_free_running_B1111, generated_BTHWD, previous_BTHWD)
            prior_noise = torch.where(is_free_running_B1111, best_noise, prior_noise)

        prior, posterior = self.inference(previous_BTHWD, conditioning.reference_BTHWD)[0], self.posterior(true_BTHWD)
        # In the paper, only the posterior branch trains the dynamics. With best_of > 1, both do, so the noise is used.
        frozen_parameters = {
            name: value.detach() for name, value in self.dynamics.named_parameters() if settings.best_of == 1
        }
        branches = [
            self.dynamics(previous_BTHWD, posterior.draw(posterior_noise)).hidden,
            functional_call(self.dynamics, frozen_parameters, (previous_BTHWD, prior.draw(prior_noise))).hidden,
        ]
        weights_BTHW1 = 1.0
        if settings.movement_weight:
            start_B1HWC = references_BTHWC[:, settings.extension, None]
            weights_BTHW1 = compute_movement_mask(torch.cat([start_B1HWC, true_BTHWC], 1), settings.movement_weight)
        if batch.known_BTHWC is not None:
            weights_BTHW1 = weights_BTHW1 * batch.known_BTHWC
        # One branch at a time: through BatchNorm, a joint pass would send each one's gradient into the other.
        errors = (weights_BTHW1 * (self.decode_frames(branch, conditioning) - true_BTHWC) for branch in branches)
        posterior_error, inference_error = (
            compute_frame_error(error, 1, settings.rms_weight).sum(1).mean() for error in errors
        )
        kl, reverse_kl = posterior.compute_kl_divergence(prior), prior.compute_kl_divergence(posterior)
        beta = settings.compute_beta(self.progress)
        loss = (
            beta * posterior_error
            + (1 - beta) * inference_error
            + settings.kl_weight * kl
            + settings.reverse_kl_weight * reverse_kl
        )
        return {
            "loss": loss,
            "posterior": posterior_error,
            "inference": inference_error,
            "kl": kl,
            "reverse_kl": reverse_kl,
        }

    def _generate_best_features(
        self, conditioning: Conditioning, seeds_B: Tensor, true_BTHWC: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The features and the noise of the best of `best_of` samples.

        As in `sample`, BatchNorm uses its running statistics.
        """
        norms = [module for module in self.modules() if module.training and hasattr(module, "running_mean")]
        sample_count = self.settings.best_of
        repeat_samples = partial(torch.repeat_interleave, repeats=sample_count, dim=0)
        noise_BST11D = torch.stack(
            [draw_normal(seeds_B + sample_index, self.noise_shape) for sample_index in range(sample_count)], 1
        )
        for norm in norms:
            norm.eval()
        with torch.no_grad():
            repeated_conditioning = Conditioning(
                repeat_samples(conditioning.start_B1HWD),
                repeat_samples(conditioning.reference_BTHWD),
                [*map(repeat_samples, conditioning.skip_connections)],
                repeat_samples(conditioning.end_frames_B2HWC),
            )
            frames_NTHWC, previous_NTHWD = self.generate_gap(repeated_conditioning, noise_BST11D.flatten(0, 1))
            errors_BS = (
                compute_frame_error(frames_NTHWC - repeat_samples(true_BTHWC), 0, 1).mean(1).view(-1, sample_count)
            )
        for norm in norms:
            norm.train()
        torch.clear_autocast_cache()  # the cached weight casts were made under no_grad
        previous_BTHWD = select_best_sample(previous_NTHWD.unflatten(0, (-1, sample_count)), errors_BS)
        previous_BTHWD = torch.cat([conditioning.start_B1HWD, previous_BTHWD[:, 1:]], 1)
        return previous_BTHWD, select_best_sample(noise_BST11D, errors_BS)

    def predict_from_posterior(self, batch: Batch) -> Tensor | None:
        """As in `sample`, each frame follows the generated one before it."""
        if batch.target_times_BT.shape[1] != self.settings.gap:
            return None
        references_BTHWC = self.select_references(
            batch.context_BTHWC, batch.context_times_BT, batch.target_times_BT[:, 0]
        )
        conditioning, true_BTHWD = self.encode_conditioning(references_BTHWC, batch.target_BTHWC * 2 - 1)
        return self.generate_gap(conditioning, self.posterior(true_BTHWD).mean, is_latent=True)[0] / 2 + 0.5

    def get_max_targets(self, pixel_count: int) -> int:
        return self.settings.gap

    def sample(
        self,
        context: Sequence[Tensor],
        context_times_T: Tensor,
        target_times_T: Tensor,
        seed_groups: Sequence[Sequence[int]],
        temperature: float,
    ) -> Iterator[Tensor]:
        context_THWC = torch.stack([*context])
        conditioning, _ = self.encode_conditioning(
            self.select_references(context_THWC[None], context_times_T[None], target_times_T[:1])
        )
        context_times, target_times = context_times_T.tolist(), target_times_T.tolist()
        start, end = (
            max(time for time in context_times if time < target_times[0]),
            min(time for time in context_times if time > target_times[0]),
        )
        step_indices = self.settings.get_step_indices(start, end, target_times)
        for seeds in seed_groups:
            noise_STHWD = draw_seeded_noise(seeds, self.noise_shape, context_THWC.device)
            yield self.generate_gap(conditioning, noise_STHWD * temperature)[0][:, step_indices] / 2 + 0.5
