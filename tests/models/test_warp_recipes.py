"""warp's recipe keys, including those of earlier formats."""

import pytest
from framecast.core.errors import UserError
from framecast.models.warp.settings import WarpSettings
from framecast.pipeline.recipes.recipe import load_recipe


def test_changing_the_family_resets_the_model_section_and_the_stages():
    stages = "train.stages={deterministic: {steps: 1}, stochastic: {steps: 0}}"
    assert load_recipe("demo", ["model.family=warp", stages]).model == WarpSettings()
    assert load_recipe("demo", ["model.family=npvp"]) == load_recipe("demo")


def test_renamed_key_overrides_its_new_spelling():
    actual = load_recipe("my-fields", ["model={sketcher_depth: 4, sketcher_width: 64, samples_by: crps}"])
    assert actual == load_recipe("my-fields", ["model={sampler_depth: 4, sampler_width: 64}"])


def test_new_key_overrides_its_old_spelling(tmp_path):
    (tmp_path / "old.yaml").write_text("extends: my-fields\nmodel: {sketcher_depth: 4}")
    assert load_recipe(str(tmp_path / "old.yaml"), ["model.sampler_depth=6"]).model.sampler_depth == 6


def test_old_part_names_select_the_renamed_modules():
    recipe = load_recipe("my-videos", ["train.start_parts=encoder,matcher,timing"])
    assert recipe.train.start_parts == ["encoder", "flow_estimator", "time_embedding"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.layers=2", "model.layers must be 0, got 2.*digits-sprites"),
        ("model.samples_by=denoising", "was removed.*model.best_of=8"),
        ("model={sketcher_depth: 1, sampler_depth: 2}", "is now model.sampler_depth"),
        ("model.family=warp1", "warp1 can no longer be trained"),
        ("model.variety=0.3", "warp1 can no longer be trained"),
        ("model.family=warp-legacy", "warp-legacy can no longer be trained"),
        ("model.refiner_widths=[8, 8, 2000]", "model.refiner_widths must be <= 1024, got 2000"),
        ("model.refiner_levels=[2, 0, 1]", r"must descend.*got \[2, 0, 1\]"),
        ("model.pairs=2", "model.pairs must be 1 or 3, got 2"),
    ],
)
def test_invalid_setting_is_rejected_with_its_key(override, message):
    with pytest.raises(UserError, match=message):
        load_recipe("my-fields", [override])
