"""The disk space that a run needs."""

from pathlib import Path

import pytest
from offline import TWENTY, OfflineSweep

from orchestrator.cli import main
from orchestrator.plan.estimate import disk_need


@pytest.mark.parametrize("more", [[], ["trial.averaging=0.9", "trial.frozen_epochs=1"]])
def test_the_estimate_is_above_what_a_run_uses(sweep_file, more):
    sweep, used = OfflineSweep(sweep_file(TWENTY), "search.trials=5", *more), []
    sweep.progress = lambda _: used.append(
        sum(f.stat().st_size for f in Path("run").rglob("*") if f.is_file())
    )
    sweep.train()
    assert max(used) < disk_need(sweep.plan, concurrent=1).most < 5 * max(used)


def test_too_little_room_is_told_before_the_start(sweep_file, monkeypatch, capfd):
    monkeypatch.setattr("mtmodel.common.storage.Location.free_bytes", lambda self: 1000)
    assert main(["sweep", str(sweep_file())]) == 2
    out, error = capfd.readouterr()
    assert "but only 0 MB is free" in out and "one trial needs" in error
    assert not Path("runs").exists()
