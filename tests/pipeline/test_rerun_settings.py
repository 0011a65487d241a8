"""Which settings may change when a run resumes."""

import pytest
from framecast.core.errors import UserError
from framecast.pipeline.recipes.recipe import load_recipe
from framecast.pipeline.rerun import check_rerun
from framecast.train.checkpoints import Checkpoint


@pytest.mark.parametrize(
    ("override", "has_results", "is_allowed"),
    [
        ("train.workers=2", True, True),
        ("train.zero_stage=2", True, True),
        ("train.stages.deterministic.steps=99", True, True),
        ("train.stages.stochastic.learning_rate=1", False, True),
        ("evaluate.samples=9", False, True),
        ("evaluate.samples=9", True, False),
        ("train.stages.deterministic.steps=6", False, False),
        ("train.stages.deterministic.learning_rate=1", False, False),
        ("train.stages.autoencoder.steps=99", False, False),
        ("model.heads=1", False, False),
        ("seed=1", False, False),
    ],
)
def test_a_rerun_rejects_only_changes_that_invalidate_stored_state(override, has_results, is_allowed):
    arguments = load_recipe("smoke"), load_recipe("smoke", [override]), Checkpoint(None, "deterministic", 4, "")
    if is_allowed:
        check_rerun(*arguments, has_results, "run")
    else:
        with pytest.raises(UserError, match=f"{override.split('=')[0]}: was"):
            check_rerun(*arguments, has_results, "run")
