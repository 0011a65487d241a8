"""The learning rate schedules."""

import pytest
import torch
from framecast.train.settings import StageSettings


def test_the_learning_rate_warms_up_decays_and_restarts():
    stage = StageSettings(
        steps=200, learning_rate=1, final_learning_rate=0, schedule="cosine", restart_every=100, warmup_steps=3
    )
    assert [stage.compute_learning_rate(step) for step in (0, 50, 99, 100)] == pytest.approx(
        [0.25, 0.5, 0, 1], abs=1e-3
    )
    stage = stage.model_copy(update={"schedule": "trapezoid", "restart_every": None})
    assert [stage.compute_learning_rate(step) for step in (0, 100, 150, 199)] == pytest.approx([0.25, 1, 0.5, 0.01])


@pytest.mark.parametrize("steps", [7, 100])
def test_the_one_cycle_schedule_is_torchs(steps):
    stage = StageSettings(steps=steps, learning_rate=1e-3, final_learning_rate=4e-9, schedule="onecycle")
    optimiser = torch.optim.Adam([torch.zeros(1, requires_grad=True)])
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-3, steps)
    for step in range(steps):
        assert stage.compute_learning_rate(step) == pytest.approx(scheduler.get_last_lr()[0])
        optimiser.step()
        scheduler.step()
