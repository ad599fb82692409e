"""Trial ids, and what a plan refuses."""

import shutil

import pytest
from support import write_bert

from mtmodel.common.errors import InputError
from orchestrator.plan.plan import make_plan
from orchestrator.spec.sweep import load_sweep


@pytest.fixture
def plan_of(sweep_file):
    return lambda *overrides: make_plan(load_sweep(str(sweep_file()), overrides))


@pytest.fixture
def trial_id(plan_of):
    def of(*overrides, auto="fp32"):
        plan = plan_of(*overrides)
        return plan.resolve(plan.sweep.trial, auto).trial_id

    return of


@pytest.mark.parametrize(
    "change",
    ["trial.seed=1", "trial.lr=0.02", "trial.precision=bf16", "score=course", "score={sst: 1}"],
)
def test_what_changes_a_result_changes_the_id(trial_id, change):
    assert trial_id(change) != trial_id()


@pytest.mark.parametrize(
    "change",
    [
        "trial.frozen_lr=0.5",
        "trial.pooling=mean",
        "trial.precision=auto",
        "trial.train_tasks=[sts, para, sst]",
        "score={sts: 2, sst: 2, para: 2}",
        "workers.per_trial=2",
    ],
)
def test_what_changes_no_result_keeps_the_id(trial_id, change):
    assert trial_id(change) == trial_id()


def test_the_id_follows_content_not_names(trial_id, task_file, bert, tmp_path, monkeypatch):
    original = trial_id()
    tasks = shutil.copytree(task_file.parent, tmp_path / "moved") / task_file.name
    assert trial_id(f"tasks={tasks}", f"trial.encoder={shutil.copytree(bert, 'copy')}") == original
    other = write_bert(tmp_path / "other", task_file.parent, seed=1)
    assert trial_id(f"trial.encoder={other}") != original
    with (tasks.parent / "sample" / "sst-dev.tsv").open("a") as file:
        file.write("One more row.\t2\n")
    assert trial_id(f"tasks={tasks}") != original
    assert trial_id("trial.precision=auto", auto="bf16") != original
    monkeypatch.setattr("orchestrator.plan.plan.NUMERICS_VERSION", -1)
    assert trial_id() != original


def test_scores_are_over_the_tasks_that_every_trial_trains(plan_of):
    searched = "space.train_tasks=[[sst, sts], [sst, para, sts]]"
    assert str(plan_of(searched).formula) == "(sst + sts) / 2"
    with pytest.raises(InputError, match=r"score\.para: not every trial"):
        plan_of(searched, "score={para: 1}")
    with pytest.raises(InputError, match="cannot be compared"):
        plan_of("space.train_tasks=[[sst], [sts]]")


def test_a_space_with_no_possible_point_is_refused(plan_of):
    with pytest.raises(InputError, match="pcgrad needs sampling: joint"):
        plan_of("trial.balancing=pcgrad", "space.sampling=[annealed, round_robin]")
