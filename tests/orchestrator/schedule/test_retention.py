"""Which models stay on the disk."""

from pathlib import Path

from offline import TWENTY, ManualSweep, OfflineSweep, by_lr, leader, trials_with_weights

import mtsweep


def test_only_the_best_models_stay_and_every_trial_keeps_its_results(sweep_file):
    sweep, most = OfflineSweep(sweep_file(TWENTY), "search.seeds=2"), []
    sweep.mock(lambda *arguments: most.append(len(trials_with_weights())) or by_lr(*arguments))
    board = mtsweep.load_run("run").leaderboard.to_pylist()
    assert trials_with_weights() == {row["best_trial"] for row in board[:2]}
    assert max(most) == 2 + 2  # and the running trial, and its configuration's other seed
    assert len(board) == 20 and len(list(Path("run/trials").glob("*/*.npz"))) == 40


def test_of_two_seeds_that_tie_the_ranked_one_keeps_its_model(sweep_file):
    sweep = ManualSweep(sweep_file("trial: {epochs: 1}\nsearch: {seeds: 2}"))
    first, second = sweep.coordinator.next_trial(), sweep.coordinator.next_trial()
    for assignment in (second, first):
        sweep.mock_epoch(assignment, 1, lambda *_: 0.5)
    (row,) = mtsweep.load_run("run").leaderboard.to_pylist()
    assert trials_with_weights() == {row["best_trial"]} == {first.trial}


GRID = "space: {lr: [0.1, 0.2, 0.3, 0.9, 0.8]}\nsearch: {method: grid, keep: 1}"


def test_a_leader_with_a_failed_seed_keeps_its_model_for_the_next_launch(sweep_file):
    sweep = ManualSweep(sweep_file(GRID), "search.seeds=2").mock(by_lr, trials=6)
    sweep.coordinator.trial_broke(sweep.coordinator.next_trial().trial, "failed", "lost")
    sweep.mock(by_lr)
    assert leader() == 0.8
    OfflineSweep(sweep_file(GRID), "search.seeds=2").mock(by_lr)
    assert leader() == 0.9


def test_failed_trials_keep_their_state_but_only_a_few(sweep_file):
    sweep = ManualSweep(sweep_file(TWENTY))
    while assignment := sweep.coordinator.next_trial():
        sweep.mock_epoch(assignment, 1, by_lr)
        sweep.coordinator.trial_broke(assignment.trial, "failed", "out of memory")
    assert (len(sweep.history.trials), len(trials_with_weights())) == (20, 2)
