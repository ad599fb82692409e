"""Which configurations a search tries."""

import math
import statistics
from collections import Counter
from pathlib import Path

import pytest
from offline import ManualSweep, OfflineSweep, by_lr, statuses

from orchestrator.run.ranking import winner_of

GRID = "space: {lr: [0.1, 0.2, 0.3, 0.9, 0.8]}\nsearch: {method: grid, keep: 1}"


def test_a_time_limit_leaves_room_for_the_fresh_seeds(sweep_file):
    sweep = ManualSweep(sweep_file(GRID), "search.confirm=1").mock(by_lr, trials=2)
    sweep.history.trials[sweep.trained[0]].seconds = 10
    for seconds_left, is_cut_short in ((60, False), (40, True)):
        sweep.coordinator.queue.reserve_time(seconds_left, concurrent=1)
        assert sweep.coordinator.queue.is_cut_short == is_cut_short
    assert [each.role for each in sweep.mock(by_lr).history.trials.values()][2:] == ["confirm"] * 3


LR_RANGE = "space: {lr: {low: 1e-6, high: 1, log: true}}\n"


def peak_at_1e_4(settings, epoch):
    return 1 - abs(math.log10(settings["lr"]) + 4) / 10


def test_a_grid_covers_each_point_once_with_each_seed(sweep_file):
    file = sweep_file(
        "trial: {seed: 7}\nsearch: {method: grid, seeds: 2}\n"
        "space: {optimizer: {adamw: {lr: [0.1, 0.2]}, sgd: }, head_layers: {low: 1, high: 2}}"
    )
    sweep = OfflineSweep(file).mock(by_lr)
    assert len(sweep.points()) == len({str(point) for point in sweep.points()}) == 6
    assert {"optimizer": "sgd", "head_layers": 2} in sweep.points()
    assert Counter(trial.seed for trial in sweep.history.trials.values()) == {7: 6, 8: 6}
    assert set(statuses(sweep)) == {"complete"}


@pytest.mark.parametrize("method", ["tpe", "random", "grid"])
def test_a_small_space_is_used_up_without_repeats_or_impossible_points(sweep_file, method):
    file = sweep_file(
        "space: {sampling: [joint, annealed, round_robin], balancing: [sum, pcgrad], "
        f"frozen_lr: [0.1, 0.2]}}\nsearch: {{method: {method}, trials: 20}}"
    )
    sweep = OfflineSweep(file).mock(by_lr)
    assert len(sweep.trained) == sweep.plan.configurations == 4
    assert sweep.outcome.is_finished and "only 4 different" in sweep.outcome.notes[0]


def test_asking_for_work_proposes_nothing(sweep_file):
    sweep = ManualSweep(sweep_file(LR_RANGE))
    records = sorted(Path("run/ledger").iterdir())
    assert sweep.coordinator.has_work() and not sweep.history.configs
    assert sorted(Path("run/ledger").iterdir()) == records


def test_impossible_points_cost_no_budget(sweep_file):
    file = sweep_file(
        "trial: {balancing: pcgrad}\nsearch: {method: random, trials: 8}\n"
        "space: {sampling: [joint, annealed, round_robin], lr: {low: 0.1, high: 0.9}}"
    )
    assert [point["sampling"] for point in OfflineSweep(file).mock(by_lr).points()] == ["joint"] * 8


def test_tpe_homes_in_where_random_does_not(sweep_file):
    def late_misses(method):
        file = sweep_file(LR_RANGE + f"search: {{method: {method}, trials: 40, pruner: none}}")
        points = OfflineSweep(file, out=method).mock(peak_at_1e_4).points()
        return statistics.median(1 - peak_at_1e_4(point, 1) for point in points[20:])

    assert late_misses("tpe") < late_misses("random") / 2


def test_tpe_first_tries_the_files_own_settings(sweep_file):
    file = sweep_file("space: {lr: {low: 1e-3, high: 1}, pooling: [cls, max, mean]}")
    assert OfflineSweep(file).mock(by_lr, trials=1).points() == [{"lr": 0.01, "pooling": "mean"}]


@pytest.mark.parametrize("method", ["tpe", "random"])
def test_a_continued_search_is_the_unbroken_one(sweep_file, method):
    file = sweep_file(LR_RANGE + f"search: {{method: {method}, trials: 12}}")
    unbroken = OfflineSweep(file, out="unbroken").mock(peak_at_1e_4)
    OfflineSweep(file).mock(peak_at_1e_4, trials=4)
    OfflineSweep(file, "search.trials=8").mock(peak_at_1e_4)
    continued = OfflineSweep(file).mock(peak_at_1e_4)
    assert continued.points() == unbroken.points()
    assert statuses(continued) == statuses(unbroken)
    assert continued.trained == unbroken.trained[8:]
    assert OfflineSweep(file).mock(peak_at_1e_4).trained == []
    reseeded = OfflineSweep(file, "search.seed=1", out="reseeded").mock(peak_at_1e_4)
    assert reseeded.points()[1:] != unbroken.points()[1:]


def test_more_seeds_add_only_the_new_trials(sweep_file):
    file = sweep_file("space: {lr: [0.1, 0.2]}\nsearch: {method: grid}")
    OfflineSweep(file).mock(by_lr)
    sweep = OfflineSweep(file, "search.seeds=3").mock(by_lr)
    assert [sweep.history.trials[trial].seed for trial in sweep.trained] == [1, 2, 1, 2]


@pytest.mark.parametrize("method", ["tpe", "random", "grid"])
def test_start_from_tries_a_runs_best_first(sweep_file, method):
    space = "space: {lr: [0.1, 0.2, 0.3, 0.4, 0.5], pooling: [cls, max]}\n"
    earlier = sweep_file(
        "space: {lr: [0.1, 0.4, 0.2, 0.5]}\nsearch: {method: grid}", name="earlier"
    )
    OfflineSweep(earlier, "trial.pooling=max", out="earlier").mock(by_lr)
    file = sweep_file(space + f"search: {{method: {method}, trials: 5, start_from: earlier}}")
    points = OfflineSweep(file).mock(by_lr).points()
    assert points[:3] == [{"lr": lr, "pooling": "max"} for lr in (0.5, 0.4, 0.2)]
    assert len(points) == 5


def test_extending_a_run_starts_from_its_winner(sweep_file, tmp_path):
    file = sweep_file(
        "space: {lr: [0.1, 0.3, 0.2]}\nsearch: {method: grid, seeds: 2}\nscore: course"
    )
    earlier = OfflineSweep(file).mock(lambda settings, _: settings["lr"] + settings["seed"] / 100)
    (tmp_path / "again.yaml").write_text("extends: run")
    again = OfflineSweep("again.yaml", out="again").mock(by_lr)
    assert again.trained == [winner_of(earlier.history).id]
