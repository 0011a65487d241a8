"""Invalid settings raise a UserError that names their key."""

import pytest
from framecast.core.errors import UserError
from framecast.core.settings import flatten_dict
from framecast.pipeline.recipes.recipe import load_recipe
from hypothesis import given, settings
from hypothesis import strategies as st

KEYS = sorted(flatten_dict(load_recipe("smoke").to_dict()))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trian.workers=2", "Unknown key trian. Did you mean train"),
        ("model.head=2", "Unknown key model.head. Did you mean heads"),
        ("train.stages.stochastic.step=2", "Unknown key train.stages.stochastic.step. Did you mean steps"),
        ("train.stages.stocastic.steps=2", "Did you mean stochastic"),
        ("data.size=40", "data.size is 40x40.*multiple of 16"),
        ("data.size=99999", "data.size cannot be"),
        ("data.size=4096", "raise model.halvings"),
        ("model.base_width=10000", "feature width"),
        ("model.heads=5", "model.heads"),
        ("model.dropout=nan", "model.dropout"),
        ("model.mean=[0.5]", "cannot reach both black and white"),
        ("train.workers=3", "multiple of train.workers"),
        ("train.workers=0", "train.workers cannot be"),
        ("train.masks=predict-10-10", "train.clip_length is 10"),
        ("train.stages.autoencoder.steps=0", "cannot be 0"),
        ("evaluate.tasks=predict-5", "no task predict-5"),
        ("train.stages.stochastic={schedule: constant, final_learning_rate: 0.1}", "final_learning_rate would change"),
        ("data={source: kth, seed: 1}", "data.seed would change nothing"),
        ("data={source: cityscapes, seed: 1}", "data.seed would change nothing"),
        ("workers", "key=value"),
        pytest.param("a." * 2000 + "a=1", "nested over 20 deep", id="deep"),
    ],
)
def test_an_invalid_setting_raises_a_specific_error(override, message):
    with pytest.raises(UserError, match=message):
        load_recipe("smoke", [override])


@settings(max_examples=200)
@given(
    st.sampled_from([*KEYS, "data", "model", "train", "train.stages", "evaluate"]),
    st.text(max_size=8)
    | st.sampled_from(["0", "-1", "1e9", "1" + "0" * 30, "null", "[]", "{}", "[0]", "{a: b}", "inf"]),
)
def test_any_override_resolves_or_raises_a_user_error(key, value):
    try:
        assert load_recipe("smoke", [f"{key}={value}"]).to_yaml()
    except UserError as error:
        assert key.split(".")[0] in str(error)
