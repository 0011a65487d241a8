"""Each model family learns in the real training loop."""

import numpy as np
import pytest
import torch
from framecast.core.events import Metrics
from framecast.train.loop import train
from helpers import TINY_WARP, build_smoke_job, write_segments

INTERPOLATION_OVERRIDES = [
    "train.masks=sparse-3",
    "evaluate.tasks=sparse-3",
    "train.clip_length=13",
    "train.stages.stochastic.steps=0",
]
FAMILY_OVERRIDES = {
    "smoke": [
        *INTERPOLATION_OVERRIDES,
        "model={halvings: 2, dropout: 0, stochastic_depth: 0, residual_stages: 0, attention_units: false, window: 4}",
        "train.stages={autoencoder: {steps: 60, batch_size: 16}, deterministic: {steps: 150, learning_rate: 1e-2}}",
    ],
    "demo-sdvi": [
        *INTERPOLATION_OVERRIDES,
        "model={gap: 3, widths: [8, 16], feature_width: 16, latent_width: 8}",
        "train.stages.stochastic={steps: 60, batch_size: 8, warmup_steps: 5, learning_rate: 2e-2}",
    ],
    "demo-warp": [
        *INTERPOLATION_OVERRIDES,
        TINY_WARP,
        "model={pairs: 1, sampler_depth: 0, refiner_widths: [16, 16, 16]}",
        "train.stages.deterministic={steps: 60, batch_size: 4, warmup_steps: 5, learning_rate: 1e-2}",
    ],
}


def generate_oscillating_spots():
    """Each spot oscillates once between two context frames, which neither blending nor optical flow can predict.

    It also drifts, since identical context frames are copied without running the network.
    """
    rows, columns = np.indices((16, 16))
    for y, x in np.random.default_rng(0).uniform(3, 9, (32, 2)):
        centres_x = x + (np.resize([0, 3, 5, 3], 13) + np.linspace(0, 0.3, 13))[:, None, None]
        yield (255 * np.exp(-((rows - y) ** 2 + (columns - centres_x) ** 2) / 8)).astype(np.uint8)[..., None]


@pytest.mark.slow
@pytest.mark.usefixtures("process_group")
@pytest.mark.parametrize("recipe", FAMILY_OVERRIDES)
def test_the_model_beats_every_baseline_on_oscillating_motion(recipe, tmp_path):
    shards, events = write_segments(tmp_path / "shards", list(generate_oscillating_spots())), []
    overrides = ["train={flips: none, validation_clips: 8, checkpoint_every: 1000, log_every: 1000}"]
    train(
        build_smoke_job(shards, tmp_path, *FAMILY_OVERRIDES[recipe], *overrides, recipe=recipe),
        torch.device("cpu"),
        events.append,
    )
    scores = [event.values for event in events if isinstance(event, Metrics)][-1]
    model_psnr, *baseline_psnrs = (
        scores[f"val/sparse-3/{name}/psnr/mean"] for name in ("model", "black", "blend", "flow")
    )

    assert model_psnr > max(baseline_psnrs) + 4
