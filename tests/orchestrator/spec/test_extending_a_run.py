"""A file that extends a run takes the run's data folder only with the run's task set."""

import shutil
from pathlib import Path

import pytest
from offline import OfflineSweep, by_lr

from orchestrator.launch import SweepRequest
from orchestrator.run.folder import read_past_run
from orchestrator.spec.sweep import load_sweep


@pytest.mark.parametrize(
    ("keys", "overrides", "folder"),
    [("", [], "old"), ("tasks: new/small.yaml", [], "new"), ("", ["tasks=new/small.yaml"], "new")],
)
def test_another_task_set_reads_its_own_folder(sweep_file, task_file, keys, overrides, folder):
    for name in ("old", "new"):
        shutil.copytree(task_file.parent, name)
    sweep = OfflineSweep(file := sweep_file())
    sweep.request = SweepRequest(str(file), data_dir=Path("old"), out="run")
    sweep.mock(by_lr)
    Path("next.yaml").write_text(f"extends: run\n{keys}")
    task_set = load_sweep("next.yaml", overrides, read_run=read_past_run).task_set
    source = task_set.load(["sst"])["sst"].train.source.name
    assert source == str(Path(folder, "sample/sst-train.tsv").resolve())
