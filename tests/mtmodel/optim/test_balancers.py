"""Each balancer against TorchJD or its paper, on plain tensors."""

import subprocess
import sys

import pytest
import torch
from torchjd import aggregation, scalarization

from mtmodel.optim.balancers import BALANCERS
from mtmodel.optim.balancing import combine

TASKS = ["a", "b", "c"]
SOLVED = ("upgrad", "cagrad", "mgda")


def make(name, **settings):
    values = {f"{name}.{key}": value for key, value in settings.items()}
    return BALANCERS.configured(name, values)(TASKS)


def combined(balancer, rows):
    gradients = [{"shared": row} for row in rows]
    return combine(gradients, lambda gram: balancer.weigh(gram, None))[0]["shared"]


def conflicting(seed, tasks=3):
    torch.manual_seed(seed)
    rows = torch.randn(tasks, 8, dtype=torch.float64)
    rows[1] -= 2 * rows[0]
    return rows


def named(values, tasks=TASKS):
    return dict(zip(tasks, torch.as_tensor(values), strict=True))


@pytest.mark.parametrize("tasks", [2, 3, 6])
@pytest.mark.parametrize(
    ("name", "settings", "theirs", "scale"),
    [
        ("upgrad", {}, aggregation.UPGrad(), 1),
        ("mgda", {}, aggregation.MGDA(), 1),
        ("cagrad", {}, aggregation.CAGrad(0.4), 1 / 1.4),
        ("cagrad", {"c": 0.9}, aggregation.CAGrad(0.9), 1 / 1.9),
    ],
)
def test_it_is_torchjds_aggregator_on_the_scale_of_the_sum(name, settings, theirs, scale, tasks):
    rows = conflicting(tasks, tasks)
    ours = combined(make(name, **settings), rows)
    torch.testing.assert_close(ours, tasks * scale * theirs(rows), atol=1e-6, rtol=1e-6)
    assert torch.cosine_similarity(ours, rows.sum(dim=0), dim=0) < 0.99


@pytest.mark.parametrize("name", SOLVED)
def test_equal_gradients_give_the_sum(name):
    rows = conflicting(0)[:1].repeat(3, 1)
    torch.testing.assert_close(combined(make(name), rows), rows.sum(dim=0))


@pytest.mark.parametrize("name", SOLVED)
def test_tiny_gradients_get_the_weights_of_large_ones(name):
    rows = conflicting(0)
    torch.testing.assert_close(1e6 * combined(make(name), rows / 1e6), combined(make(name), rows))


@pytest.mark.parametrize("name", SOLVED)
def test_a_task_without_a_gradient_does_not_hold_the_others_still(name):
    rows = conflicting(0)
    rows[2] = 0
    torch.testing.assert_close(combined(make(name), rows), combined(make(name), rows[:2]))
    assert not combined(make(name), 0 * rows).any()


def test_under_cagrad_nor_does_one_with_a_small_gradient():
    rows = torch.diag(torch.tensor([1, 1, 1e-5], dtype=torch.float64))
    assert combined(make("cagrad"), rows)[:2].min() > 0.7


@pytest.mark.parametrize("name", SOLVED)
@pytest.mark.parametrize("value", [torch.inf, torch.nan])
def test_a_gradient_that_is_not_finite_reaches_no_solver_and_stays_so(name, value):
    rows = conflicting(0)
    rows[0, 0] = value
    assert combined(make(name), rows).isnan().all()


@pytest.mark.slow
def test_upgrad_and_mgda_need_none_of_torchjds_extras():
    script = (
        "import sys, torch; sys.modules.update(cvxpy=None, qpsolvers=None, quadprog=None);"
        "from mtmodel.optim.balancers import BALANCERS;"
        "print(*(BALANCERS[name]([]).weigh(torch.eye(2).double(), None).sum().round().item()"
        " for name in ('upgrad', 'mgda')))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "2.0 2.0\n"


def famo_step(famo, before, after, tasks=TASKS):
    """The weights of the losses in that step."""
    losses = torch.as_tensor(before).clone().requires_grad_()
    famo.before_step(named(before, tasks))
    famo(named(losses, tasks)).backward()
    famo.after_step(named(after, tasks))
    return losses.grad


@pytest.mark.parametrize("settings", [{}, {"lr": 0.1, "decay": 0.05}])
def test_famo_is_torchjds_on_the_scale_of_the_sum(settings):
    torch.manual_seed(0)
    ours = make("famo", **settings)
    theirs = scalarization.FAMO(3, None, *settings.values())
    for _ in range(30):
        before = torch.rand(3) + 0.5
        after = before * (1 - torch.tensor([0.2, 0.1, 0.02]) * torch.rand(3))
        losses = before.clone().requires_grad_()
        theirs(losses).backward()
        theirs.update(after)
        weights = famo_step(ours, before, after)
        torch.testing.assert_close(weights, 3 * losses.grad, atol=1e-4, rtol=1e-4)
    fast, _, slow = weights * before  # equal, had it learnt nothing
    assert slow > 1.5 * fast


def test_famo_passes_over_a_task_that_is_idle_or_has_no_loss():
    idle, solved = make("famo"), make("famo")
    for _ in range(3):
        two = famo_step(idle, [1.0, 2.0], [0.5, 1.9], ["a", "c"])
        three = famo_step(solved, [1.0, 0.0, 2.0], [0.5, 0.0, 1.9])
        assert three.tolist() == [two[0], 1, two[1]] and two.sum() == pytest.approx(2)
    assert idle.logits.values.sign().tolist() == [-1, 0, 1]
    assert famo_step(solved, [0.0] * 3, [0.0] * 3).tolist() == [1, 1, 1]
    assert torch.equal(solved.logits.values, idle.logits.values)


def gradnorm_step(gradnorm, losses, norms, tasks=TASKS):
    gradnorm.before_step(named(losses, tasks))
    return gradnorm.weigh(torch.diag(torch.as_tensor(norms).double() ** 2), None)


def algorithm_one(steps, alpha, lr):
    """GradNorm as Chen et al. write it: each step's weights."""
    weights = torch.ones(3, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.Adam([weights], lr)
    for losses, norms in steps:
        yield weights.detach().clone()
        sizes, ratios = weights * norms, losses / steps[0][0]
        targets = sizes.mean() * (ratios / ratios.mean()) ** alpha
        optimizer.zero_grad()
        (sizes - targets.detach()).abs().sum().backward()
        optimizer.step()
        weights.data *= 3 / weights.data.sum()


@pytest.mark.parametrize(
    ("settings", "alpha", "lr"), [({}, 1.5, 0.025), ({"alpha": 0.5, "lr": 0.01}, 0.5, 0.01)]
)
def test_gradnorm_is_the_papers_algorithm(settings, alpha, lr):
    torch.manual_seed(0)
    steps, gradnorm = torch.rand(30, 2, 3, dtype=torch.float64) + 0.5, make("gradnorm", **settings)
    ours = torch.stack([gradnorm_step(gradnorm, *step) for step in steps])
    torch.testing.assert_close(ours, torch.stack([*algorithm_one(steps, alpha, lr)]))
    assert (ours - torch.stack([*algorithm_one(steps, 0, lr)])).abs().max() > 0.01


def test_gradnorm_evens_out_the_norms_and_keeps_its_weights_above_0():
    mild, extreme, norms = make("gradnorm"), make("gradnorm"), torch.tensor([1.0, 2.0, 4.0])
    for _ in range(150):
        weights = gradnorm_step(mild, [1.0] * 3, norms)
        assert gradnorm_step(extreme, [1.0] * 3, [1.0, 1.0, 1e4]).min() > 0
    assert (weights * norms).tolist() == pytest.approx([12 / 7] * 3, rel=0.1)


def test_gradnorm_passes_over_a_task_that_is_idle_or_has_no_gradient():
    idle, still = make("gradnorm"), make("gradnorm")
    assert gradnorm_step(still, [9.0, 5.0, 1.0], [0.0] * 3).tolist() == [1, 1, 1]
    for _ in range(3):
        two = gradnorm_step(idle, [1.0, 2.0], [1.0, 3.0], ["a", "c"])
        three = gradnorm_step(still, [1.0, 5.0, 2.0], [1.0, 0.0, 3.0])
        assert three.tolist() == [two[0], 1, two[1]] and two.sum() == pytest.approx(2)
    assert two[0] > 1 > two[1] and still.first_losses.tolist() == [1, 0, 2]
