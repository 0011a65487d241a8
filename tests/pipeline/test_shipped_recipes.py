"""Every shipped recipe trains for one step of each stage in the real loop, at reduced width."""

import pytest
import torch
from framecast.core.events import Metrics
from framecast.core.storage import resolve_location
from framecast.evaluate.tasks import parse_task
from framecast.models import load
from framecast.pipeline.recipes.files import SHIPPED
from framecast.pipeline.recipes.recipe import load_recipe
from framecast.train.job import Job
from framecast.train.loop import train
from helpers import generate_pan, write_segments

REDUCED_WIDTHS = {
    "npvp": {"base_width": 1, "attention_units": False, "heads": 2, "mlp_width": 8, "event_width": 8}
    | {"encoder_blocks": 1, "decoder_blocks": 1},
    "sdvi": {"widths": [2, 2, 2, 2], "feature_width": 4, "latent_width": 2},
    "warp": {"width": 2, "matcher_width": 8, "sampler_width": 16},
    "simvp": {"width": 2, "translator_width": 4, "translator_depth": 2},
    "convlstm": {"widths": [2]},
    "sprites": {"prior_width": 8},
}


def load_reduced_recipe(name):
    full_recipe = load_recipe(name)
    widths = dict(REDUCED_WIDTHS[full_recipe.model.family])
    if full_recipe.model.family == "warp":
        widths["refiner_widths"] = [8] * len(full_recipe.model.refiner_levels)
    overrides = [f"model.{key}={value}" for key, value in widths.items()]
    overrides += [f"train.stages.{stage}={{steps: 1, batch_size: 1}}" for stage in full_recipe.train.active_stages]
    overrides += ["train.validation_clips=1", "evaluate.samples=1", f"evaluate.tasks={full_recipe.evaluate.tasks[0]}"]
    return load_recipe(name, [*overrides, "train.start_from=null"])  # the stored weights have the full width


@pytest.mark.parametrize(
    ("name", "family"), [("kth-warp", "warp"), ("kth-npvp-small", "npvp"), ("kth-sdvi-small", "sdvi")]
)
def test_a_kth_model_recipe_is_shipped_and_resolves_at_reduced_width(name, family):
    assert name in SHIPPED
    assert load_reduced_recipe(name).model.family == family


@pytest.mark.slow
@pytest.mark.usefixtures("process_group")
@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_recipe_trains_every_stage(name, tmp_path):
    full_recipe, directory = load_recipe(name), resolve_location(str(tmp_path))
    recipe, events = load_reduced_recipe(name), []
    shards = write_segments(tmp_path / "shards", [generate_pan(40, *recipe.data.frame or (48, 64, 3))])
    job = Job(0, recipe.model, recipe.train, recipe.evaluate, shards, directory / "checkpoints", directory / "model")
    train(job, torch.device("cpu"), events.append)
    losses = {
        event.stage: event.values["train/loss"]
        for event in events
        if isinstance(event, Metrics) and "train/loss" in event.values
    }
    assert list(losses) == list(full_recipe.train.active_stages) and all(losses.values())
    clip = load(directory / "model").clip
    assert not any(
        clip.describe_unsupported_tasks(parse_task(task).supported_tasks) for task in full_recipe.evaluate.tasks
    )
