"""Reading, merging and writing recipe files."""

import pytest
from framecast.core.errors import UserError
from framecast.pipeline.recipes.files import SHIPPED
from framecast.pipeline.recipes.recipe import load_recipe


@pytest.mark.parametrize("name", SHIPPED)
def test_a_recipe_round_trips_through_yaml(name, tmp_path):
    (tmp_path / "copy.yaml").write_text(load_recipe(name).to_yaml())
    assert load_recipe(str(tmp_path / "copy.yaml")) == load_recipe(name)


def test_precedence_is_overrides_then_recipe_then_base_recipe(tmp_path):
    (tmp_path / "base.yaml").write_text("extends: smoke\nseed: 010\nmodel: {kl_weight: 1e-4, heads: 4}\ntrain:\n")
    (tmp_path / "child.yaml").write_text("extends: base.yaml\nmodel:\n  heads: 8\ndata:\n  input: 2011_09_26\n")
    recipe = load_recipe(str(tmp_path / "child.yaml"), ["model.heads=1", "evaluate.tasks=[rewind-2-2, halves-3]"])
    assert (recipe.seed, recipe.model.kl_weight, recipe.model.heads, recipe.model.window) == (10, 1e-4, 1, 2)
    assert (recipe.data.input, recipe.evaluate.tasks) == ("2011_09_26", ["rewind-2-2", "halves-3"])


def test_an_alias_shares_settings(tmp_path):
    stages = "{deterministic: &both {steps: 3}, stochastic: {<<: *both, batch_size: 2}}"
    (tmp_path / "r.yaml").write_text(f"extends: smoke\ntrain: {{stages: {stages}}}")
    assert load_recipe(str(tmp_path / "r.yaml")).train.steps == {"autoencoder": 8, "deterministic": 3, "stochastic": 3}


def test_changing_the_source_resets_the_data_section():
    data = load_recipe("demo", ["data.input=kth", "data.source=kth"]).data
    assert (data.source, data.input, data.size) == ("kth", "kth", "64x64")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_windows_encodings_and_line_endings_are_read(tmp_path, encoding):
    (tmp_path / "r.yaml").write_bytes("extends: smoke\r\ndata:\r\n  input: vidéos\r\n".encode(encoding))
    assert load_recipe(str(tmp_path / "r.yaml")).data.input == "vidéos"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends: smoke\nseed: 1\nseed: 2", "line 3: seed is set twice"),
        ("extends: r.yaml", "extends itself"),
        ("extends: smok", "Did you mean smoke"),
        ("extends: smoke\nmodel:\n\theads: 2", "line 3"),
        ("- a list", "key: value"),
        ("model: &a {heads: *a}", "r.yaml, line 1: it refers to itself"),
        ("model: &a {<<: *a}", "r.yaml, line 1: it refers to itself"),
        pytest.param("seed: " + "[" * 600, "r.yaml: .*nested over 20 deep", id="deep"),
        pytest.param(
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)),
            "r.yaml: with aliases expanded, it exceeds",
            id="aliases",
        ),
        ("evaluate: {tasks: [predict-1-1]}", "train.stages.autoencoder.steps is missing"),
    ],
)
def test_an_invalid_file_raises_a_specific_error(tmp_path, text, message):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_recipe(str(tmp_path / "r.yaml"))
