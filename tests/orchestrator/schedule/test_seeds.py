"""Which arms get more seeds, and what each return of the user costs."""

from collections import Counter

import numpy as np
import pytest
from offline import OfflineSweep
from studies import run, verdicts

import mtsweep
from mtmodel.common.errors import InputError
from mtmodel.common.hashing import generator_from
from orchestrator.cli import main
from orchestrator.spec.sweep import load_sweep

STUDY = """
tasks: rows.yaml
trial: {epochs: 1}
ablation:
  steps:
    step:
      plain: {warmup: 0.1}
      hidden: {warmup: 0.2}
      idle: {warmup: 0.3}
      rows: {warmup: 0.4}
"""
ROWS = 4000


@pytest.fixture
def study(sweep_file, tmp_path):
    for part, count in (("train", 10), ("dev", ROWS)):
        lines = (f"{part} {row},{row % 2}\n" for row in range(count))
        (tmp_path / f"{part}.csv").write_text("text,label\n" + "".join(lines))
    (tmp_path / "rows.yaml").write_text(
        "task: {kind: classification, text: text, label: label, train: train.csv, dev: dev.csv}"
    )
    return sweep_file(STUDY)


def predict(settings, epoch, task):
    """`plain` gains much, `hidden` amid noisy seeds, `idle` nothing, and `rows` on other rows."""
    arm, seed = settings.get("warmup"), settings["seed"]
    skill = {0.1: 0.7, 0.2: 0.63 + 0.015 * (-1) ** seed}.get(arm, 0.6)
    ease = generator_from("rows", str(arm == 0.4)).permutation(ROWS) / ROWS
    return np.where(ease < skill, task.dev.targets, 1 - task.dev.targets)


def launch(file, *overrides, out="run", trials=None):
    return OfflineSweep(file, *overrides, out=out).mock(lambda *_: 0, trials, predict)


def seeds_by_arm(sweep):
    return Counter(
        sweep.history.settings_of(t).get("warmup") for t in sweep.history.trials.values()
    )


def test_each_arm_stops_at_its_verdict_or_when_none_is_in_reach(study):
    sweep = launch(study)
    rows = verdicts(sweep)
    assert {arm: (row.verdict, row.seeds) for arm, row in rows.items()} == {
        "plain": ("better", 5),
        "hidden": ("better", 8),
        "idle": ("same", 5),
        "rows": ("unclear", 5),
    }
    assert seeds_by_arm(sweep) == {None: 8, 0.1: 5, 0.2: 8, 0.3: 5, 0.4: 5}
    assert "more seeds would not settle it; search.folds or more dev rows" in rows["rows"].note
    assert (sweep.outcome.is_finished, launch(study).trained) == (True, [])
    assert {row["status"] for row in mtsweep.load_run("run").leaderboard.to_pylist()} == {
        "complete"
    }


def test_every_arm_has_its_first_look_before_any_has_a_second(study):
    rows = verdicts(launch(study, trials=25))
    assert [row.seeds for row in rows.values()] == [5] * 4
    assert rows["hidden"].note.endswith("more seeds are due")


def test_a_number_means_that_many(study):
    sweep = launch(study, "search.seeds=7")
    assert set(seeds_by_arm(sweep).values()) == {row.seeds for row in sweep.history.effects} == {7}


def test_a_raised_cap_goes_on_as_if_it_had_been_there(study):
    capped = verdicts(launch(study, "search.max_seeds=5"))["hidden"]
    assert (capped.verdict, "a higher search.max_seeds might" in capped.note) == ("unclear", True)
    raised = launch(study, "search.max_seeds=12")
    assert len(raised.trained) == 6
    assert raised.history.effects == launch(study, out="whole").history.effects
    for fewer in ("search.max_seeds=5", "search.seeds=5"):
        again = launch(study, fewer)
        assert (again.trained, again.history.effects) == ([], raised.history.effects)


def test_a_study_that_is_stopped_again_and_again_ends_as_the_unbroken_one(study):
    while launch(study, trials=7).trained:
        pass
    assert launch(study).history.effects == launch(study, out="whole").history.effects


def test_each_look_that_was_taken_is_paid_for_and_no_other(study):
    def width(sweep):
        row = verdicts(sweep)["hidden"]
        return row.high - row.low

    at_once = width(launch(study, "search.seeds=7", out="at-once"))
    launch(study, "search.seeds=6")
    assert width(launch(study, "search.seeds=7")) > 1.1 * at_once
    copy = launch(study, "search.seeds=7", "search.start_from=run", out="copy")
    assert (copy.trained, width(copy) > 1.1 * at_once) == ([], True)
    launch(study, "search.seeds=6", out="no-look", trials=5)
    assert width(launch(study, "search.seeds=7", out="no-look")) == at_once


def test_a_wider_margin_settles_an_arm_with_no_training(study):
    launch(study)
    wider = launch(study, "ablation.margin=0.05")
    assert (wider.trained, verdicts(wider)["rows"].verdict) == ([], "same")


@pytest.mark.parametrize("key", ["seeds=auto", "max_seeds=9"])
def test_a_search_takes_a_number_of_seeds(sweep_file, key):
    with pytest.raises(InputError, match="is for ablations"):
        load_sweep(str(sweep_file()), [f"search.{key}"])


def test_an_ablation_after_a_search_leaves_the_seeds_that_won_it(sweep_file):
    steps = "ablation: {steps: {pooling: {cls: {pooling: cls}}}}"
    search = run(sweep_file("space: {lr: [0.1, 0.2, 0.3]}\nsearch: {seeds: 3}"), out="search")
    used = {trial.seed for trial in search.history.trials.values()}
    (file := sweep_file().with_name("after.yaml")).write_text(f"extends: search\n{steps}")
    for sweep in (run(file), run(sweep_file(steps), "search.start_from=search", out="other")):
        assert used.isdisjoint(trial.seed for trial in sweep.history.trials.values())
    third = run(sweep_file(steps), "search.start_from=other", out="third")
    assert (third.trained, third.plan.sweep.seeds) == ([], sweep.plan.sweep.seeds)
    assert run(file, "trial.seed=1", out="given").plan.sweep.seeds[0] == 1


def test_unequal_examples_stand_beside_the_effect(sweep_file, capsys):
    file = sweep_file(
        "trial: {epochs: 1, steps_per_epoch: 3}\nsearch: {seeds: 1}\n"
        "ablation: {steps: {one: {turns: {sampling: round_robin}, max: {pooling: max}}}}"
    )
    rows = verdicts(OfflineSweep(file).train())
    assert (rows["turns"].examples, rows["turns"].base_examples, rows["max"].examples) == (
        24,
        72,
        72,
    )
    main(["results", "run"])
    assert " ".join(capsys.readouterr().out.split()).count("8 examples of sst, its base on 24") >= 1


def test_the_dropout_seed_changes_the_masks_and_nothing_else(lab):
    def loss(**settings):
        return lab.train(settings).observer.reports[0].loss

    assert loss(dropout_seed=1) != loss()
    assert lab.config({"dropout_seed": 1, "dropout": 0.0, "encoder_dropout": 0.0}).dropout_seed == 0
    assert loss(dropout_seed=1, dropout=1e-9, encoder_dropout=0.0) == loss(
        dropout=1e-9, encoder_dropout=0.0
    )
