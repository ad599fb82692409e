"""Studies from their files to their verdicts, with predictions of a known quality."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from offline import ManualSweep, OfflineSweep
from studies import run, verdicts

import mtsweep
from mtmodel.common.errors import InputError
from orchestrator.cli import main
from orchestrator.plan.plan import make_plan
from orchestrator.spec.sweep import load_sweep

LADDER = """
tasks: sample
trial: {pooling: cls, epochs: 1}
search: {seeds: 8}
ablation:
  carry: better
  steps:
    pooling: {same: {pooling: cls}, max: {pooling: max}, mean: {pooling: mean}}
    head: {deep: {head_layers: 2}, wide: {head_layers: 2, head_width: 99}}
"""


def test_a_ladder_carries_the_best_better_arm_on_shared_seeds(sweep_file):
    sweep = run(sweep_file(LADDER))
    rows = verdicts(sweep)
    assert {arm: row.verdict for arm, row in rows.items()} == {
        "same": "same",
        "max": "better",
        "mean": "better",
        "deep": "unclear",
        "wide": "worse",
    }
    assert [arm for arm, row in rows.items() if row.is_carried] == ["mean"]
    assert rows["deep"].base_configs == rows["mean"].configs
    same = rows["same"]
    assert (same.delta, same.low, same.p, same.note) == (
        0,
        0,
        1,
        "it computes the same as its base",
    )
    assert "settle" in rows["deep"].note
    assert rows["mean"].p > rows["mean"].p_raw
    assert Counter(trial.seed for trial in sweep.history.trials.values()) == dict.fromkeys(
        range(8), 5
    )


@pytest.mark.parametrize(("carry", "pooling"), [("never", "cls"), ("{pooling: max}", "max")])
def test_one_base_and_a_forced_path(sweep_file, carry, pooling):
    sweep = run(sweep_file(LADDER), f"ablation.carry={carry}", "search.seeds=2")
    deep = sweep.history.configs[verdicts(sweep)["deep"].configs[0]]
    assert deep.settings["pooling"] == pooling
    assert len(sweep.trained) == sweep.plan.trials == 10


def test_twin_arms_are_trained_once_and_show_the_same(sweep_file):
    steps = "{a: {x: {pooling: max}, twin: {pooling: max, frozen_lr: 0.5}, z: {pooling: mean}}}"
    sweep = run(sweep_file(LADDER), f"ablation.steps={steps}", "search.seeds=3")
    rows = verdicts(sweep)
    assert len(sweep.trained) == 9
    assert rows["x"] == replace(
        rows["twin"], arm="x", settings={"pooling": "max"}, base_settings={"pooling": "cls"}
    )
    board = mtsweep.load_run("run").leaderboard.to_pylist()
    assert [(row["seeds"], row["std"] > 0) for row in board] == [(3, True)] * 3


def test_set_beats_an_arm(sweep_file):
    rows = verdicts(run(sweep_file(LADDER), "trial.pooling=max", "search.seeds=2"))
    assert {rows[arm].note for arm in ("same", "max", "mean")} == {
        "it computes the same as its base"
    }


def test_one_seed_gives_no_verdict_and_more_seeds_add_only_their_own_trials(sweep_file):
    file = sweep_file(LADDER)
    first = run(file, "search.seeds=1", "ablation.carry=never")
    assert {
        (row.verdict, row.low, row.p) for row in first.history.effects if row.arm != "same"
    } == {("unclear", None, None)}
    more = run(file, "search.seeds=8", "ablation.carry=never")
    assert (len(more.trained), verdicts(more)["mean"].verdict) == (35, "better")


def test_a_study_that_is_stopped_again_and_again_ends_as_the_unbroken_one(sweep_file):
    file = sweep_file(LADDER)
    while run(file, "search.seeds=3", trials=4).trained:
        pass
    assert (
        run(file, "search.seeds=3").history.effects
        == run(file, "search.seeds=3", out="whole").history.effects
    )


def test_diverged_seeds_count_against_their_arm_and_are_shown(sweep_file, capsys):
    def diverges(settings):
        return settings["pooling"] == "max" or (settings["pooling"], settings["seed"]) == (
            "mean",
            0,
        )

    rows = verdicts(
        run(sweep_file(LADDER), "ablation.steps.head=null", "search.seeds=30", diverges=diverges)
    )
    assert (rows["max"].verdict, rows["max"].diverged, rows["max"].value) == (
        "worse",
        30,
        0,
    )
    assert rows["mean"].p_raw < 0.001 and rows["mean"].delta > 0 == rows["mean"].low
    assert (rows["mean"].verdict, rows["mean"].diverged) == ("unclear", 1)
    assert rows["mean"].worst < -0.3
    main(["results", "run"])
    assert "1 of 30 seeds of the arm diverged" in capsys.readouterr().out


OPTIMIZERS = """
tasks: sample
trial: {epochs: 1, lr: 0.001}
search: {seeds: 5}
ablation: {steps: {optimizer: {sgd: {optimizer: sgd}}}}
"""


def test_tuning_each_arm_undoes_a_verdict_that_only_the_rate_caused(sweep_file):
    def skill(settings):
        return (
            0.9 if settings["lr"] == (0.1 if settings.get("optimizer") == "sgd" else 0.001) else 0.3
        )

    file = sweep_file(OPTIMIZERS)
    assert verdicts(run(file, skill=skill, out="unfair"))["sgd"].verdict == "worse"
    fair = run(file, "ablation.tune.lr=[0.001, 0.01, 0.1]", skill=skill)
    row = verdicts(fair)["sgd"]
    assert (row.verdict, row.tuned, row.base_tuned) == ("unclear", ["lr=0.1"], ["lr=0.001"])
    roles = Counter((trial.role, trial.seed < 5) for trial in fair.history.trials.values())
    assert roles == {("tuning", False): 6, ("ranked", True): 10}
    assert [row["seeds"] for row in mtsweep.load_run("run").leaderboard.to_pylist()[:2]] == [5, 5]


def test_a_failed_tuning_trial_gives_no_verdict_until_it_has_been_trained(sweep_file):
    file, tune = sweep_file(OPTIMIZERS), "ablation.tune.lr=[0.001, 0.1]"
    sweep = ManualSweep(file, tune)
    sweep.coordinator.trial_broke(sweep.coordinator.next_trial().trial, "failed", "lost")
    row = verdicts(sweep.mock(lambda *_: 0, predict=lambda s, e, task: task.dev.targets))["sgd"]
    assert (row.verdict, "a tuning trial failed" in row.note) == ("unclear", True)
    assert verdicts(run(file, tune))["sgd"].seeds == 5


@pytest.mark.parametrize("carry", ["better", "never"])
def test_verdicts_stay_while_more_seeds_train_and_never_go_back_to_fewer(sweep_file, carry):
    file, carry = sweep_file(LADDER), f"ablation.carry={carry}"
    run(file, carry)
    assert len(verdicts(run(file, carry, "search.seeds=9", trials=3))) == 5
    effects = run(file, carry, "search.seeds=9").history.effects
    fewer = run(file, carry, "search.seeds=2")
    assert (fewer.trained, fewer.history.effects) == ([], effects)


def test_a_setting_tuned_on_one_half_is_scored_on_the_other(sweep_file):
    def predict(
        settings, epoch, task
    ):  # each rate is perfect on one half, and useless on the other
        is_good = task.dev.blocks % 2 == (settings["lr"] == 0.1)
        return np.where(is_good, task.dev.targets, 0)

    sweep = OfflineSweep(
        sweep_file(OPTIMIZERS), "ablation.tune.lr=[0.001, 0.1]", "trial.train_tasks=[sts]"
    )
    row = verdicts(sweep.mock(lambda *_: 0, predict=predict))["sgd"]
    assert (row.tuned, row.value) == (["lr=0.1", "lr=0.001"], 0)


@pytest.mark.parametrize(
    ("tune", "rates"),
    [
        ("{times: [0.3, 1, 3]}", [0.0003, 0.001, 0.003]),
        ("{low: 1e-4, high: 1, log: true}", [1e-4, 1e-3, 1e-2, 0.1, 1]),
    ],
)
def test_the_forms_of_tune(sweep_file, tune, rates):
    plan = make_plan(load_sweep(str(sweep_file(OPTIMIZERS)), [f"ablation.tune.lr={tune}"]))
    assert [point["lr"] for point in plan.ablation_points({})] == rates


def test_a_single_task_arm_is_compared_on_its_task_at_equal_examples(sweep_file):
    file = sweep_file(
        "trial: {sampling: round_robin}\nsearch: {seeds: 2}\n"
        "ablation: {steps: {alone: {sst: {train_tasks: [sst]}, sts: {train_tasks: [sts]}}}}"
    )
    OfflineSweep(file).train()
    effects = pq.read_table("run/effects.parquet").to_pylist()
    assert [(row["arm"], row["metric"]) for row in effects] == [
        ("sst", "score"),
        ("sst", "sst"),
        ("sts", "score"),
        ("sts", "sts"),
    ]
    assert effects[0]["delta"] == effects[1]["delta"] != 0
    run = mtsweep.load_run("run")
    seen = {
        (row["epoch"], row["examples.sst"]) for row in run.epochs.to_pylist() if row["examples.sst"]
    }
    assert len(seen) == 3
    assert [(row["rank"], row["scored_on"]) for row in run.leaderboard.to_pylist()] == [
        (1, "sst,para,sts"),
        (None, "sst"),
        (None, "sts"),
    ]


def test_an_arm_that_the_ladder_makes_impossible_is_reported(sweep_file):
    steps = "{a: {x: {pooling: mean, sampling: annealed}}, b: {surgery: {balancing: pcgrad}}}"
    row = verdicts(run(sweep_file(LADDER), f"ablation.steps={steps}"))["surgery"]
    assert "not run: balancing: pcgrad needs" in row.note


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("ablation.cary=never", "Did you mean 'carry'"),
        ("ablation.carry=best", "Did you mean 'better'"),
        ("ablation.carry={pooling: maen}", "Did you mean 'mean'"),
        ("ablation.steps={}", "is empty"),
        ("ablation.steps.head={pooling: max}", "needs `key: value`"),
        ("ablation.steps.head.deep.seed=1", "arms share seeds"),
        ("ablation.steps.head.deep.lr=fast", "head.deep.lr: should be a valid number"),
        (
            "ablation.steps.head.deep={balancing: pcgrad, sampling: annealed}",
            "head.deep: balancing",
        ),
        ("ablation.tune.pooling=[cls, max]", "would override the arms"),
        ("ablation.tune.norm={times: [1, 2]}", "is no number"),
        ("ablation.tune.dropout={times: [1, 20]}", "tuning leads to"),
        ("space.lr=[1, 2]", "has steps instead"),
        ("search.pruner=asha", "prunes no arm"),
        ("search.method=tpe", "must be ablation"),
        ("search.confirm=2", "is for searches"),
        ("search.seeds=many", "search.seeds: is a whole number from 1 to 1,000, or in an ablation"),
        ("ablation.margin=1%", "is a difference in the score below 1"),
        ("ablation.margin=-0.01", "is a difference in the score below 1"),
        ("ablation.test=winner", "is true or false"),
        ("ablation.test=true", "no task has a `test` file"),
    ],
)
def test_bad_studies_are_refused_by_name(sweep_file, override, message):
    with pytest.raises(InputError, match=message):
        make_plan(load_sweep(str(sweep_file(LADDER)), [override]))
