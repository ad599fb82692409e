"""Trials of several workers run one after another in the same processes."""

from pathlib import Path

import pytest
from support import FAULTS, distance, saved_weights
from watched import Watched

import mtsweep
from orchestrator.cli import main

pytestmark = pytest.mark.slow


def sweep(file, out, *overrides):
    Path(f"{out}-log").mkdir()
    options = [word for each in overrides for word in ("--set", each)]
    env = {"FAULTS": str(Path(f"{out}-log").resolve())}
    status, output = Watched(file, "--out", out, "--plugin", FAULTS, *options, env=env).finish()
    assert status == 0, output
    lines = Path(f"{out}-log/rank-1").read_text().splitlines()
    return zip(*(map(int, line.split()) for line in lines), strict=True)


@pytest.mark.parametrize("strategy", ["ddp", "zero2"])
def test_reused_workers_do_not_grow_and_train_as_fresh_ones_do(sweep_file, strategy):
    file = sweep_file(
        "trial: {optimizer: logs_its_process, epochs: 1, steps_per_epoch: 3}\n"
        f"workers: {{per_trial: 2, max_concurrent: 1, strategy: {strategy}}}\n"
        "search: {method: grid, keep: 20}"
    )
    rates = [round(0.01 * number, 2) for number in range(1, 13)]
    pids, weights_left, open_files, memory = sweep(file, "run", f"space.lr={rates}")
    assert (len(pids), len(set(pids)), set(weights_left)) == (12, 1, {0})
    assert open_files[-1] <= open_files[3] + 2 and memory[-1] - memory[3] < 20e6

    sweep(file, "fresh", f"trial.lr={rates[-1]}")
    last = mtsweep.load_run("fresh").winner["best_trial"]
    assert main(["export", "run", "--trial", last, "-o", "reused"]) == 0
    assert distance(saved_weights("reused"), saved_weights("fresh/best")) == 0


def test_the_workers_of_a_trial_that_diverged_or_failed_are_replaced(sweep_file):
    file = sweep_file(
        "trial: {optimizer: logs_its_process, epochs: 2, clip: null}\n"
        "space: {lr: {1e25: , 0.1: , 0.2: {optimizer: [runs_out]}, 0.3: }}\n"
        "workers: {per_trial: 2, max_concurrent: 1}\nsearch: {method: grid}"
    )
    pids, *_ = sweep(file, "run")
    statuses = mtsweep.load_run("run").trials["status"].to_pylist()
    assert statuses == ["complete", "complete", "diverged", "failed"]
    assert len(pids) == len(set(pids)) == 3
