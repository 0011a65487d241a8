"""The posterior's score in validation."""

import pytest
import torch
from framecast.core.clips import Clips
from framecast.evaluate.settings import EvaluateSettings
from framecast.models.model import Model
from framecast.models.network import Batch
from framecast.train.validation import validate_prediction
from helpers import build_perturbed_network, generate_pan, write_segments

TASKS = {"smoke": "predict-5-5", "demo-sdvi": "sparse-7"}


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    return Clips(write_segments(tmp_path_factory.mktemp("validation") / "shards", [generate_pan(30, 32, 32, 1)]), "val")


def compute_posterior_psnr(network, clips, task):
    scores, _ = validate_prediction(Model(network, "cpu"), clips, EvaluateSettings(tasks=[task], samples=2), 1)
    return scores.get(f"val/{task}/posterior/psnr/mean")


@pytest.mark.usefixtures("process_group")
@pytest.mark.parametrize("recipe", TASKS)
def test_a_posterior_that_leaks_the_targets_has_the_maximum_psnr(recipe, clips):
    network = build_perturbed_network(recipe)
    assert 5 < compute_posterior_psnr(network, clips, TASKS[recipe]) < 30
    network.predict_from_posterior = lambda batch: batch.target_BTHWC
    assert compute_posterior_psnr(network, clips, TASKS[recipe]) == 80


@pytest.mark.usefixtures("process_group")
def test_a_network_without_a_posterior_has_no_score(clips):
    assert compute_posterior_psnr(build_perturbed_network("smoke", "model.best_of=2"), clips, "predict-5-5") is None


@pytest.mark.parametrize("recipe", TASKS)
@torch.no_grad()
def test_the_posteriors_frames_depend_on_the_targets(recipe):
    network, times = build_perturbed_network(recipe), torch.arange(25.0)[None]
    context = torch.rand(1, 4, 32, 32, 1), times[:, ::8]
    first, second = (
        network.predict_from_posterior(Batch(*context, target, times[:, 9:16], torch.zeros(1)))
        for target in torch.rand(2, 1, 7, 32, 32, 1)
    )
    assert first.shape == (1, 7, 32, 32, 1) and not torch.equal(first, second)
