"""The Muon optimiser."""

import pytest
import torch
from framecast.pipeline.recipes.papers import load_experiments
from framecast.pipeline.recipes.recipe import load_recipe
from framecast.train.muon import Muon, list_matrix_names, orthogonalise_matrices
from helpers import build_tiny_network


@pytest.mark.parametrize("shape", [(16, 48), (48, 16)])
def test_orthogonalisation_equalises_singular_values_and_keeps_singular_vectors(shape):
    left, _, right = torch.linalg.svd(torch.randn(3, *shape, generator=torch.Generator().manual_seed(0)), False)
    diagonal = left.mT @ orthogonalise_matrices(left * torch.logspace(-6, -4.5, 16) @ right, torch.float32) @ right.mT
    values = diagonal.diagonal(0, 1, 2)
    assert values.min() > 0.6 and values.max() < 1.25 and torch.allclose(diagonal, values.diag_embed(), atol=1e-3)


def test_muon_matches_the_torch_implementation():
    torch.manual_seed(0)
    weight = torch.nn.Parameter(torch.zeros(24, 12))
    muon, torch_muon, summed_updates = (
        Muon({"w": weight}, torch.float32),
        torch.optim.Muon([weight], lr=2, weight_decay=0),
        0,
    )
    for weight.grad in torch.randn(4, 24, 12):
        summed_updates -= muon.compute_updates({"w": weight.grad})["w"]
        torch_muon.step()
    assert (summed_updates - weight).norm() < 0.03 * weight.norm()  # torch orthogonalises in bfloat16


def test_muon_excludes_frozen_normalisation_and_depthwise_weights():
    names = list_matrix_names(build_tiny_network("model.tune_autoencoder=false"))
    assert "predictor.decoder.0.conv_ffn.expand.weight" in names
    assert not [name for name in names if any(word in name for word in ("autoencoder", "depthwise", "norm"))]


@pytest.mark.parametrize("name", load_experiments())
def test_paper_recipes_use_adamw_unless_the_method_is_fast(name):
    for overrides, optimiser in ([], "adamw"), (["train.method=fast"], "muon"):
        assert {stage.optimiser for stage in load_recipe(name, overrides).train.stages.values()} == {optimiser}
