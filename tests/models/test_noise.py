"""Training noise as a function of each clip's seed."""

import torch
from framecast.models.noise import draw_normal, draw_uniform
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kstest


def compute_splitmix64(state):
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
    return state ^ state >> 31


@given(st.integers(0, 2**63 - 1))
def test_uniform_values_match_splitmix64_in_unsigned_arithmetic(seed):
    states = [(compute_splitmix64(seed) + counter * 0x9E3779B97F4A7C15) % 2**64 for counter in (1, 2, 3)]
    expected = [((compute_splitmix64(state) >> 41) + 0.5) / 2**23 for state in states]
    assert draw_uniform(torch.tensor([seed]), (3,))[0].tolist() == expected


def test_consecutive_seeds_give_uncorrelated_standard_normal_values():
    noise = draw_normal(torch.arange(8), (5000,))
    assert kstest(noise.flatten(), "norm").pvalue > 0.01
    assert (torch.corrcoef(noise) - torch.eye(8)).abs().max() < 0.05


def test_noise_does_not_depend_on_the_other_seeds_in_the_batch():
    assert torch.equal(draw_normal(torch.tensor([7, 3]), (2, 4))[1], draw_normal(torch.tensor([3]), (2, 4))[0])
