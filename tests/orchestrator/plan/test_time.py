"""The dry run's estimate on a GPU, from a given pace, and when compiling repays its cost."""

import pytest

from orchestrator.plan.estimate import repays_compiling, trial_seconds
from orchestrator.plan.pace import Pace
from orchestrator.plan.plan import make_plan
from orchestrator.plan.resources import Allocation
from orchestrator.spec.sweep import load_sweep

ON_A_GPU, ON_A_CPU = Allocation(1, 1, 1, 1), Allocation(1, 1, 0, 1)


def test_a_gpu_trial_takes_as_long_as_its_training_or_its_writing(sweep_file, monkeypatch):
    plan = make_plan(load_sweep(str(sweep_file())))
    (inputs,), config = plan.trial_inputs.values(), plan.survey.distinct[0].config
    (encoder,) = plan.encoders.values()
    monkeypatch.setattr("orchestrator.plan.workload.BYTES_WRITTEN_IN_A_SECOND", encoder.size)

    def seconds(per_token, allocation):
        return trial_seconds(config, inputs, Pace(2, per_token, 0), allocation)

    # The start, the setup, two epochs' states of three models each, and the last model.
    assert seconds(0, ON_A_GPU) == seconds(1e-5, ON_A_GPU) == pytest.approx(0.3 + 2 + 6 + 1)
    assert seconds(1, ON_A_CPU) == pytest.approx(seconds(1, ON_A_GPU) + 6)


def test_only_a_long_sweep_on_a_gpu_is_compiled(sweep_file):
    short, long = (
        make_plan(
            load_sweep(
                str(sweep_file()),
                [f"search.seeds={seeds}", "trial.epochs=100", "search.pruner=none"],
            )
        )
        for seeds in (10, 1000)
    )
    assert [repays_compiling(plan, ON_A_GPU) for plan in (short, long)] == [False, True]
    assert not repays_compiling(long, ON_A_CPU)
    assert not repays_compiling(long, Allocation(1, 1, 1, concurrent=8))


def test_a_search_that_would_compile_anew_for_each_trial_does_not_compile(sweep_file):
    base = "trial: {epochs: 100}\nsearch: {trials: 1000, pruner: none, method: random}\nspace: "
    for key, repays in (("dropout", True), ("encoder_dropout", False)):
        file = sweep_file(f"{base}{{{key}: {{low: 0.0, high: 0.3}}}}")
        assert repays_compiling(make_plan(load_sweep(str(file))), ON_A_GPU) == repays
