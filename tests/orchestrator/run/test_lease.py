"""One writer for a run folder."""

import itertools
import subprocess
import sys
import time
from contextlib import nullcontext

import pytest

from mtmodel.common.errors import InputError
from mtmodel.common.storage import Location
from orchestrator.run.lease import STALE_SECONDS, Lease, LeaseLost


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


@pytest.mark.parametrize("content", ["", '{"host": "a', "[]", "{}"])
def test_a_damaged_lease_is_taken_over(tmp_path, monkeypatch, content):
    monkeypatch.setattr("orchestrator.run.lease.BEAT_SECONDS", 0.05)
    damaged = tmp_path / f"{'a' * 32}.json"
    damaged.write_text(content)
    with Lease(Location.of(tmp_path)):
        assert not damaged.exists()


def test_a_live_writer_keeps_its_damaged_lease(tmp_path, monkeypatch):
    monkeypatch.setattr("orchestrator.run.lease.BEAT_SECONDS", 0.5)
    leases = Location.of(tmp_path)
    with Lease(leases) as first:
        leases.children()[0].write_bytes(b"")
        with pytest.raises(InputError, match="in use"), Lease(leases):
            pass
        first.check()
