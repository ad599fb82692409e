"""Faults on real Ray."""

import ipaddress
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import FAULTS, clean_environment, command, program
from watched import Watched, records

import mtsweep
from benchmarks.chaos import chaos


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


# An interface with a default route that leads nowhere, so that Ray has an outward address.
NAMESPACE = """
ip link set lo up && ip link add out type veth peer name nowhere && ip link set nowhere up &&
ip address add 10.77.0.1/24 dev out && ip link set out up && ip route add default dev out &&
exec "$@"
"""
ADDRESS = re.compile(r'inet_addr\("([^"]+)"\)|inet_pton\(AF_INET6, "([^"]+)"')


@pytest.mark.slow
def test_a_traced_sweep_of_two_workers_binds_and_connects_on_loopback_alone(sweep_file):
    trace = [
        program("strace"),
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=bind,connect,sendto,sendmsg",
        "-o",
        "trace",
    ]
    sweep = command(sweep_file("trial: {epochs: 1}\nworkers: {per_trial: 2}"), "--out", "run")
    secrets = {
        name: f"secret-of-{name}"
        for name in ("HF_TOKEN", "AWS_SECRET_ACCESS_KEY", "RAY_AUTH_TOKEN")
    }
    program("ip", needs_root=True)
    watched = Watched(
        *trace, *sweep, program=["unshare", "--net", "sh", "-c", NAMESPACE, "sh"], env=secrets
    )
    status, output = watched.finish()
    assert status == 0, output
    calls = [line for line in Path("trace").read_text().splitlines() if ADDRESS.search(line)]
    assert any("bind(" in line for line in calls) and any("connect(" in line for line in calls)

    def is_loopback(line):
        found = ["".join(each).removeprefix("::ffff:") for each in ADDRESS.findall(line)]
        return all(ipaddress.ip_address(each).is_loopback for each in found)

    assert [line for line in calls if not is_loopback(line)] == []
    files = [file.read_bytes() for file in Path("run").rglob("*") if file.is_file()]
    assert not any(b"secret-of" in content for content in [output.encode(), *files])
