"""Faults on real Ray."""

import subprocess
import sys
from pathlib import Path

import pytest
from support import FAULTS, clean_environment
from watched import Watched, records

import mtsweep
from benchmarks.chaos import chaos


@pytest.mark.slow
def test_trials_that_break_are_recorded_and_a_full_disk_ends_the_run_cleanly(sweep_file, tmp_path):
    file = sweep_file(
        "space: {optimizer: [sound, sleeps, runs_out, dies_once, adamw, fills_the_disk]}\n"
        "search: {method: grid}\nworkers: {timeout: 8s, max_concurrent: 1, cpus: 1}"
    )

    def launch(*options):
        sweep = Watched(
            file, "--out", "run", "--plugin", FAULTS, *options, env={"FAULTS": str(tmp_path)}
        )
        return *sweep.finish(), {
            row["params.optimizer"]: row for row in mtsweep.load_run("run").trials.to_pylist()
        }

    status, output, trials = launch()
    assert (status, "is full. All finished work is intact" in output) == (1, True), output
    assert "Traceback" not in output and Path("run/best/model.safetensors").exists()
    assert "timed out: its worker made no progress for 8s" in trials.pop("sleeps")["cause"]
    assert "OutOfMemoryError: tried to allocate" in trials.pop("runs_out")["cause"]
    assert {name: row["status"] for name, row in trials.items()} == dict.fromkeys(
        ("sound", "dies_once", "adamw"), "complete"
    )
    assert trials["dies_once"]["score"] == trials["sound"]["score"]
    assert "its process died" in Path("run/report.html").read_text()
    assert records("scored") == 3 * 3 + 3


@pytest.mark.slow
def test_workers_of_a_node_share_one_copy_of_the_tokens(sweep_file):
    script = """if True:
        import sys
        from orchestrator.engine.private_ray import private_ray
        from orchestrator.plan.plan import make_plan
        from orchestrator.spec.sweep import load_sweep

        (trial_inputs,) = make_plan(load_sweep(sys.argv[1])).trial_inputs.values()
        with private_ray(include_dashboard=False, dashboard_port=0, num_cpus=1):
            import ray

            shared = ray.put(trial_inputs)
            first, second = (ray.get(shared).tokens["para"].train.columns[0].ids for _ in "12")
            assert first.ctypes.data == second.ctypes.data and not first.flags.writeable
    """
    subprocess.run(
        [sys.executable, "-c", script, sweep_file()], env=clean_environment(), check=True
    )


@pytest.mark.slow
def test_a_short_chaos_run_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = chaos({"one-at-a-time": 4, "two-workers": 2}, seed=0)
    assert set(done) == {"worker", "driver", "node", "ctrl-c", "rank", "trial driver"}
