"""The trial steps that check `--time` do not affect training."""

import pytest
from trainers import assert_same_state, build_trainer

from triplegan.recipes.automatic import METHODS
from triplegan.training.budget import Budget
from triplegan.training.time_estimates import check_time_budget


@pytest.mark.parametrize("method", METHODS)
def test_check_time_budget_restores_the_initial_state(method):
    trainer, reference = build_trainer(method), build_trainer(method)
    check_time_budget(Budget(seconds=3600, steps=None), trainer)
    assert_same_state(trainer, reference)
    for progress in (0.0, 0.95):  # state that `state_dict` omits would change these steps
        trainer.step(progress)
        reference.step(progress)
    assert_same_state(trainer, reference)
