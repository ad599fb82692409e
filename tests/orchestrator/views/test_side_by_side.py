"""`mtsweep results` of several runs."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from offline import OfflineSweep

from orchestrator.cli import main

ONE_TASK = "trial: {epochs: 1, train_tasks: [para]}\n"
ROWS = 29


def wrong_on_some(settings, epoch, task):
    """On the first rows: 10 of them at an lr of 0.1."""
    targets = task.dev.targets
    return np.where(np.arange(len(targets)) < round(1 / settings["lr"]), 1 - targets, targets)


@pytest.fixture
def run(sweep_file):
    def mock(name, *overrides, text=""):
        sweep = OfflineSweep(sweep_file(ONE_TASK + text), "trial.lr=0.1", *overrides, out=name)
        return sweep.mock(lambda settings, epoch: 0, predict=wrong_on_some)

    return mock


@pytest.fixture
def results(capsys):
    def output(*arguments):
        capsys.readouterr()
        assert main(["results", *arguments]) == 0
        return capsys.readouterr().out

    return output


def cells(text):
    return {row[0]: row[1:] for row in (re.split("  +", line) for line in text.splitlines())}


def test_winners_stand_beside_each_other_with_their_gap_and_differences(run, results):
    first = run("a", "trial.pooling=mean")
    run("b", "trial.lr=0.25", "trial.per_task.para.dropout=0.3", "search.seeds=2")
    one, other = json.loads(results("a", "b", "--json"))
    assert (one["gap"], other["gap"]) == (None, pytest.approx(6 / ROWS))
    # The standard error of a share of 6 in 29 rows, which the jackknife over blocks comes near.
    assert other["dev_noise"] == pytest.approx(1.96 * (6 * 23 / ROWS**3) ** 0.5, rel=0.25)
    assert one["params"] == {"lr": 0.1, "per_task.para.dropout": 0.1}
    shown = cells(results("a", "b"))
    assert shown["winner"][0] in first.history.configs and "pooling" not in shown
    assert shown["score"] == ["0.6552", "0.8621"] and shown["gap"] == ["-", "+0.2069"]
    assert shown["para (accuracy)"][0] == f"0.6552 (guess {one['baseline']:.4f})"
    assert shown["trials"] == shown["winner's seeds"] == ["1", "2"]
    assert "| gap | - | +0.2069 |" in results("a", "b", "--format", "markdown").replace("\\", "")
    assert r"score & 0.6552 & 0.8621 \\" in results("a", "b", "--format", "latex")
    shutil.rmtree("b/trials")
    other = json.loads(results("a", "b", "--json"))[1]
    assert (other["gap"], other["dev_noise"]) == (pytest.approx(6 / ROWS), None)


def test_scores_that_mean_different_things_get_no_gap(run, results, task_file):
    shutil.copytree(task_file.parent, "data")
    dev, tasks = Path("data/sample/para-dev.tsv"), Path("data/small.yaml")
    Path("data/f1.yaml").write_text(tasks.read_text().replace("para:", "para:\n  metric: f1"))
    run("a")
    run("metric", "tasks=data/f1.yaml")
    dev.write_text("".join(dev.read_text().splitlines(keepends=True)[:-1]))
    run("rows", f"tasks={tasks}")
    run("formula", "trial.train_tasks=[para, sst]", "score={para: 2, sst: 1}")
    run("scaled", "score={para: 2}")
    names = "a", "metric", "rows", "formula", "scaled"
    rows = json.loads(results(*names, "--json"))
    assert [(row["gap"], row["no_gap_because"]) for row in rows[1:]] == [
        (None, ["the metric of para is f1 against accuracy"]),
        (None, ["the train or dev rows of para differ"]),
        (None, ["the score is (sst + 2 * para) / 3 against para"]),
        (0, []),
    ]
    assert "No gap of rows to a: the train or dev rows of para differ." in results(*names)


def test_an_unfinished_run_gets_no_gap(sweep_file, results):
    file = sweep_file("search: {folds: 2}")
    for name, trials in (("whole", None), ("half", 1), ("none", 0)):
        OfflineSweep(file, out=name).mock(lambda settings, epoch: 0.5, trials)
    shutil.copytree("none", "unlaunched", ignore=shutil.ignore_patterns("ledger"))
    text = results("whole", "half", "none", "unlaunched")
    assert "gap" not in cells(text) and "the winner of half lacks some folds" in text
    assert "none has no winner yet" in text and "unlaunched has no winner yet" in text


def test_the_verdicts_of_equally_named_arms_stand_beside_each_other(sweep_file, results):
    for name, lr, more in (("a", 0.25, ""), ("b", 0.5, "own: {lr: 1}")):
        file = sweep_file(
            "trial: {epochs: 1, train_tasks: [para], lr: 0.1}\nsearch: {seeds: 2}\n"
            f"ablation: {{steps: {{rate: {{high: {{lr: {lr}}}, {more}}}}}}}"
        )
        OfflineSweep(file, out=f"{name}/run").mock(lambda *_: 0, predict=wrong_on_some)
    text = results("a/run", "b/run")
    shown, rows = cells(text), json.loads(results("a/run", "b/run", "--json"))
    assert shown["step"] == ["arm", "a/run", "b/run"] and shown["rate"][0] == "high"
    for cell, row, delta in zip(shown["rate"][1:], rows, ("+0.2069", "+0.2759"), strict=True):
        own = row["effects"][0]
        assert cell == f"{delta} ({own['low']:+.4f} to {own['high']:+.4f}) {own['verdict']}"
    assert "different settings for rate: high" in text and "b/run has 1 arm that no other" in text
