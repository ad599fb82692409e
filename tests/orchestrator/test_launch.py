"""Whole launches, with real training but no Ray."""

import csv
import gc
import shutil
import signal
import weakref
from pathlib import Path

import pytest
import torch
from offline import TWENTY, ManualSweep, OfflineSweep, results, trials_with_weights
from support import distance, saved_weights

import mtsweep
from mtmodel.training.loop import Training


def test_frozen_features_stay_until_the_run_has_finished(sweep_file):
    file = sweep_file("trial: {frozen_epochs: 1, epochs: 1}\nspace: {lr: [1e-2, 1e-3]}")
    OfflineSweep(file).train(epochs=1)
    stored = {each: each.stat().st_ino for each in Path("run/features").glob("*/*")}
    OfflineSweep(file).train(epochs=2)
    assert stored and stored == {e: e.stat().st_ino for e in Path("run/features").glob("*/*")}
    OfflineSweep(file).train()
    assert not Path("run/features").exists()


def test_a_winner_whose_model_is_gone_is_trained_again_unless_best_has_it(sweep_file):
    file = sweep_file("search: {seeds: 2}")
    OfflineSweep(file).train()
    winner, weights = trials_with_weights().pop(), saved_weights("run/best")
    shutil.rmtree(f"run/trials/{winner}")
    assert OfflineSweep(file).train().trained == []
    shutil.rmtree("run/best")
    again = OfflineSweep(file).train()
    assert (again.trained, again.outcome.notes) == ([winner], [])
    assert distance(saved_weights("run/best"), weights) == 0


def test_twelve_trials_leave_no_model_in_memory_even_if_one_runs_out(sweep_file, monkeypatch):
    sweep, weights, alive = (
        ManualSweep(sweep_file(TWENTY), "search.trials=12", "trial.epochs=1"),
        [],
        [],
    )
    plain_begin = Training.begin

    def begin(training, *others, **options):
        alive.append(sum(each() is not None for each in weights))
        weights.append(weakref.ref(training.model.encoder.words.weight))
        plain_begin(training, *others, **options)
        if len(weights) == 5:
            raise torch.OutOfMemoryError("mocked")

    monkeypatch.setattr(Training, "begin", begin)
    gc.disable()  # a GPU's memory cannot wait for the collector
    try:
        with pytest.raises(torch.OutOfMemoryError):
            sweep.train()
        sweep.coordinator.trial_broke(sweep.trained[-1], "failed", "out of memory")
        sweep.train()
    finally:
        gc.enable()
    statuses = [trial.status for trial in sweep.history.trials.values()]
    assert (statuses.count("complete"), statuses[4]) == (11, "failed")
    assert max(alive) <= 2 and alive[-1] == alive[6]


GRID = """
trial: {epochs: 6, clip: null, per_task.sts.loss: mse, schedule: constant}
space: {optimizer: {sgd: {lr: [1e20]}, adamw: {lr: [3e-2, 1e-6]}}}
search: {method: grid, seeds: 2}
"""


def test_the_collected_files_agree_and_the_export_reproduces_its_scores(sweep_file, tmp_path):
    class EndsBadly(OfflineSweep):
        def epoch_ended(self, report):
            report.dev.update(dict.fromkeys(report.dev, 0.0) if report.epoch == 6 else {})
            return super().epoch_ended(report)

    sweep = EndsBadly(sweep_file(GRID)).train()
    rows = results()
    assert [row["status"] for row in rows] == ["complete"] * 4 + ["diverged"] * 2
    assert [row["score"] for row in rows[:4]] == sorted(
        (row["score"] for row in rows[:4]), reverse=True
    )
    assert (rows[-1]["score"], rows[-1]["dev.sst"], rows[-1]["params.lr"]) == (None, None, 1e20)
    assert (rows[0]["examples"], rows[0]["train_seconds"] > 0) == (6 * 141, True)

    with Path("run/leaderboard.csv").open() as file:
        board = list(csv.DictReader(file))
    assert [(row["rank"], row["seeds"]) for row in board] == [("1", "2"), ("2", "2"), ("", "0")]
    seeds = [row for row in rows if row["config"] == board[0]["config"]]
    assert float(board[0]["score"]) == pytest.approx((seeds[0]["score"] + seeds[1]["score"]) / 2)
    assert board[0]["best_trial"] == seeds[0]["trial"]
    assert seeds[0]["epoch"] < 6, "so that the weights of the last epoch would be the wrong ones"

    model = mtsweep.load_model(shutil.move("run/best", tmp_path / "elsewhere"))
    for name, task in sweep.plan.tasks.items():
        assert model.score(name, task.dev) == seeds[0][f"dev.{name}"]


def test_a_launch_gives_back_the_run_and_leaves_the_process_alone(sweep_file, capfd):
    handlers = list(map(signal.getsignal, (signal.SIGINT, signal.SIGTERM)))
    cut_short, whole = (OfflineSweep(sweep_file()).train(epochs).outcome for epochs in (1, None))
    assert (cut_short.is_finished, whole.is_finished) == (False, True)
    assert [len(trial.epochs) for trial in whole.history.trials.values()] == [3]
    assert mtsweep.load_run(str(whole.folder.root)).winner["best_trial"] in whole.history.trials
    assert list(map(signal.getsignal, (signal.SIGINT, signal.SIGTERM))) == handlers
    assert capfd.readouterr().out == ""
