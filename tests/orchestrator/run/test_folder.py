"""Choosing and opening a run folder."""

import json
import shutil
from pathlib import Path

import pytest
from offline import OfflineSweep

from mtmodel.common.errors import InputError
from orchestrator.plan.definition import definition_of
from orchestrator.plan.plan import make_plan
from orchestrator.run.folder import RunFolder, choose_folder
from orchestrator.spec.sweep import load_sweep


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


def test_the_default_folder_is_numbered_for_other_settings(sweep_file):
    def claim(lr):
        definition = definition_of(make_plan(load_sweep(str(sweep_file()), [f"trial.lr={lr}"])))
        folder = choose_folder(None, "a-b", definition)
        folder.claim(definition)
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
