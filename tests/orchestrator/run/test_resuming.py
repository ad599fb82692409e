"""A run that was killed ends as the unbroken one."""

import errno
import shutil
from pathlib import Path

import pytest
from offline import ManualSweep, OfflineSweep, by_lr, results
from support import distance, saved_weights


def test_a_save_that_finds_the_disk_full_leaves_the_earlier_checkpoint(sweep_file, monkeypatch):
    file = sweep_file()
    OfflineSweep(file).train(epochs=1)

    def fill(tensors, path, notes):
        path.write_bytes(b"cut short")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr("mtmodel.training.checkpoints.save_file", fill)
        OfflineSweep(file).train()
    sweep = ManualSweep(file)
    assert sweep.coordinator.next_trial().epochs_done == 1
    OfflineSweep(file).train()
    OfflineSweep(file, out="unbroken").train()
    assert distance(saved_weights("run/best"), saved_weights("unbroken/best")) == 0


def test_what_a_killed_writer_left_is_cleared(sweep_file):
    sweep = OfflineSweep(sweep_file()).mock(by_lr)
    left = [
        Path(f"run/{part}/.{'a' * 32}.partial") for part in ("ledger", f"trials/{sweep.trained[0]}")
    ]
    left[0].write_text("{")
    left[1].mkdir()
    (left[1] / ".tmpAb12Cd").write_text("safetensors' own")
    assert OfflineSweep(sweep_file()).mock(by_lr).trained == []
    assert not any(file.exists() for file in left)


@pytest.mark.parametrize("epochs_between_kills", [pytest.param(1, marks=pytest.mark.slow), 4])
def test_a_run_killed_again_and_again_ends_as_the_unbroken_one(sweep_file, epochs_between_kills):
    file = sweep_file("space: {lr: [3e-2, 1e-6, 1e-2]}\nsearch: {method: grid, pruner: asha}")
    OfflineSweep(file, out="unbroken").train()
    launches = 0
    while OfflineSweep(file).train(epochs_between_kills).trained:
        launches += 1

    def timeless(rows):
        return [row | {"train_seconds": 0, "rows_per_second": 0} for row in rows]

    assert launches > 1
    assert timeless(results()) == timeless(results("unbroken"))
    assert distance(saved_weights("run/best"), saved_weights("unbroken/best")) == 0


def test_a_trial_whose_checkpoint_is_gone_starts_over(sweep_file):
    file = sweep_file()
    OfflineSweep(file).train(epochs=2)
    shutil.rmtree("run/trials")
    (trial,) = OfflineSweep(file).train().history.trials.values()
    assert [epoch.epoch for epoch in trial.epochs] == [1, 2, 3]
