"""The family sprites: layer decomposition, the trajectory prior, and training."""

import numpy as np
import pytest
import torch
from framecast.core.errors import UserError
from framecast.evaluate.metrics import compute_psnr
from framecast.models import load
from framecast.models.model import Model
from framecast.models.network import Batch
from framecast.models.sprites.decomposition import decompose_frames
from framecast.models.sprites.trajectories import sample_training_transitions, sample_trajectories
from framecast.models.sprites.trajectory_prior import CauchyMixture, TrajectoryPrior
from framecast.pipeline.recipes.recipe import load_recipe
from framecast.train.loop import train
from helpers import build_perturbed_network, build_smoke_job, generate_noise, generate_pan, write_segments
from hypothesis import assume, given
from hypothesis import strategies as st

TINY_PRIOR = "model={prior_width: 32, prior_depth: 1}"


def render_shapes(positions_LT2, size=(40, 56)):
    """`[T,H,W,3]`: a ring and a cross, whose sum saturates where they overlap."""
    rows, columns = np.indices(size) + 0.5
    x, y = columns - positions_LT2[..., :1, None], rows - positions_LT2[..., 1:, None]
    ring = np.exp(-((np.hypot(x[0], y[0]) - 5) ** 2) / 3)
    cross = np.exp(-(x[1] ** 2) / 20 - y[1] ** 2 / 3) + np.exp(-(x[1] ** 2) / 3 - y[1] ** 2 / 20)
    return (ring[..., None] * [1, 0.8, 0.1] + cross[..., None] * [0.4, 0.2, 0.5]).clip(0, 1).astype(np.float32)


def decompose_clip(frames_THWC):
    return decompose_frames(torch.from_numpy(frames_THWC).movedim(-1, 1)[None].float(), 2)


def draw_positions(seed, frame_count=8):
    return np.random.default_rng(seed).uniform([18, 13], [38, 27], (2, frame_count, 2))


@pytest.mark.parametrize("seed", range(5))
def test_overlapping_sprites_are_recovered_with_subpixel_accuracy(seed):
    positions_LT2, other_positions_LT2 = draw_positions(seed), draw_positions(seed + 100)
    decomposition = decompose_clip(render_shapes(positions_LT2))
    actual_LT2 = decomposition.positions_BLT2[0].numpy()
    order = min([0, 1], [1, 0], key=lambda order: np.abs(actual_LT2 - positions_LT2[order]).max())
    assert decomposition.is_accurate_B.item() and np.abs(actual_LT2 - positions_LT2[order]).max() < 0.2
    rendered_TCHW = decomposition.render_frames(torch.tensor(other_positions_LT2[order]).float()[None])[0]
    assert (
        compute_psnr(
            rendered_TCHW.movedim(1, -1).clamp(0, 1), torch.from_numpy(render_shapes(other_positions_LT2))
        ).min()
        > 40
    )


@pytest.mark.parametrize("case", ["two frames", "texture", "third object"])
def test_decomposition_reports_when_it_is_not_accurate(case):
    frames = generate_pan(8, 40, 56, 3) / 255 if case == "texture" else render_shapes(draw_positions(0))
    for time, frame in enumerate(frames if case == "third object" else []):
        frame[1:5, 5 * time : 5 * time + 4] = 0.5
    assert not decompose_clip(frames[:2] if case == "two frames" else frames).is_accurate_B


def test_mixture_samples_follow_its_weights_and_exclude_rare_components():
    parameters = torch.tensor([[0.005, 0.7, 0.29, 0.005], [-20, -1, 3, 20], [0.03] * 4])
    weights, means, scales = parameters[:, None].expand(-1, 9000, -1)
    noise_N2 = torch.randn(9000, 2, generator=torch.Generator().manual_seed(0))
    values = CauchyMixture(weights.log(), means, scales).sample_values(noise_N2, 1)
    assert set(values.round().tolist()) == {-1, 3} and abs((values < 0).float().mean() - 0.7) < 0.03


class ConstantVelocityPrior:
    def sample_velocity(self, transition, *_):
        assert (transition.times_N5.diff() >= 0).all()
        return transition.positions_N52[:, 1:3].diff(dim=1)[:, 0] / transition.times_N5[:, 1:3].diff()


@given(st.lists(st.integers(-40, 4000), min_size=4, max_size=7, unique=True), st.integers(-4000, 8000))
def test_constant_velocity_gives_a_straight_trajectory_at_any_time(quarters, eighths):
    times, target_time = sorted(quarter / 4 for quarter in quarters), eighths / 8 + 1 / 16
    assume(not times[0] < target_time < times[1])  # the first gap has no earlier velocity
    positions_LT2 = torch.tensor(times, dtype=torch.float64)[None, :, None] * torch.tensor([0.5, -2])
    actual = sample_trajectories(ConstantVelocityPrior(), positions_LT2, times, [target_time], (8, 8), [0], 1)
    assert np.allclose(actual.flatten(), [target_time / 2, -2 * target_time])


@torch.no_grad()
def sample_from_uniform_prior(target_times, seeds, temperature=1):
    prior, positions_LT2 = TrajectoryPrior(16, 1), torch.tensor(draw_positions(0, 4)).float()
    for head in prior.heads:
        head.bias.zero_()
    return sample_trajectories(prior, positions_LT2, [0, 1, 6, 7], target_times, (40, 56), seeds, temperature)


@pytest.mark.parametrize("target_times", [[-3, -2.5, -1], [2, 3.5, 5], [8, 9.25, 12]])
def test_trajectory_depends_on_its_seed_and_not_on_other_targets(target_times):
    together = sample_from_uniform_prior(target_times, [1, 2])
    assert torch.allclose(sample_from_uniform_prior(target_times[1:2], [2]), together[1:, :, 1:2])
    assert not torch.allclose(*together, atol=0.1)


def test_temperature_zero_ignores_the_seed():
    assert torch.equal(*sample_from_uniform_prior([8, 12], [1, 2], temperature=0))


@given(st.integers(2, 12), st.integers(0, 99))
def test_training_transition_never_contains_its_label(frame_count, seed):
    times_1T = torch.arange(frame_count)[None] * 2.0
    positions_1LT2 = times_1T[:, None, :, None].expand(1, 2, -1, 2) ** 2
    transition, velocity_N2 = sample_training_transitions(positions_1LT2, times_1T, torch.tensor([seed]))
    label_time_N1 = transition.times_N5[:, 2:3] + transition.duration_N1
    assert (transition.times_N5.diff() >= 0).all() and (transition.times_N5 != label_time_N1).all()
    label_N2 = transition.positions_N52[:, 2] + velocity_N2 * transition.duration_N1
    assert torch.equal(label_N2, label_time_N1.expand(-1, 2) ** 2)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("frame_count", [1, 2, 6])
def test_prediction_is_finite_for_noise_and_for_black_frames(frame_count, precision):
    model = Model(build_perturbed_network("digits-sprites", TINY_PRIOR), "cpu", precision)
    black = np.zeros((frame_count, 32, 32, 1), np.uint8)
    black[0, 0, 0] = 1  # exactly constant frames are copied without the network
    for frames in generate_noise(frame_count, 32, 32, 1), black:
        predicted = model.predict(frames, range(frame_count), [-2, 0.3, 17.5], samples=2)
        assert predicted.shape == (2, 3, 32, 32, 1) and np.isfinite(predicted).all()


def test_loss_does_not_depend_on_how_clips_are_divided_among_workers():
    frames_BTHWC = torch.from_numpy(
        np.stack([render_shapes(draw_positions(0)), generate_noise(8, 40, 56, 3) / np.float32(255)])
    )
    network, times_BT = (
        build_perturbed_network("digits-sprites", TINY_PRIOR, channels=3),
        torch.arange(8.0).expand(2, -1),
    )
    parts = [x[:, index] for index in ([0, 1, 6, 7], [2, 3, 4, 5]) for x in (frames_BTHWC, times_BT)]
    batch = Batch(*parts, torch.arange(2))
    whole, first, second = (network(batch.map_tensors(lambda x, clips=clips: x[clips])) for clips in ([0, 1], [0], [1]))
    assert [terms["decomposed_fraction"] for terms in (whole, first, second)] == [0.5, 1, 0]
    assert torch.isclose(whole["loss"], (first["loss"] + second["loss"]) / 2, atol=1e-4)


def test_large_frames_are_rejected():
    with pytest.raises(UserError, match="at most 65536 pixels"):
        load_recipe("my-videos-npvp", ["model.family=sprites", "data.size=512x512"])


@pytest.mark.slow
@pytest.mark.usefixtures("process_group")
def test_prior_learns_that_each_sprite_turns_in_one_of_two_directions(tmp_path):
    def render_clip(directions):
        times = np.arange(6)[:, None]
        turn_LT2 = np.reshape(directions, (2, 1, 1)) * np.maximum(times - 3, 0) * [0, 1.7]
        linear_LT2 = np.array([[[10, 16]], [[38, 16]]]) + times * np.array([[[1.3, 0]], [[-0.9, 0]]])
        return render_shapes(linear_LT2 + turn_LT2, (32, 48))

    clips = np.stack([render_clip([first, second]) for first in (-1, 1) for second in (-1, 1)])
    shards = write_segments(tmp_path / "shards", list(np.rint(255 * clips).astype(np.uint8)))
    overrides = [TINY_PRIOR, "train={masks: predict-4-2, clip_length: 6, flips: none, validation_clips: 1}"]
    overrides += ["train.stages.stochastic={steps: 100, batch_size: 4, warmup_steps: 5, learning_rate: 4e-2}"]
    overrides += ["evaluate={tasks: predict-4-2, samples: 2}"]
    train(job := build_smoke_job(shards, tmp_path, *overrides, recipe="digits-sprites"), torch.device("cpu"), len)
    samples_S1HWC = load(job.model_directory).predict(clips[0, :4], range(4), [5], samples=40)
    psnr_SB = -10 * np.log10(np.square(samples_S1HWC - clips[:, 5]).mean((2, 3, 4)))
    assert (psnr_SB.max(0) > 35).all() and np.median(psnr_SB.max(1)) > 35
