"""SDVI's network, loss and supported requests."""

import dataclasses

import numpy as np
import pytest
import torch
from framecast.core.clips import Clips
from framecast.core.errors import UserError
from framecast.evaluate.settings import EvaluateSettings
from framecast.evaluate.tasks import parse_task
from framecast.models import load
from framecast.models.model import Model
from framecast.models.network import Batch
from framecast.models.sdvi.network import compute_movement_mask
from framecast.models.sdvi.settings import SdviSettings
from framecast.pipeline.recipes.recipe import load_recipe
from framecast.predict.video import predict_video
from helpers import (
    build_perturbed_network,
    generate_pan,
    read_images,
    run_evaluation,
    save_images,
    save_model,
    write_segments,
)
from hypothesis import given
from hypothesis import strategies as st

FRAMES, SPARSE, GAP = generate_pan(41, 32, 32, 1), [0, 8, 16, 24], [*range(9, 16)]
ADJACENT = ["model.references=adjacent", "train.masks=interpolate-2-7-2"]


def build_sdvi(*overrides):
    return build_perturbed_network("demo-sdvi", "model.own_frames=0", *overrides)


def build_batch(frames=FRAMES):
    frames, times = torch.from_numpy(np.stack([frames, frames[:, ::-1]])) / 255, torch.arange(25.0).expand(2, -1)
    return Batch(frames[:, SPARSE], times[:, SPARSE], frames[:, GAP], times[:, GAP], torch.tensor([3, 7]))


def predict_from_video(network, frames, directory, **request_options):
    video = frames if not isinstance(frames, np.ndarray) else save_images(directory / "in", frames)
    model = save_model(network, directory / "model")
    predict_video(video, directory / "out", model=model, temperature=0, precision="float32", **request_options)
    return read_images(directory / "out")


def predict_in_memory(network, indices, targets):
    return np.rint(255 * Model(network, "cpu").predict(FRAMES[indices], indices, targets, temperature=0)[0])


@torch.no_grad()
def test_the_step_on_the_reference_vector_is_rolled_back():
    inference, (previous, reference) = (
        build_sdvi().inference,
        torch.randn(2, 1, 7, 4, 4, build_sdvi().settings.feature_width),
    )
    other = reference.clone()
    other[:, 2] += 1
    (prior, state), (changed, other_state) = inference(previous, reference), inference(previous, other)
    assert [not torch.equal(prior.mean[:, t], changed.mean[:, t]) for t in range(7)] == [t == 2 for t in range(7)]
    torch.testing.assert_close(state, other_state, atol=0, rtol=0)
    previous[:, 2] += 1  # in contrast, a frame does update the state
    assert not torch.equal(inference(previous, reference)[0].mean[:, 3], prior.mean[:, 3])


def test_the_inference_branch_sends_no_gradient_to_the_dynamics_weights():
    def list_parts_with_gradients(term):
        network = build_sdvi().train()
        network(build_batch())[term].backward()
        return {name.split(".")[0] for name, value in network.named_parameters() if value.grad is not None}

    assert list_parts_with_gradients("inference") == {"encoder", "reference", "inference", "decoder"}
    assert list_parts_with_gradients("posterior") == {"encoder", "posterior", "dynamics", "decoder"}


@pytest.mark.parametrize("spatial", [True, False])
def test_one_noise_vector_is_shared_by_all_positions(spatial):
    network, priors, latents = build_sdvi(f"model.spatial_sampling={spatial}"), [], []
    network.inference.register_forward_hook(lambda _, __, output: priors.append(output[0]))
    network.dynamics.register_forward_pre_hook(lambda _, inputs: latents.append(inputs[1]))
    Model(network, "cpu").predict(FRAMES[SPARSE], SPARSE, GAP)
    noise = torch.cat([(z - p.mean) / (p.log_variance / 2).exp() for p, z in zip(priors, latents, strict=True)], 1)
    assert torch.allclose(noise, noise[:, :, :1, :1], atol=1e-4) and noise.std(1).min() > 0.1 < noise.std(-1).min()
    assert (priors[0].mean != priors[0].mean[:, :, :1, :1]).any() == spatial


def test_movement_mask_weights_static_moving_and_isolated_pixels():
    frames = torch.zeros(1, 2, 6, 6, 3)
    frames[0, 1, 0, 0, 1] = 0.5  # isolated
    frames[0, 1, [3, 4], [3, 4]] = -0.11  # neighbours
    frames[0, 1, 0, 4:] = 0.09  # below the threshold
    expected = torch.ones(6, 6)
    expected[0, 0], expected[3, 3], expected[4, 4] = 0, 5, 5
    assert torch.equal(compute_movement_mask(frames, 5).squeeze(), expected)


def test_movement_weight_increases_the_loss():
    unweighted, weighted = (
        build_sdvi(*options)(build_batch())["posterior"] for options in ([], ["model.movement_weight=5"])
    )
    assert weighted > unweighted


def test_beta_follows_its_schedule():
    fractions = [0, 0.2, 0.5, 0.8, 1]
    assert [SdviSettings().compute_beta(fraction) for fraction in fractions] == pytest.approx([1, 1, 0.7, 0.4, 0.4])


@torch.no_grad()
def test_loss_matches_equation_1():
    network = build_sdvi("model={first_beta: 1, last_beta: 0.4, kl_weight: 0.002, reverse_kl_weight: 0.001}")
    network.progress = 0.5
    loss, posterior_error, inference_error, kl, reverse_kl = network(build_batch()).values()
    assert posterior_error != inference_error and kl != reverse_kl
    assert loss.item() == pytest.approx(
        (0.7 * posterior_error + 0.3 * inference_error + 0.002 * kl + 0.001 * reverse_kl).item()
    )


def test_free_running_keeps_all_gradients_and_the_batch_norm_statistics():
    results = []
    for fraction in (0, 1):
        network = build_sdvi(f"model.own_frames={fraction}").train()
        network.progress = 1
        with torch.autocast("cpu", torch.bfloat16):
            loss = network(build_batch())["loss"]
        loss.backward()
        assert all(value.grad is not None for value in network.parameters())
        results.append((loss.item(), network.encoder.state_dict()))
    assert results[0][0] != results[1][0]
    torch.testing.assert_close(results[0][1], results[1][1], atol=0, rtol=0)


def test_frames_of_the_gap_do_not_leak_into_the_prediction(tmp_path):
    network, corrupted = build_sdvi(), FRAMES.copy()
    corrupted[GAP] = 255
    filled = predict_from_video(network, corrupted, tmp_path / "corrupted", fill="9-15")
    assert np.array_equal(filled, predict_from_video(network, FRAMES, tmp_path / "clean", fill="9-15"))
    assert np.array_equal(filled[GAP], predict_in_memory(network, SPARSE, GAP))

    def compute_scores(frames, name):
        clips = Clips(write_segments(tmp_path / name, [frames[:25]]), "test")
        settings = EvaluateSettings(tasks=["sparse-7"], samples=2, metrics=["psnr", "lms"])
        return run_evaluation(tmp_path / "clean/model", clips, settings).results["tasks"]["sparse-7"]["model"]

    clean, other = compute_scores(FRAMES, "a"), compute_scores(corrupted, "b")
    assert clean["diversity"] == other["diversity"] and clean["diversity"]["mean"] > 0
    assert clean["psnr"] != other["psnr"] and clean["lms"]["mean"] > 0


def test_the_frame_rate_rises_eightfold_over_a_sliding_window(tmp_path):
    network = build_sdvi()
    out = predict_from_video(network, FRAMES[::8], tmp_path, rate=8, cuts=False)
    assert len(out) == 48 and np.array_equal(out[::8], FRAMES[::8])
    for start in range(0, 40, 8):  # at the video's ends, the nearest frame replaces a missing reference
        indices = [index for index in range(start - 8, start + 24, 8) if 0 <= index <= 40]
        assert (
            np.abs(out[start + 1 : start + 8] - predict_in_memory(network, indices, range(start + 1, start + 8))).max()
            <= 1
        )
    assert np.abs(out[GAP] - predict_in_memory(network, [8, 16], GAP)).max() > 1


@pytest.mark.parametrize(
    ("options", "references"),
    [
        (["model.extension=0"], [16, 24]),
        (["model.extension=2", "train.masks=sparse-7-2", "train.clip_length=41"], [0, 8, 16, 24, 32, 40]),
        (ADJACENT, [15, 16, 24, 25]),
    ],
)
def test_prediction_reads_only_the_reference_frames(options, references, tmp_path):
    network = build_sdvi(*options)
    assert np.array_equal(
        predict_from_video(network, FRAMES, tmp_path, fill="17-23")[17:24],
        predict_in_memory(network, references, range(17, 24)),
    )
    assert np.array_equal(
        predict_in_memory(network, references, [19]), predict_in_memory(network, references, range(17, 24))[2:3]
    )


@pytest.mark.parametrize(
    ("options", "request_options", "message"),
    [
        ([], {"future": 3}, "cannot predict the future"),
        ([], {"past": 3, "anyway": True}, "cannot predict the past"),
        ([], {"fill": "9-15,20-22"}, "gaps of 7 evenly spaced frames.*asked for 3"),
        ([], {"fill": "9-23"}, "asked for 15"),
        ([], {"rate": 2}, "multiplies the frame rate by 8"),
        (ADJACENT, {"rate": 8}, "gaps of 7 evenly spaced frames. It"),
    ],
)
def test_unsupported_request_names_a_family_that_supports_it(options, request_options, message, tmp_path):
    with pytest.raises(UserError, match=f"{message}.* npvp or warp can"):
        predict_from_video(build_sdvi(*options), FRAMES, tmp_path, **request_options)
    assert not (tmp_path / "out").exists()


def test_python_evaluation_and_recipes_reject_unsupported_requests(tmp_path):
    model, clips = save_model(build_sdvi(), tmp_path / "model"), Clips(write_segments(tmp_path / "s", [FRAMES]), "test")
    for call in (
        lambda: load(model).predict(FRAMES[:2], [0, 8], [3.5]),
        lambda: load(model).predict(FRAMES[:2], [0, 8], np.arange(7) + 0.1),
        lambda: load(model).predict(FRAMES[:2], [0, 8], np.arange(7) + 0.9),
        lambda: run_evaluation(model, clips, EvaluateSettings(tasks=["sparse-3"])),
        lambda: load_recipe("demo-sdvi", ["evaluate.tasks=predict-5-5"]),
    ):
        with pytest.raises(UserError, match="npvp or warp can"):
            call()


def test_unsupported_training_mask_is_rejected_with_an_example():
    for override in ("train.masks=random-2-5", "train.masks=interpolate-2-7-2", "train.stages.stochastic.targets=3"):
        with pytest.raises(UserError, match="Use sparse-7,"):
            load_recipe("demo-sdvi", [override])


@given(st.integers(1, 12), st.integers(1, 3), st.floats(0.01, 100))
def test_sparse_task_is_one_window_in_any_unit_of_time(gap, extension, unit):
    settings = dataclasses.replace(SdviSettings(), gap=gap, extension=extension)
    integer_times = parse_task(f"sparse-{gap}-{extension}").list_times()
    settings.check_mask(*integer_times)
    times = tuple([time * unit for time in part] for part in integer_times)
    assert [segment.windows for segment in settings.plan(*times, None)] == [[times]]


def test_best_of_trains_on_the_noise_with_the_lowest_error():
    network, draws, latents = build_sdvi("model={best_of: 3, own_frames: 1}"), [], []
    network.progress, generate_gap = 1, network.generate_gap

    def record_generation(conditioning, noise):
        output = generate_gap(conditioning, noise)
        draws.extend([noise.unflatten(0, (2, 3)), output[0].unflatten(0, (2, 3))])
        return output

    network.generate_gap = record_generation
    network.inference.register_forward_hook(lambda _, __, output: latents.append(output[0]))
    network.dynamics.register_forward_pre_hook(lambda _, inputs: latents.append(inputs[1]))
    clips = build_batch()._replace(seeds_B=torch.tensor([20, 30]))
    network(clips)["inference"].backward()
    (noises, samples), (prior, _, latent) = draws, latents[-3:]
    best = (samples - (2 * clips.target_BTHWC[:, None] - 1)).square().mean((3, 4, 5)).sqrt().mean(2).argmin(1)
    assert best.any() and torch.allclose(latent, prior.draw(noises[[0, 1], best]))
    assert all(value.grad.any() for value in network.dynamics.parameters())


def test_best_of_requires_own_frames():
    with pytest.raises(UserError, match=r"model\.best_of=3 requires model\.own_frames > 0, got 0"):
        build_sdvi("model.best_of=3")
