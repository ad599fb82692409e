"""Ctrl-C, once and again."""

import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from watched import Watched, records

from orchestrator.cli.interrupts import Interrupts


@pytest.fixture
def ctrl_c():
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    yield lambda: signal.raise_signal(signal.SIGINT)
    for number, handler in handlers.items():
        signal.signal(number, handler)


def test_a_repeat_cuts_neither_the_cleaning_up_nor_the_exit_short(ctrl_c):
    done = []
    with pytest.raises(KeyboardInterrupt), Interrupts():
        try:
            ctrl_c()
            done.append("too much")
        finally:
            ctrl_c()
            done.append("cleaned up")
    assert (done, signal.getsignal(signal.SIGINT)) == (["cleaned up"], signal.SIG_IGN)


@pytest.mark.parametrize(("seconds_later", "is_deferred"), [(0, True), (11, False)])
def test_a_second_one_waits_for_a_block_unless_that_is_stuck(
    ctrl_c, monkeypatch, seconds_later, is_deferred
):
    has_ended, now = False, time.monotonic()
    with pytest.raises(KeyboardInterrupt), Interrupts() as interrupts, interrupts.deferred():
        interrupts.ask_first()
        ctrl_c()
        monkeypatch.setattr(time, "monotonic", lambda: now + seconds_later)
        ctrl_c()
        has_ended = True
    assert has_ended == is_deferred


def test_one_that_a_library_turns_into_an_error_is_still_an_interrupt(ctrl_c):
    with pytest.raises(KeyboardInterrupt), Interrupts():
        try:
            ctrl_c()
        except KeyboardInterrupt:
            raise ImportError from None


@pytest.mark.slow
def test_twice_in_a_sweep_exits_130_and_leaves_nothing(sweep_file):
    file = sweep_file("trial: {epochs: 1000}\nsearch: {patience: 0}")
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:  # short enough for Ray's sockets
        sweep = Watched(file, "--out", "run", env={"TMPDIR": scratch})
        sweep.wait_for(lambda: records("scored") >= 2)
        for _ in range(2):
            sweep.process.send_signal(signal.SIGINT)
            time.sleep(0.15)
        status, output = sweep.finish(seconds=45)
        assert (status, "Interrupted." in output, "Traceback" in output) == (130, True, False)
        assert [*Path(scratch).iterdir(), *Path("run/leases").iterdir()] == []
    assert list(Path("run").rglob("*.partial")) == []


def test_one_within_generated_code_leaves_the_exit_status_to_us(tmp_path):
    (tmp_path / "command.py").write_text(
        "import signal\nfrom orchestrator.cli import main, schema\n"
        "schema.run = lambda options: exec('signal.raise_signal(signal.SIGINT)')\n"
        "raise SystemExit(main(['schema', 'sweep']))"
    )
    assert subprocess.run([sys.executable, "-m", "command"], cwd=tmp_path).returncode == 130
