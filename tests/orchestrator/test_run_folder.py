"""The ledger, the lease and the collected files, with real training but no Ray."""

import csv
import itertools
import json
import shutil
import subprocess
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from offline import OfflineSweep
from support import distance, saved_weights

import mtsweep
from mtmodel.common.errors import InputError
from mtmodel.common.storage import Location
from orchestrator.run.folder import RunFolder, choose_folder
from orchestrator.run.lease import STALE_SECONDS, Lease, LeaseLost

GRID = """
trial: {epochs: 6, clip: null, per_task.sts.loss: mse, schedule: constant}
space: {optimizer: {sgd: {lr: [1e20]}, adamw: {lr: [3e-2, 1e-6]}}}
search: {method: grid, seeds: 2}
"""


def results(folder="run"):
    return pq.read_table(f"{folder}/results.parquet").to_pylist()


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


@pytest.mark.parametrize("epochs_between_kills", [1, 4])
def test_a_run_killed_again_and_again_ends_as_the_unbroken_one(sweep_file, epochs_between_kills):
    file = sweep_file("space: {lr: [3e-2, 1e-6, 1e-2]}\nsearch: {method: grid, pruner: asha}")
    OfflineSweep(file, out="unbroken").train()
    launches = 0
    while OfflineSweep(file).train(epochs_between_kills).trained:
        launches += 1

    def timeless(rows):
        return [row | {"train_seconds": 0} for row in rows]

    assert launches > 1
    assert timeless(results()) == timeless(results("unbroken"))
    assert distance(saved_weights("run/best"), saved_weights("unbroken/best")) == 0


def test_a_trial_whose_checkpoint_is_gone_starts_over(sweep_file):
    file = sweep_file()
    OfflineSweep(file).train(epochs=2)
    shutil.rmtree("run/trials")
    (trial,) = OfflineSweep(file).train().history.trials.values()
    assert [epoch.epoch for epoch in trial.epochs] == [1, 2, 3]


def test_a_named_folder_refuses_other_settings_and_says_what_changed(sweep_file):
    file = sweep_file()

    def launch(*overrides, **options):
        OfflineSweep(file, *overrides, **options).mock(None, trials=0)

    launch()
    launch("search.seeds=2", "workers.per_trial=2", "trial.pooling=mean")
    with pytest.raises(InputError, match=r"trial.lr: 0.01 -> 0.5"):
        launch("trial.lr=0.5")
    with pytest.raises(InputError, match="holds other files"):
        launch(out=".")


def test_the_default_folder_is_numbered_for_other_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def claim(lr):
        folder = choose_folder(None, "a-b", {"lr": lr})
        folder.claim({"lr": lr})
        return folder.root.name

    assert [claim(lr) for lr in "12312"] == ["a-b", "a-b-2", "a-b-3", "a-b", "a-b-2"]
    shutil.rmtree("runs/a-b")
    shutil.rmtree("runs/a-b-2")
    assert claim("3") == "a-b-3"


def test_a_gap_in_the_ledger_and_a_newer_format_are_refused(sweep_file):
    folder = OfflineSweep(sweep_file()).mock(lambda *_: 0.5).folder
    Path("run/ledger/00000004.json").unlink()
    with pytest.raises(InputError, match=r"00000004\.json is missing or damaged"):
        folder.history()
    Path("run/run.json").write_text(json.dumps({"format_version": 999}))
    with pytest.raises(InputError, match="newer mtsweep"):
        RunFolder(folder.root).history()


def test_a_folder_has_one_writer(tmp_path):
    leases = Location.of(tmp_path)
    with Lease(leases) as first:
        with pytest.raises(InputError, match="in use by process"), Lease(leases):
            pass
        first.check()
    assert leases.children() == []


def test_a_dead_writers_lease_is_not_in_the_way(tmp_path):
    script = (
        "import os, sys; from mtmodel.common.storage import Location;"
        "from orchestrator.run.lease import Lease;"
        "Lease(Location.of(sys.argv[1])).__enter__(); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    (dead,) = tmp_path.iterdir()
    with Lease(Location.of(tmp_path)):
        assert not dead.exists()


def test_a_stalled_writer_is_replaced_and_then_may_not_write(tmp_path, monkeypatch):
    leases, now = Location.of(tmp_path), time.time()
    with Lease(leases) as stalled:
        monkeypatch.setattr(time, "time", lambda: now + 2 * STALE_SECONDS)
        with Lease(leases), pytest.raises(LeaseLost):
            stalled.check()


@pytest.mark.parametrize("is_alive", [True, False])
def test_on_another_machine_only_the_heartbeat_tells(tmp_path, monkeypatch, is_alive):
    monkeypatch.setattr("orchestrator.run.lease.BEAT_SECONDS", 0.05 if is_alive else 0.6)
    monkeypatch.setattr("orchestrator.run.lease.STALE_SECONDS", 20 if is_alive else 0.2)
    leases = Location.of(tmp_path)
    with Lease(leases) as first:
        if not is_alive:
            first._released.set()
        monkeypatch.setattr("orchestrator.run.lease._pid_space", itertools.count().__next__)
        with (
            pytest.raises(InputError, match="in use") if is_alive else nullcontext(),
            Lease(leases),
        ):
            assert len(leases.children()) == 1
