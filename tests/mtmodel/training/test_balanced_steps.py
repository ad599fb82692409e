"""What the balancers that compare tasks do in a trial."""

import numpy as np
import pytest
import torch
from support import NO_DROPOUT, distance, weights_of

from mtmodel.common.errors import ImpossibleSettings
from mtmodel.optim.balancers.famo import FAMO
from mtmodel.training.step import StepResult

NAMES = ("upgrad", "cagrad", "mgda", "famo", "gradnorm")
SHORT = {"steps_per_epoch": 3, "optimizer": "sgd", "lr": 0.05, "warmup": 0.0}


def weight_notes(notes):
    return {name[7:]: value for name, value in notes.items() if name.startswith("weight/")}


def first_step(lab, settings):
    """The noted weights, and the gradient that the encoder got."""
    training = lab.begun(SHORT | NO_DROPOUT | {"lr": 1.0, "clip": None} | settings)
    start = torch.nn.utils.parameters_to_vector(training.model.encoder.parameters())
    rows = training.rows_of(0)
    result = StepResult.read(training.trainer.step(0, rows).numpy(), list(rows))
    end = torch.nn.utils.parameters_to_vector(training.model.encoder.parameters())
    return weight_notes(result.notes), (start - end).detach()


@pytest.mark.parametrize("name", NAMES)
def test_at_its_defaults_it_trains_another_model_and_notes_its_weights(lab, name):
    balanced = lab.train(SHORT | NO_DROPOUT | {"balancing": name})
    weights = weight_notes(balanced.observer.reports[0].notes)
    assert weights.keys() == lab.tasks.keys() and np.ptp([*weights.values()]) > 0.01
    plain = lab.train(SHORT | NO_DROPOUT)
    assert distance(weights_of(balanced), weights_of(plain)) > 1e-4


def test_uncertainty_notes_the_weights_that_a_step_began_with(lab):
    settings = SHORT | {"balancing": "uncertainty", "steps_per_epoch": 1, "schedule": "constant"}
    learnt = lab.train(settings).objective.balancer.parameters()
    first, second = lab.train(settings | {"epochs": 2}).observer.reports
    assert [*first.notes.values()] == [1, 1, 1] != [*second.notes.values()]
    assert [*second.notes.values()] == [torch.exp(-each).item() for each in learnt]


@pytest.mark.parametrize("name", NAMES)
def test_the_encoder_gets_the_sum_under_the_noted_weights(lab, name):
    weights, gradient = first_step(lab, {"balancing": name, "per_task.sst.weight": 3.0})
    weights["sst"] *= 3
    fixed = {f"per_task.{task}.weight": max(value, 1e-9) for task, value in weights.items()}
    torch.testing.assert_close(gradient, first_step(lab, fixed)[1], atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("name", ["cagrad", "mgda", "famo", "gradnorm"])
def test_a_tasks_weight_is_not_balanced_away(lab, name):
    # The model stays as it is. GradNorm's first weights are 1, and FAMO's later ones are noise.
    still = SHORT | {"balancing": name, "lr": 1e-12, "steps_per_epoch": 1 if name == "famo" else 3}
    even, tilted = (
        lab.train(still | {"per_task.sst.weight": weight}).observer.reports[0].notes
        for weight in (1.0, 100.0)
    )
    assert weight_notes(tilted) == pytest.approx(weight_notes(even), abs=1e-3)


def test_famo_measures_a_step_without_dropout_and_trains_with_it(lab, monkeypatch):
    seen = []
    monkeypatch.setattr(FAMO, "before_step", lambda _, losses: seen.append(losses))
    monkeypatch.setattr(FAMO, "after_step", lambda _, losses: seen.append(losses))
    noisy = SHORT | {"encoder_dropout": 0.3, "lr": 1e-3}
    trained = lab.train(noisy | {"balancing": "famo"})
    assert distance(weights_of(trained), weights_of(lab.train(noisy))) == 0
    before, after = (float(sum(each.values())) for each in seen[:2])
    (report,) = lab.train(SHORT | NO_DROPOUT | {"steps_per_epoch": 1}).observer.reports
    assert after < before == pytest.approx(sum(report.loss.values()))


@pytest.mark.parametrize("name", NAMES)
def test_a_frozen_phase_is_that_of_the_sum(lab, name):
    frozen = SHORT | NO_DROPOUT | {"frozen_epochs": 1, "per_task.sts.pair": "cosine"}
    trained = lab.train(frozen | {"balancing": name}, stop_after=1)
    assert distance(weights_of(trained), weights_of(lab.train(frozen, stop_after=1))) < 1e-7
    assert trained.observer.reports[0].notes == {}
    fresh = lab.training(frozen | {"balancing": name}).objective.balancer
    assert all(map(torch.equal, trained.objective.balancer.buffers(), fresh.buffers()))


@pytest.mark.parametrize("name", ["famo", "gradnorm"])
def test_a_resumed_trial_equals_an_unbroken_one(lab, name):
    settings = SHORT | {"balancing": name, "epochs": 2, "averaging": 0.8}
    unbroken, stopped = lab.train(settings), lab.train(settings, stop_after=1)
    resumed = lab.training(settings, checkpoints=stopped.checkpoints)
    resumed.run(epochs_done=1)
    assert distance(resumed.objective.state_dict(), unbroken.objective.state_dict()) == 0
    assert resumed.observer.reports[0].notes == unbroken.observer.reports[1].notes


@pytest.mark.parametrize("name", NAMES)
def test_it_needs_joint_steps_and_is_the_sum_for_one_task(lab, name):
    with pytest.raises(ImpossibleSettings, match=f"balancing: {name} needs sampling: joint"):
        lab.config({"balancing": name, "sampling": "annealed"})
    alone = {"train_tasks": ["sst"]}
    assert lab.config(alone | {"balancing": name, "famo.lr": 0.1}) == lab.config(alone)
