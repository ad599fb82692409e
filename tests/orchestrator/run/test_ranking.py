"""Which configuration wins."""

import statistics

import pytest
from offline import OfflineSweep, by_lr, leader

import mtsweep
from orchestrator.cli import main
from orchestrator.run.ranking import rank_configs, winner_of

GRID = "space: {lr: [0.1, 0.2, 0.3, 0.9, 0.8]}\nsearch: {method: grid, keep: 1}"


def test_an_old_confirmation_does_not_beat_a_new_leader(sweep_file):
    OfflineSweep(sweep_file(GRID), "search.trials=3", "search.confirm=3").mock(lambda s, _: s["lr"])
    OfflineSweep(sweep_file(GRID)).mock(by_lr)
    assert leader() == 0.9


def test_more_fresh_seeds_keep_the_confirmed_winner(sweep_file):
    def score_of(settings, epoch):
        return settings["lr"] if settings["seed"] == 0 or settings["lr"] < 0.5 else 0.1

    for more in (["search.trials=3"], [], ["search.confirm_seeds=4"]):
        OfflineSweep(sweep_file(GRID), "search.confirm=1", *more).mock(score_of)
        assert leader() == 0.3


def test_the_leader_stays_while_more_seeds_are_trained(sweep_file):
    OfflineSweep(sweep_file(GRID)).mock(by_lr)
    while OfflineSweep(sweep_file(GRID), "search.seeds=3").mock(by_lr, trials=1).trained:
        assert leader() == 0.9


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


def test_fresh_seeds_unseat_a_lucky_winner(sweep_file, capsys):
    def score_of(settings, epoch):
        return settings["lr"] + 0.5 * ((settings["lr"], settings["seed"]) == (0.3, 0))

    file = sweep_file("space: {lr: [0.1, 0.2, 0.3, 0.4]}\nsearch: {method: grid, confirm: 2}")
    assert len(OfflineSweep(file).mock(score_of).trained) == 4 + 2 * 3
    board = mtsweep.load_run("run").leaderboard.to_pylist()
    assert [row["params.lr"] for row in board] == [0.4, 0.3, 0.2, 0.1]
    assert [row["score"] for row in board] == pytest.approx([0.4, 0.8, 0.2, 0.1])
    assert [row["confirmed"] for row in board] == pytest.approx([0.4, 0.3, None, None])
    main(["results", "run"])
    assert "mean dev score over fresh seeds" in capsys.readouterr().out
    assert OfflineSweep(file).mock(score_of).trained == []
