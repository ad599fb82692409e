"""Trials that stop when they no longer improve."""

import csv
import json
from pathlib import Path

import pytest
from offline import ManualSweep, OfflineSweep, results, statuses
from support import distance, saved_weights

import mtsweep

LONG = "trial: {epochs: 10, train_tasks: [sst, sts]}\n"
PEAK = [0.6, 0.8, 0.7, 0.8, 0.7, 0.7, 0.9, 0.7, 0.7, 0.7]


def following(curve):
    return lambda settings, epoch: curve[min(epoch, len(curve)) - 1]


def lengths(sweep):
    return [len(trial.epochs) for trial in sweep.history.trials.values()]


@pytest.mark.parametrize(
    ("curve", "overrides", "epochs"),
    [
        (PEAK, [], 5),  # a tie is no gain
        (PEAK, ["search.patience=1"], 3),
        (PEAK, ["search.patience=5"], 10),
        (PEAK, ["search.patience=null"], 10),
        (PEAK, ["search.method=grid"], 10),
        ([0.8, 0.7], [], 4),
        ([0.8, 0.7], ["trial.warmup=0.25"], 6),
        ([0.8, 0.7], ["trial.frozen_epochs=4", "trial.warmup=0"], 7),
        ([0.3, 0.2, 0.2, 0.2, 0.2, 0.8, 0.7], [], 9),  # at first no better than a guess
    ],
)
def test_a_trial_stops_after_so_many_idle_epochs(sweep_file, curve, overrides, epochs):
    sweep = OfflineSweep(sweep_file(LONG), *overrides).mock(following(curve))
    assert (lengths(sweep), statuses(sweep)) == ([epochs], ["complete"])


def test_it_waits_for_a_task_that_has_not_begun_to_learn(sweep_file):
    def predict(settings, epoch, task):
        is_learnt = task.spec.metric_name == "pearson" or epoch == 6
        return task.dev.targets if is_learnt else task.metric.constant(task.dev.targets)

    assert lengths(OfflineSweep(sweep_file(LONG)).mock(following([0]), predict=predict)) == [9]


def test_a_continued_trial_stops_where_an_unbroken_one_does(sweep_file):
    sweep = ManualSweep(sweep_file(LONG))
    assignment = sweep.coordinator.next_trial()
    assert all(sweep.mock_epoch(assignment, epoch, following(PEAK)) for epoch in (1, 2, 3, 4))
    assert lengths(OfflineSweep(sweep_file(LONG)).mock(following(PEAK))) == [5]
    assert OfflineSweep(sweep_file(LONG)).mock(following(PEAK)).trained == []


def test_a_run_keeps_its_patience(sweep_file):
    file = sweep_file(LONG)
    ManualSweep(file)
    with pytest.raises(mtsweep.InputError, match="patience: 3 -> 5"):
        ManualSweep(file, "search.patience=5")
    manifest = json.loads(Path("run/run.json").read_text())
    del manifest["definition"]["search.patience"]  # as in a released run
    Path("run/run.json").write_text(json.dumps(manifest))
    for seeds in (1, 2):
        sweep = OfflineSweep(file, f"search.seeds={seeds}").mock(following(PEAK))
        assert lengths(sweep) == [10] * seeds


def test_a_stopped_trial_earns_its_seeds_and_stays_in_later_rungs(sweep_file):
    file = sweep_file(
        LONG + "space: {lr: [0.1, 0.2]}\n"
        "search: {method: grid, pruner: asha, grace: 6, patience: 3, seeds: 2}"
    )
    sweep = OfflineSweep(file).mock(lambda s, epoch: 0.9 if s["lr"] == 0.1 else 0.6 + epoch / 100)
    assert (lengths(sweep), statuses(sweep)) == ([4, 4, 6], ["complete", "complete", "pruned"])


def test_a_trial_is_taken_over_only_as_this_run_would_have_trained_it(sweep_file):
    def run(out, *overrides):
        sweep = OfflineSweep(sweep_file(LONG), *overrides, out=out).mock(following([0.8, 0.7]))
        return len(sweep.trained), lengths(sweep), statuses(sweep)

    assert run("short") == (1, [4], ["complete"])
    assert run("same", "search.start_from=short") == (0, [4], ["complete"])
    assert run("whole", "search.start_from=short", "search.patience=0") == (1, [10], ["complete"])
    assert run("cut", "search.start_from=whole") == (0, [4], ["complete"])


@pytest.mark.parametrize("more", ["search: {folds: 2}", "ablation: {steps: {a: {b: {lr: 0.1}}}}"])
def test_there_is_none_where_other_rows_choose_the_epoch(sweep_file, more):
    with pytest.raises(mtsweep.InputError, match=r"search\.patience"):
        ManualSweep(sweep_file(LONG + more), "search.patience=3")
    assert lengths(OfflineSweep(sweep_file(LONG + more)).mock(following(PEAK), trials=1)) == [10]


def test_a_stopped_trial_is_ranked_exported_and_shown(sweep_file):
    class Peaks(OfflineSweep):
        def epoch_ended(self, report):
            report.dev.update(dict.fromkeys(report.dev, PEAK[report.epoch - 1]))
            report.constant.clear()
            return super().epoch_ended(report)

    file = sweep_file(LONG)
    Peaks(file).train()
    (row,) = results()
    (config,) = csv.DictReader(Path("run/leaderboard.csv").read_text().split("\n"))
    assert (row["status"], row["epoch"], row["stopped_early"]) == ("complete", 2, True)
    assert (config["rank"], config["stopped_early"]) == ("1", "True")
    assert "1 trial: 1 stopped early" in repr(mtsweep.load_run("run"))
    assert mtsweep.load_model("run").description.origin["epoch"] == 2
    Peaks(file, "search.patience=1", out="sooner").train()
    assert distance(saved_weights("run/best"), saved_weights("sooner/best")) == 0
