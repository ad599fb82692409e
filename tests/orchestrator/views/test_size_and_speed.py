"""Each configuration's size and speed, from the ledger to the tables and the plots."""

import csv
import dataclasses
import io
import re
from pathlib import Path

import pytest
from offline import OfflineSweep, by_lr, results
from rich.console import Console
from support import saved_weights

import mtsweep
from orchestrator.cli import main
from orchestrator.run.costs import RunCosts, pareto_front
from orchestrator.run.ranking import rank_configs
from orchestrator.run.standing import winners_standing
from orchestrator.views.report.cost_plots import score_against_costs
from orchestrator.views.terminal.ranking_view import show_ranking

GRID = "space: {lr: [0.1, 0.2, 0.3]}\nsearch: {method: grid, pruner: none}"
TASK_SECONDS = {"sst": 1, "para": 2, "sts": 3}


def timed(file, costs_of, *overrides, out="run"):
    """A mocked sweep. `costs_of(lr, epoch)` gives a computation, its time and its hardware."""
    sweep = OfflineSweep(file, *overrides, out=out)
    next_trial = sweep._next_trial

    def epoch_ended(trial, report):
        lr = sweep.history.settings_of(sweep.history.trials[trial])["lr"]
        name, seconds, hardware = costs_of(lr, report.epoch)
        costs = {"parameters": 10**6 * len(name), "bytes": 4 * 10**6 * len(name)}
        costs["computations"] = {task: name + task for task in report.dev}
        costs["row_seconds"] = {task: seconds * TASK_SECONDS[task] for task in report.dev}
        report = dataclasses.replace(report, costs=costs | {"hardware": hardware})
        return type(sweep.coordinator).epoch_ended(sweep.coordinator, trial, report)

    def patched():
        sweep.coordinator.epoch_ended = epoch_ended
        return next_trial()

    sweep._next_trial = patched
    return sweep.mock(by_lr)


def column(name):
    return mtsweep.load_run("run").leaderboard[name].to_pylist()


def plots_of(sweep):
    return list(score_against_costs(rank_configs(sweep.history), sweep.history))


@pytest.mark.parametrize("settings", ["lora_rank=2", "norm=pre"])
def test_the_size_is_that_of_the_export(sweep_file, kinds_file, masked_lm, settings):
    given = f"tasks={kinds_file}", f"trial.encoder={masked_lm}", f"trial.{settings}"
    OfflineSweep(sweep_file(), *given, "trial.epochs=1").train()
    (row,) = csv.DictReader(Path("run/leaderboard.csv").read_text().splitlines())
    model, best = mtsweep.load_model("run").network, Path("run/best")
    assert int(row["parameters"]) == sum(each.numel() for each in model.parameters())
    weights = sum(each.nbytes for each in saved_weights(best).values())
    on_disk = weights + (best / "tokenizer.json").stat().st_size
    assert float(row["megabytes"]) == pytest.approx(on_disk / 1e6, rel=0.002)
    assert results()[0]["rows_per_second"] == pytest.approx(float(row["rows_per_second"]))
    assert all(float(row[f"rows_per_second.{t}"]) > 0 for t in ("names", "answers", "text", "mood"))


def test_equal_computations_share_their_fastest_timing(sweep_file):
    def noisy(lr, epoch):
        return ("large", 0.01 * epoch, "A") if lr == 0.3 else ("s", 0.01 * lr * epoch, "A")

    sweep = timed(sweep_file(GRID), noisy)
    assert column("rows_per_second") == pytest.approx([50, 500, 500])
    assert column("rows_per_second.sts") == pytest.approx([100 / 3, 1000 / 3, 1000 / 3])
    assert [plot.what.split(": ")[1] for plot in plots_of(sweep)] == ["#1, #2"] * 2


def test_speeds_of_other_hardware_are_left_out(sweep_file):
    where = {0.1: ("a", 0.01, "A"), 0.2: ("b", 0.02, "A"), 0.3: ("c", 0.001, "B")}
    timed(sweep_file(GRID), lambda lr, epoch: where[lr])
    assert column("rows_per_second") == [None, 25, 50]
    assert (column("hardware"), column("megabytes")) == ([None, "A", "A"], [4] * 3)


def test_an_arm_without_a_scored_task_has_no_speed_to_compare(sweep_file):
    file = sweep_file("space: {train_tasks: [[sst], [sst, sts]]}\nsearch: {method: grid}")
    history = timed(file, lambda lr, epoch: ("a", 0.01, "A")).history
    assert column("rows_per_second") == [100, 100]  # of sst alone, as the score is
    assert sorted(map(bool, column("rows_per_second.sts"))) == [False, True]
    history.launch.terms["sts"] = history.launch.terms["sst"]
    costs = RunCosts(history)
    assert [costs.of(each).rows_per_second for each in history.configs] == [None, 50]


@pytest.mark.parametrize("more", [[], ["search.seeds=2", "search.confirm=1"]])
def test_the_terminal_shows_them_within_80_columns(sweep_file, more):
    sweep = timed(sweep_file(GRID), lambda lr, epoch: ("abc", 4e-5, "A100"), *more)
    console = Console(file=io.StringIO(), width=80, soft_wrap=True)
    show_ranking(console, sweep.history, winners_standing(sweep.folder, sweep.history))
    table, notes = console.file.getvalue().split("\n\n")[-2:]
    assert max(map(len, table.splitlines())) <= 80 and "on A100" in notes
    assert len(re.findall(r"3 M\D+12\D+12,000", table)) == 3


def test_runs_side_by_side_the_notebook_and_the_report_show_them(sweep_file, capsys):
    timed(sweep_file(GRID), lambda lr, epoch: ("abc", 0.001, "<A>"))
    timed(sweep_file(GRID), lambda lr, epoch: ("a", 0.01, "B"), out="other")
    assert main(["results", "run", "other"]) == main(["report", "run"]) == 0
    text, page = capsys.readouterr().out, Path("run/report.html").read_text()
    assert re.search(r"params +3 M +1 M\nMB +12 +4\nrows/s +500 +50\n", text)
    assert "different hardware" in text and "The score against speed" in page
    for each in (page, mtsweep.load_run("run")._repr_html_()):
        assert ">3 M</td>" in each and "&lt;A&gt;" in each


def test_the_front_takes_no_gain_within_the_tolerance():
    scores, costs = [0.9, 0.8, 0.7, 0.7, 0.6], [10, 9.5, 5, 2, 3]
    assert pareto_front(scores, costs, 0.1) == [0, 3]
    assert pareto_front(scores, costs, 0) == [0, 1, 3]
