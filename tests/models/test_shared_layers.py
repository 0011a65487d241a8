"""The layers that several families share."""

import pytest
import torch
from framecast.models.dropout import Dropout
from framecast.models.layers import Gaussian


def test_dropout_has_a_uniform_rate_and_preserves_the_mean():
    torch.manual_seed(0)
    dropped = Dropout(0.1)(torch.ones(100_001, 4))
    assert (dropped == 0).float().mean(0).tolist() == pytest.approx([0.1] * 4, abs=0.005)
    assert dropped.mean() == pytest.approx(1, abs=0.005) and Dropout(0.1).eval()(torch.ones(99)).all()


def test_kl_divergence_matches_torch_distributions():
    posterior, prior = (Gaussian(*torch.randn(2, 3, 1, 2, 2, 4)) for _ in range(2))
    normals = (torch.distributions.Normal(item.mean, (item.log_variance / 2).exp()) for item in (posterior, prior))
    assert torch.allclose(posterior.compute_kl_divergence(prior), torch.distributions.kl_divergence(*normals).sum() / 3)
