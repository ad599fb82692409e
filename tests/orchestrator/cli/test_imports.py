"""Commands that must answer without importing Ray or torch."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from offline import OfflineSweep

from orchestrator.cli import main


def imports_of(*arguments):
    """Run `mtsweep` in a new process; its exit status, its output and what it imported."""
    script = (
        "import sys; from orchestrator.cli import main; status = main(sys.argv[1:]);"
        "print(*sys.modules, file=open('modules', 'w'), flush=True); sys.exit(status)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True
    )
    return done, Path("modules").read_text().split()


def test_bad_input_exits_2_before_ray_is_imported(sweep_file):
    done, modules = imports_of("sweep", sweep_file("trial: {lr: fast}"))
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert "ray" not in modules and "transformers" not in modules


@pytest.mark.slow
def test_a_dry_run_prints_the_plan_and_writes_nothing(sweep_file):
    file = sweep_file(
        "trial: {max_length: 20}\nspace: {balancing: [sum, pcgrad], sampling: [joint, annealed]}"
    )
    done, modules = imports_of("sweep", file, "--dry-run")
    for expected in (
        "sst: 67 train and 41 dev",
        "3 configurations",
        "needs sampling: joint",
        "cuts",
        "MB of disk",
        "for 3 trials",
    ):
        assert expected in done.stdout
    assert (done.returncode, "ray" in modules, Path("runs").exists()) == (0, False, False)
    assert "torchjd" not in modules


def test_results_reads_a_run_without_torch_or_ray(sweep_file):
    file = sweep_file("space: {lr: [0.25, 0.75]}\nsearch: {method: grid}")
    OfflineSweep(file).mock(lambda settings, epoch: settings["lr"])
    done, modules = imports_of("results", "run", "--json")
    assert [row["score"] for row in json.loads(done.stdout)] == [0.75, 0.25]
    assert not {"torch", "ray", "optuna"} & set(modules)
    done, modules = imports_of("results", "run")
    assert "score = (sst + para + sts) / 3" in done.stdout and "torch" not in modules
    done, modules = imports_of("results", "run", "run")
    assert "+0.0000" in done.stdout and not {"torch", "ray", "optuna"} & set(modules)
    assert main(["results", "nowhere"]) == 2
