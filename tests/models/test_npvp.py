"""NPVP's network and loss."""

import numpy as np
import pytest
import torch
from framecast.core.frames import FrameShape
from framecast.models.families import build_network
from framecast.models.layers import Gaussian
from framecast.models.model import Model
from framecast.models.network import Batch
from framecast.models.noise import draw_normal
from framecast.models.npvp.settings import NpvpSettings
from framecast.models.spec import ClipSpec
from helpers import build_tiny_network, generate_noise

CONTEXT, TIMES = generate_noise(4, 32, 32, 1), [0, 1, 5, 6]


def test_default_parameter_counts_match_the_paper():
    with torch.device("meta"):
        network = build_network(NpvpSettings(), ClipSpec(FrameShape(64, 64, 1), 20, 10))
    parts = (network.autoencoder.encoder, network.autoencoder.decoder, network.predictor)
    encoder, decoder, predictor = (sum(value.numel() for value in part.parameters()) for part in parts)
    assert (encoder, decoder, round(predictor / 1e6, 1)) == (17_217_764, 1_552_321, 103.9)


@torch.no_grad()
@pytest.mark.parametrize("last_frame_mask", [False, True])
def test_context_order_matters_only_with_last_frame_mask(last_frame_mask):
    network = build_tiny_network(f"model.last_frame_mask={last_frame_mask}")
    context, times = torch.from_numpy(CONTEXT) / 255, torch.tensor(TIMES).float()
    original, shuffled = (
        next(network.sample(context[order], times[order], torch.tensor([2, 3.5]), [[7]], 1.0))
        for order in ([0, 1, 2, 3], [3, 0, 2, 1])
    )
    # The last-frame mask depends on the order, which shows that this test is sensitive to it.
    assert torch.allclose(original, shuffled, atol=1e-5) != last_frame_mask


def test_untrained_residual_model_predicts_a_cross_fade():
    frames = Model(build_tiny_network("model.residual=true"), "cpu").predict(CONTEXT, TIMES, [2, 9])[0] * 255
    assert np.allclose(frames, [0.75 * CONTEXT[1] + 0.25 * CONTEXT[2], CONTEXT[3]], atol=0.01)


def test_best_of_trains_on_the_prior_sample_with_the_lowest_error(monkeypatch):
    monkeypatch.setattr(  # so that `sample` draws the noise that training does
        "framecast.models.npvp.network.draw_seeded_noise",
        lambda seeds, shape, _: draw_normal(torch.tensor(seeds), shape),
    )
    best_of, context = build_tiny_network("model.best_of=4"), torch.from_numpy(CONTEXT) / 255
    times, targets, single = torch.tensor(TIMES).float(), torch.tensor([2.0, 3]), build_tiny_network("model.best_of=1")
    with torch.no_grad():  # each clip's target is one of its own samples
        target = next(best_of.sample(context, times, targets, [[12, 21]], 1.0))

    def compute_loss(network, seeds):
        context_arguments = context.expand(2, -1, -1, -1, -1), times.expand(2, -1)
        return network(Batch(*context_arguments, target, targets.expand(2, -1), torch.tensor(seeds)))["loss"]

    assert compute_loss(best_of, [10, 20]) == compute_loss(single, [12, 21]) != compute_loss(single, [10, 20])
    compute_loss(best_of, [10, 20]).backward()
    assert all(value.grad is not None for value in best_of.parameters() if value.requires_grad)


def test_shared_noise_is_tiled_over_the_latent():
    prior = Gaussian(*torch.zeros(2, 2, 1, 4, 4, 32))
    latent = prior.draw(build_tiny_network("model.shared_noise=3")._draw_training_noise(torch.arange(2), prior))
    assert latent.shape == prior.mean.shape and [len(item.unique()) for item in (*latent, latent)] == [3, 3, 6]
