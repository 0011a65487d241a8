"""Each experiment in `papers.yaml` has a shipped recipe."""

import pytest
from framecast.pipeline.recipes.papers import load_experiments
from framecast.pipeline.recipes.recipe import load_recipe
from helpers import ROOT


@pytest.mark.parametrize("name", load_experiments())
def test_each_experiment_has_a_documented_recipe_that_measures_its_scores(name):
    recipe = load_recipe(name)
    assert recipe.paper == name and f"`{name}`" in (ROOT / "docs/papers.md").read_text()
    for task, scores in load_experiments()[name].get("scores", {}).items():
        assert task in recipe.evaluate.tasks and set(scores) <= set(recipe.evaluate.metrics)
