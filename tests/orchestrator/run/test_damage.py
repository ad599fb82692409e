"""A damaged file is made again from what is whole, and the run ends as an unbroken one."""

import re
import shutil
from pathlib import Path

import pytest
from offline import Killed, OfflineSweep, results

import mtsweep
from mtmodel.training.checkpoints import CheckpointClock
from orchestrator.cli import main

TWO = "trial: {epochs: 2}\nspace: {lr: [1e-2, 1e-6]}\nsearch: {method: grid, pruner: asha}"


def cut_short(pattern, share=0.5):
    files = list(Path("run").glob(pattern))
    assert files
    for file in files:
        file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])


def outcome(folder="run"):
    rows = [row | {"train_seconds": 0, "rows_per_second": 0} for row in results(folder)]
    return rows, {file.name: file.read_bytes() for file in Path(folder, "best").iterdir()}


@pytest.mark.parametrize(
    ("pattern", "share"),
    [("epoch-1.safetensors", 0.5), ("*.training.safetensors", 0), ("*.npz", 0.5)],
)
def test_a_trial_with_a_damaged_checkpoint_starts_over(sweep_file, pattern, share):
    file = sweep_file("trial: {epochs: 2}")
    OfflineSweep(file).train(epochs=1)
    cut_short(f"trials/*/{pattern}", share)
    OfflineSweep(file).train()
    OfflineSweep(file, out="unbroken").train()
    assert outcome() == outcome("unbroken")


@pytest.mark.parametrize(
    ("pattern", "is_within"), [("progress.safetensors", False), ("*.training.safetensors", True)]
)
def test_of_two_checkpoints_the_whole_one_is_used(sweep_file, monkeypatch, pattern, is_within):
    file = sweep_file("trial: {epochs: 2}")

    def kill(epochs_done):
        if epochs_done > 1.6:
            raise Killed

    with monkeypatch.context() as patch:
        patch.setattr(CheckpointClock, "is_due", lambda clock: True)
        first = OfflineSweep(file)
        first.progress = kill
        first.train()
    cut_short(f"trials/*/{pattern}")
    second, steps = OfflineSweep(file), []
    second.progress = steps.append
    second.train()
    assert (steps[0] > 1, steps[0] > 1.6) == (True, is_within)
    OfflineSweep(file, out="unbroken").train()
    assert outcome() == outcome("unbroken")


def test_damaged_features_are_computed_again(sweep_file):
    file = sweep_file("trial: {frozen_epochs: 2, epochs: 1}")
    OfflineSweep(file).train(epochs=1)
    cut_short("features/*/*")
    OfflineSweep(file).train()
    OfflineSweep(file, out="unbroken").train()
    assert outcome() == outcome("unbroken")


def test_each_file_of_best_is_made_again_without_training(sweep_file):
    file = sweep_file("trial: {epochs: 1}")
    OfflineSweep(file).train()
    whole = outcome()
    for number, name in enumerate(sorted(whole[1])):
        cut_short(f"best/{name}", share=number % 2 / 2)
        assert (OfflineSweep(file).train().trained, outcome()) == ([], whole)


def test_a_kept_trials_weights_come_back_from_best(sweep_file, capfd):
    file = sweep_file("trial: {epochs: 1}")
    OfflineSweep(file).train()
    cut_short("trials/*/*.safetensors")
    assert main(["export", "run", "-o", "model"]) == 2
    assert "epoch-1.safetensors is damaged" in capfd.readouterr().err
    assert OfflineSweep(file).train().trained == []
    assert main(["export", "run", "-o", "model"]) == 0
    assert {each.name: each.read_bytes() for each in Path("model").iterdir()} == outcome()[1]


@pytest.mark.parametrize("pattern", ["**/*.safetensors", "trials/*/*.npz"])
def test_a_complete_trial_with_no_whole_copy_is_trained_again(sweep_file, pattern):
    file = sweep_file(TWO)
    OfflineSweep(file).train()
    whole = outcome()
    cut_short(pattern)
    assert OfflineSweep(file).train().trained
    assert outcome() == whole


def test_a_trial_that_is_trained_again_is_not_pruned_by_later_ones(sweep_file):
    file = sweep_file("space: {lr: [0.1, 0.7, 0.8, 0.9]}\nsearch: {method: grid, pruner: asha}")

    def statuses():
        sweep = OfflineSweep(file).mock(lambda settings, epoch: settings["lr"])
        return {trial.id: trial.status for trial in sweep.history.trials.values()}

    before = statuses()
    cut_short(f"trials/{next(iter(before))}/*.npz")
    assert statuses() == before and before[next(iter(before))] == "complete"


def test_an_ablation_with_damaged_predictions_gets_the_same_effects(sweep_file):
    study = "search: {seeds: 2}\nablation: {steps: {rate: {none: {lr: 1e-9}}}}"
    file = sweep_file(f"trial: {{epochs: 1}}\n{study}")
    first = OfflineSweep(file).train()
    cut_short(f"trials/{first.trained[0]}/*.npz")
    again = OfflineSweep(file).train()
    assert (again.trained, again.history.effects) == (first.trained[:1], first.history.effects)


def test_loading_a_damaged_model_names_the_file_and_the_remedy(sweep_file):
    OfflineSweep(sweep_file("trial: {epochs: 1}")).train()
    shutil.copytree("run/best", "whole")
    for name in {each.name for each in Path("whole").iterdir()} - {"README.md"}:
        for share in (0.5, 0, *[None] * (name != "config.json")):
            Path("run/best", name).unlink() if share is None else cut_short(f"best/{name}", share)
            for folder in ("run", "run/best"):
                message = f"best/{re.escape(name)} is damaged.*makes it again"
                with pytest.raises(mtsweep.InputError, match=message):
                    mtsweep.load_model(folder)
            shutil.copy(f"whole/{name}", "run/best")
