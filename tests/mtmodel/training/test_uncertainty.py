"""`balancing: uncertainty` learns its weights at the default rates."""

import math

import pytest
import torch

from mtmodel.config.identity import revisions_of
from mtmodel.config.settings import TrialSettings
from mtmodel.optim.optimizers import make_optimizer, set_rate, step_if_finite
from mtmodel.optim.schedules import SCHEDULES, rate_factor
from mtmodel.training.rates import rate_multiples

DEFAULTS = {"balancing": "uncertainty", "lr": TrialSettings().lr}


def weights_of(balancer):
    return [math.exp(-each.item()) for each in balancer.parameters()]


def weights_after(lab, steps, losses, settings=()):
    """With the trial's own optimizer, rates and schedule, and losses that stay as they are."""
    training = lab.training(DEFAULTS | dict(settings))
    objective, config = training.objective, training.config
    (phase,), balancer = config.phases, objective.balancer
    multiples = rate_multiples(objective, phase)
    own = {each: multiples[name] for name, each in balancer.named_parameters("balancer")}
    optimizer = make_optimizer(config.optimizer, [own], config.weight_decay, config.variants)
    for step in range(steps):
        balancer(dict(zip(config.tasks, torch.tensor(losses), strict=True))).backward()
        factor = rate_factor(SCHEDULES[phase.schedule], phase.warmup, step, steps)
        set_rate(optimizer, phase.lr * factor)
        norm = torch.nn.utils.get_total_norm([each.grad for each in own])
        step_if_finite(optimizer, norm, config.clip)
        optimizer.zero_grad()
    return weights_of(balancer)


@pytest.mark.parametrize(
    ("optimizer", "steps", "tolerance"),
    [("adamw", 3000, 0.01), ("adamw", 200, 0.05), ("yogi", 200, 0.05), ("sgd", 300, 0.1)],
)
def test_each_weight_nears_one_over_its_loss(lab, optimizer, steps, tolerance):
    found = weights_after(lab, steps, [1.2, 0.3, 0.6], {"optimizer": optimizer})
    assert found == pytest.approx([1 / 1.2, 1 / 0.3, 1 / 0.6], rel=tolerance)


def test_at_the_heads_rate_they_hardly_move(lab):
    found = weights_after(lab, 200, [1.2, 0.3, 0.6], {"uncertainty.lr": None})
    assert found == pytest.approx([1, 1, 1], abs=0.01)


def test_the_weight_of_a_solved_task_stays_bounded(lab):
    solved, nearly, usual = weights_after(lab, 1500, [0.0, 1e-6, 0.5])
    assert 90 < solved < 150 and 90 < nearly < 150
    assert usual == pytest.approx(2, rel=0.01)


@pytest.mark.slow
def test_a_real_trial_weighs_its_tasks_by_their_losses(lab):
    training = lab.train(DEFAULTS | {"epochs": 25})  # 150 steps
    losses = [training.observer.reports[-1].loss[task] for task in training.config.tasks]
    assert max(losses) > 2 * min(losses)
    assert weights_of(training.objective.balancer) == pytest.approx(
        [1 / each for each in losses], rel=0.1
    )


def test_only_its_own_trials_got_new_ids(lab):
    assert revisions_of(lab.config(DEFAULTS)) == {"balancing: uncertainty": 1}
    assert revisions_of(lab.config({})) == {}
