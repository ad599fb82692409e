import numpy as np
import pytest
import torch
from torch import nn

from mtmodel.optim.optimizers import OPTIMIZERS, make_optimizer, step_if_finite
from mtmodel.optim.schedules import SCHEDULES, rate_factor

LR, DECAY = 0.05, 0.1


def optimizer_for(name, *parameters, variants=()):
    optimizer = make_optimizer(name, [dict.fromkeys(parameters, 1.0)], DECAY, variants)
    for group in optimizer.param_groups:
        group["lr"] = LR
    return optimizer


def adaptive(weights, gradients, variance, next_variance, eps):
    mean = 0
    for step, g in enumerate(gradients, start=1):
        mean, variance = 0.9 * mean + 0.1 * g, next_variance(variance, g**2)
        update = mean / (1 - 0.9**step) / (np.sqrt(variance / (1 - 0.999**step)) + eps)
        weights = weights - LR * (update + DECAY * weights)
    return weights


def sgd(weights, gradients):
    for g in gradients:
        weights = weights - LR * (g + DECAY * weights)
    return weights


FORMULAS = {
    "adamw": lambda *given: adaptive(*given, 0, lambda v, s: 0.999 * v + 0.001 * s, 1e-8),
    "yogi": lambda *given: adaptive(
        *given, 1e-6, lambda v, s: v - 0.001 * np.sign(v - s) * s, 1e-3
    ),
    "sgd": sgd,
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizer_follows_its_formula(name):
    random = np.random.default_rng(0)
    start = random.normal(size=(4, 3))
    # Gradients that shrink make Yogi's variance fall, where it parts from Adam's.
    gradients = [random.normal(size=(4, 3)) * 0.85**step for step in range(60)]
    parameter = nn.Parameter(torch.tensor(start))
    optimizer = optimizer_for(name, parameter)
    for gradient in gradients:
        parameter.grad = torch.tensor(gradient)
        optimizer.step()
    for other, formula in FORMULAS.items():
        is_equal = np.allclose(parameter.detach(), formula(start, gradients), rtol=0, atol=1e-9)
        assert is_equal == (other == name)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_biases_do_not_decay_and_idle_parameters_do_not_move(name):
    weight, bias, idle = (nn.Parameter(torch.ones(shape)) for shape in ((2, 2), (2,), (2, 2)))
    optimizer = optimizer_for(name, weight, bias, idle)
    weight.grad, bias.grad = torch.zeros(2, 2), torch.zeros(2)
    optimizer.step()
    assert weight.max().item() == pytest.approx(1 - LR * DECAY)
    assert bias.min() == idle.min() == 1


@pytest.mark.parametrize("name", ["adamw", "yogi"])
def test_an_optimizers_own_settings_reach_it(name):
    variants = {f"{name}.eps": 0.5, f"{name}.beta1": 0.0, "other.eps": 9.0}
    parameter = nn.Parameter(torch.zeros(1))
    optimizer, parameter.grad = optimizer_for(name, parameter, variants=variants), torch.ones(1)
    optimizer.step()
    assert parameter.item() == pytest.approx(-LR / 1.5, rel=1e-3)
    assert optimizer.param_groups[0]["betas"] == (0.0, 0.999)


@pytest.mark.parametrize("name", ["adamw", "sgd", "yogi"])
def test_a_step_clips_and_skips_as_torch_does_it_apart(name):
    torch.manual_seed(0)
    ours, theirs, unclipped = parameters = [torch.nn.Parameter(torch.ones(5, 7)) for _ in range(3)]
    optimizers = [make_optimizer(name, [{each: 1.0}], 0.1, {}) for each in parameters]
    for size in (0.01, 5.0, torch.inf, torch.nan, 0.5):
        gradient = size * torch.randn(5, 7)
        for parameter, optimizer in zip(parameters, optimizers, strict=True):
            parameter.grad, optimizer.param_groups[0]["lr"] = gradient.clone(), 0.1
        step_if_finite(optimizers[0], gradient.norm(), clip=1.0)
        step_if_finite(optimizers[2], gradient.norm(), clip=None)
        if torch.nn.utils.clip_grad_norm_(theirs, 1.0).isfinite():
            optimizers[1].step()
        torch.testing.assert_close(ours, theirs)
    assert (ours - unclipped).abs().max() > 1e-3


def test_schedules():
    def rates(schedule, warmup):
        return [rate_factor(SCHEDULES[schedule], warmup, step, 8) for step in range(8)]

    assert rates("constant", 0) == [1] * 8
    assert rates("constant", 0.375) == [0.25, 0.5, 0.75, 1, 1, 1, 1, 1]
    assert rates("linear", 0.375) == pytest.approx([0.25, 0.5, 0.75, 1, 0.8, 0.6, 0.4, 0.2])
