"""The command as users run it, on real Ray."""

import ipaddress
import os
import pty
import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from offline import OfflineSweep, results
from support import distance, run_sweep, saved_weights
from watched import Watched, records

PRUNED_GRID = """
trial: {dropout: 0, encoder_dropout: 0, optimizer: sgd, sampling: proportional}
space: {lr: [0.03, 0.3]}
search: {method: grid, pruner: asha}
score: {sts: 1}
"""


def by_trial(folder="run"):
    return {row["trial"]: row for row in results(folder)}


def test_a_two_worker_sweep_is_private_prunes_and_equals_one_worker(sweep_file):
    file = sweep_file(PRUNED_GRID)
    sweep = Watched(file, "--out", "run", "--set", "workers={per_trial: 2, max_concurrent: 1}")
    addresses, names = set(), set()
    while sweep.process.poll() is None:
        for process in sweep.family():
            with suppress(psutil.Error):
                names.update(process.cmdline()[:1])
                sockets = process.net_connections()
                addresses |= {end.ip for each in sockets for end in (each.laddr, each.raddr) if end}
        time.sleep(0.5)
    status, output = sweep.finish()
    assert status == 0, output
    assert any("RayTrainWorker" in name for name in names)
    assert not any("Cleaner" in name for name in names)
    assert all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in addresses)
    assert addresses and not list(sweep.home.glob("*ray*"))

    OfflineSweep(file, out="alone").train()
    assert "pruned" in {row["status"] for row in by_trial().values()}
    assert by_trial().keys() == by_trial("alone").keys()
    for trial, row in by_trial("alone").items():
        assert by_trial()[trial]["status"] == row["status"]
        assert by_trial()[trial]["score"] == pytest.approx(row["score"], abs=1e-4)
    assert distance(saved_weights("run/best"), saved_weights("alone/best")) < 1e-5


@pytest.mark.slow
def test_ctrl_c_and_a_time_limit_both_leave_a_run_that_continues(sweep_file, tmp_path):
    file = sweep_file(
        "trial: {epochs: 40}\nspace: {lr: [1e-2, 1e-3, 1e-4]}\nsearch: {method: grid}"
    )
    options = ["--out", "run", "--set", "workers.cpus=1"]
    sweep = Watched(file, *options)
    sweep.wait_for(lambda: records("scored") >= 3)
    sweep.process.send_signal(signal.SIGINT)
    status, output = sweep.finish()
    assert (status, "same command continues" in output) == (130, True), output

    status, output = Watched(file, *options, "--set", "search.time=1s").finish()
    assert "time limit ended the run" in output
    assert (tmp_path / "run" / "results.parquet").exists()

    status, output = Watched(file, *options).finish()
    assert status == 0, output
    assert records("scored") == 3 * 40
    assert "\x1b" not in output and "INFO" not in output
    assert "Started a local Ray" in (tmp_path / "run" / "sweep.log").read_text()
    OfflineSweep(file, out="unbroken").train()
    assert distance(saved_weights("run/best"), saved_weights("unbroken/best")) == 0

    status, output = Watched(file, *options).finish()
    assert (status, records("scored")) == (0, 3 * 40)


@pytest.mark.slow
def test_a_time_limit_stops_running_trials_and_a_terminal_shows_live_progress(sweep_file):
    file = sweep_file(
        "trial: {batch_size: 1}\nspace: {epochs: [1, 1000]}\nsearch: {method: grid, time: 65s}"
    )
    ours, theirs = pty.openpty()
    sweep = Watched(file, "--out", "run", stdout=theirs, stderr=theirs)
    os.close(theirs)
    screen = b""
    with suppress(OSError):  # how Linux says that the other end has closed
        while chunk := os.read(ours, 65536):
            screen += chunk
    assert sweep.finish()[0] == 0
    for expected in ("\x1b[2K", "/1000", " left", "1 unfinished", "Expected time", "limit ended"):
        assert expected in screen.decode()
    assert [row["params.epochs"] for row in by_trial().values()] == [1]
    assert Path("run/best/model.safetensors").exists()


@pytest.mark.slow
def test_when_every_trial_diverges_the_exit_status_is_1(sweep_file, tmp_path):
    file = sweep_file("trial: {optimizer: sgd, lr: 1e25, clip: null}")
    done = run_sweep(file, "--tasks", "sample", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (1, "")
    assert "1 diverged" in done.stdout and "No trial completed" in done.stdout
    assert "model-written" in done.stdout and "--tasks hub" in done.stdout
    assert not (tmp_path / "runs" / "study-sample" / "best").exists()
