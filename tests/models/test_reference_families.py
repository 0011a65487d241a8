"""SimVP and ConvLSTM: their sizes, and the requests that they serve."""

import numpy as np
import pytest
import torch
from framecast.core.errors import UserError
from framecast.models import load
from framecast.models.families import build_network
from framecast.models.spec import ClipSpec
from framecast.pipeline.recipes.recipe import load_recipe
from helpers import build_perturbed_network, generate_pan, read_images, run_predict, save_images, save_model

TINY = {
    "simvp": ("mmnist-simvp", "model={width: 2, translator_width: 4, translator_depth: 2}"),
    "inception": ("mmnist-simvp", "model={translator: inception, width: 8, translator_width: 16, translator_depth: 3}"),
    "convlstm": ("mmnist-convlstm", "model.widths=[4,4]"),
}
FRAMES = generate_pan(12, 32, 32, 1)


@pytest.fixture(params=TINY)
def directory(request, tmp_path):
    return save_model(build_perturbed_network(*TINY[request.param]), tmp_path / "model")


@pytest.mark.parametrize(
    ("recipe", "overrides", "expected_count"),  # counted on OpenSTL's classes, without the layers that they never call
    [
        ("mmnist-simvp", [], 46_769_665),
        ("mmnist-simvp", ["model.translator=inception"], 57_946_113),
        ("kth-simvp", [], 15_632_961),
        ("mmnist-convlstm", [], 11_675_648),
        ("kth-convlstm", [], 11_520_512),
    ],
)
def test_the_parameter_counts_are_openstls(recipe, overrides, expected_count):
    recipe = load_recipe(recipe, overrides)
    with torch.device("meta"):
        network = build_network(recipe.model, ClipSpec(recipe.data.frame, 20, 10))
    assert sum(parameter.numel() for parameter in network.parameters()) == expected_count


def test_a_frame_depends_only_on_the_last_context_frames(directory):
    model = load(directory)
    frames = model.predict(FRAMES, range(12), range(12, 37))[0]
    assert np.allclose(model.predict(FRAMES[2:], range(10), [34, 13])[0], frames[[24, 3]], atol=1e-6)
    assert not np.allclose(model.predict(FRAMES[:10], range(10), [13])[0], frames[3], atol=1e-6)


def test_the_command_continues_a_video(directory, tmp_path):
    frames = read_images(run_predict(directory, save_images(tmp_path / "in", FRAMES), tmp_path / "out", future=3))
    assert np.array_equal(frames[12:], np.rint(255 * load(directory).predict(FRAMES, range(12), [12, 13, 14])[0]))


@pytest.mark.parametrize(
    ("times", "target_times", "message"),
    [(range(10), [4.5], "only predicts the future"), (range(9), [9], "got 9 frames"), (range(10), [9.5], "whole")],
)
def test_an_unsupported_request_is_rejected(directory, times, target_times, message):
    with pytest.raises(UserError, match=message):
        load(directory).predict(FRAMES[: len(times)], times, target_times)


@pytest.mark.parametrize(
    ("override", "message"),
    [("train.masks=predict-5-5", "predict-10-10"), ("train.stages.deterministic.targets=3", "every target")],
)
def test_an_unsupported_mask_is_rejected(override, message):
    with pytest.raises(UserError, match=message):
        load_recipe("mmnist-convlstm", [override])
