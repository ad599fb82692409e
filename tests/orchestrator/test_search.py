import math
import statistics
from collections import Counter
from pathlib import Path

import pytest
from offline import ManualSweep, OfflineSweep

from orchestrator.run.ranking import rank_configs, winner_of
from orchestrator.schedule.forecast import Forecast

LR_RANGE = "space: {lr: {low: 1e-6, high: 1, log: true}}\n"


def peak_at_1e_4(settings, epoch):
    return 1 - abs(math.log10(settings["lr"]) + 4) / 10


def by_lr(settings, epoch):
    return settings["lr"]


def statuses(sweep):
    return [trial.status for trial in sweep.history.trials.values()]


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


def test_asha_keeps_the_top_share_of_those_that_reached_a_rung(sweep_file):
    file = sweep_file(
        "trial: {epochs: 5, frozen_epochs: 2}\nspace: {lr: [0.5, 0.4, 0.6, 0.55, 0.1, 0.7]}\n"
        "search: {method: grid, pruner: asha, grace: 2, reduction: 2, seeds: 2}"
    )
    configs = OfflineSweep(file).mock(by_lr).history.configs.values()
    epochs = [[len(trial.epochs) for trial in config.trials.values()] for config in configs]
    # The rungs are fine-tuning epochs 2 and 4, after 2 frozen ones. Survivors get seed two.
    assert epochs == [[7, 7], [4], [7, 7], [7, 7], [4], [7, 7]]


def test_a_trial_is_never_pruned_at_its_last_epoch(sweep_file):
    file = sweep_file(
        "trial: {epochs: 1}\nspace: {lr: [0.9, 0.1]}\nsearch: {method: grid, pruner: asha}"
    )
    assert statuses(OfflineSweep(file).mock(by_lr)) == ["complete", "complete"]


def test_more_seeds_add_only_the_new_trials(sweep_file):
    file = sweep_file("space: {lr: [0.1, 0.2]}\nsearch: {method: grid}")
    OfflineSweep(file).mock(by_lr)
    sweep = OfflineSweep(file, "search.seeds=3").mock(by_lr)
    assert [sweep.history.trials[trial].seed for trial in sweep.trained] == [1, 2, 1, 2]


def test_the_best_epoch_counts_not_the_last(sweep_file):
    curves = {0.1: [0.6, 0.8, 0.5], 0.2: [0.6, 0.7, 0.7]}
    file = sweep_file("space: {lr: [0.2, 0.1]}\nsearch: {method: grid}")
    sweep = OfflineSweep(file).mock(lambda settings, epoch: curves[settings["lr"]][epoch - 1])
    best = winner_of(sweep.history).best
    assert (best.epoch, best.score, best.dev["sts"]) == (2, pytest.approx(0.8), 0.8)


def test_configurations_rank_by_their_mean_and_lucky_survivors_rank_below(sweep_file):
    scores = {0.1: [0.9, 0.1], 0.2: [0.5, 0.7], 0.3: [0.99, None], 0.4: [None, None]}
    file = sweep_file("space: {lr: [0.4, 0.3, 0.1, 0.2]}\nsearch: {method: grid, seeds: 2}")

    def score_of(settings, epoch):
        return (
            1.0
            if settings["lr"] == 0.4 and epoch == 1
            else scores[settings["lr"]][settings["seed"]]
        )

    history = OfflineSweep(file).mock(score_of).history
    ranked = [(each.config.point["lr"], each.status, each.score) for each in rank_configs(history)]
    assert ranked == [
        (0.2, "complete", pytest.approx(0.6)),
        (0.1, "complete", pytest.approx(0.5)),
        (0.3, "partial", pytest.approx(0.99)),
        (0.4, "diverged", None),
    ]
    assert rank_configs(history)[0].spread == pytest.approx(statistics.stdev([0.5, 0.7]))
    assert winner_of(history).seed == 1


def test_a_failed_trial_is_tried_again_by_the_next_launch_only(sweep_file):
    file = sweep_file()
    coordinator = ManualSweep(file).coordinator
    trial = coordinator.next_trial().trial
    coordinator.trial_broke(trial, "failed", "out of memory")
    assert not coordinator.has_work()
    assert OfflineSweep(file).mock(by_lr).trained == [trial]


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


def test_time_left_follows_the_pace_so_far(sweep_file):
    sweep = ManualSweep(
        sweep_file("space: {lr: [0.1, 0.2, 0.3]}\nsearch: {method: grid, seeds: 2}")
    )
    forecast = Forecast(sweep.coordinator)
    assert (forecast.at(0).left, forecast.at(0).seconds_left) == (6, None)
    sweep.mock(by_lr, trials=1)
    forecast.at(100)
    sweep.mock(by_lr, trials=3)
    assert forecast.at(120).seconds_left == pytest.approx(30)
