"""Sweeps on one shared head, as jobs and through --address, and on two nodes."""

import os
import socket
import subprocess
from contextlib import chdir, suppress
from pathlib import Path

import pytest
from offline import OfflineSweep
from support import FAULTS, REPOSITORY, TINY, clean_environment, program, run_sweep
from watched import BIN, becomes_true, local_head, ray_job

import mtsweep
from mtmodel.config.plugins import Plugin
from mtmodel.nn.encoders.pretrained import load_pretrained

pytestmark = pytest.mark.slow

AGENTS_USUAL_PORT = 52365
EXACT = "trial: {dropout: 0, encoder_dropout: 0, optimizer: sgd}\n"


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    from huggingface_hub.constants import HF_HOME

    load_pretrained(TINY)  # into the cache, which the head's jobs share
    with socket.socket() as another_ray, chdir(tmp_path_factory.mktemp("head")):
        with suppress(OSError):  # a real one has it
            another_ray.bind(("127.0.0.1", AGENTS_USUAL_PORT))
            another_ray.listen()
        # As on a Mac, Ray counts a GPU that torch cannot use.
        mac = {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1}', "CUDA_VISIBLE_DEVICES": "99"}
        with local_head(cpus=4, HF_HOME=HF_HOME, **mac) as head:
            head.folder = Path.cwd()
            yield head


def sweep_on(head, *arguments):
    return run_sweep(
        *arguments, "--address", "auto", "--out", "run", cwd=".", env=head.env, timeout=900
    )


def is_idle(head):
    status = subprocess.run([BIN / "ray", "status"], env=head.env, capture_output=True, text=True)
    return "0.0/4.0 CPU" in status.stdout and not head.family("ray::RayTrainWorker")


def test_the_job_of_the_readme_runs_as_typed_and_its_results_outlive_it(head):
    typed = "submit --working-dir . -- python -m orchestrator.sweep search_spaces/ablation.yaml"
    done = ray_job(head, *typed.split(), cwd=REPOSITORY)
    run = head.folder / "runs" / "ablation-sample"
    assert done.returncode == 0 and str(run) in done.stdout, done.stdout + done.stderr
    assert mtsweep.load_run(run).trials.num_rows == 16
    assert not any(head.token.encode() in f.read_bytes() for f in run.rglob("*") if f.is_file())


@pytest.mark.parametrize(
    ("workers", "message"),
    [
        ("{gpus: 1}", "asks for a GPU, but on 127.0.0.1, "),
        ("{per_trial: 64}", "64 x (1 CPU, 0 GPU), and there are 4 CPUs and 0 GPUs"),
    ],
)
def test_what_the_cluster_can_never_fit_is_refused(head, sweep_file, workers, message):
    done = sweep_on(head, sweep_file(f"workers: {workers}"))
    assert done.returncode == 2 and message in done.stderr, done.stdout + done.stderr


def test_eight_trials_of_two_workers_with_asha_end_and_free_every_cpu(head, sweep_file):
    file = sweep_file(
        EXACT + "space: {lr: [0.01, 0.03, 0.1, 0.15, 0.2, 0.25, 0.3, 0.5]}\nscore: {sts: 1}\n"
        "search: {method: grid, pruner: asha, reduction: 4}\nworkers: {per_trial: 2}"
    )
    done = sweep_on(head, file, "--set", "trial.sampling=proportional")
    assert done.returncode == 0 and "2 at a time" in done.stdout, done.stdout + done.stderr
    statuses = mtsweep.load_run("run").trials["status"].to_pylist()
    assert len(statuses) == 8 and statuses.count("pruned") >= 4
    assert becomes_true(lambda: is_idle(head), 30)


def test_idle_workers_make_room_for_a_trial_that_waits(head, sweep_file):
    """Another job holds half of the CPUs, so of two trials only one has workers at a time."""
    script = "import ray, time; ray.get(ray.remote(num_cpus=2)(lambda: time.sleep(900)).remote())"
    assert not ray_job(
        head, "submit", "--no-wait", "--submission-id", "other", "--", "python", "-c", script
    ).returncode
    try:
        assert becomes_true(lambda: head.family("ray::<lambda>"), 60)
        done = sweep_on(head, sweep_file("search: {seeds: 2}\nworkers: {per_trial: 2}"))
    finally:
        ray_job(head, "stop", "other")
    assert "2 at a time" in done.stdout and "2 complete" in done.stdout, done.stdout + done.stderr
    assert becomes_true(lambda: is_idle(head), 30)


def test_a_stalled_rank_is_named_and_three_deepspeed_trials_follow_each_with_its_own_values(
    head, sweep_file
):
    sizes = "0.3: {batch_size: [5]}, 0.1: {batch_size: [8]}, 0.2: {batch_size: [11]}"
    file = sweep_file(
        f"{EXACT}space: {{lr: {{{sizes}}}}}\nsearch: {{method: grid}}\n"
        "workers: {per_trial: 2, strategy: zero2, cpus: 2, timeout: 25s}"
    )
    stalling = f"space.lr={{0.01: {{optimizer: [sleeps]}}, {sizes}}}"
    done = sweep_on(head, file, "--plugin", FAULTS, "--set", stalling)
    assert done.returncode == 0, done.stdout + done.stderr
    *complete, stalled = mtsweep.load_run("run").trials.to_pylist()
    assert "timed out: rank 1 made no progress" in stalled["cause"]
    OfflineSweep(file, out="alone", plugins=[FAULTS]).train()
    Plugin.read(FAULTS).unload()
    for ours, alone in zip(complete, mtsweep.load_run("alone").trials.to_pylist(), strict=True):
        assert (ours["trial"], ours["score"]) == (
            alone["trial"],
            pytest.approx(alone["score"], abs=1e-4),
        )
    assert becomes_true(lambda: is_idle(head), 30)


def test_a_trial_spans_two_nodes_of_which_one_has_the_data():
    program("ip", needs_root=True)
    env = clean_environment(PATH=f"{BIN}{os.pathsep}{os.environ['PATH']}")
    done = subprocess.run(
        [REPOSITORY / "cluster/two_nodes.sh"], env=env, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0 and "2 CPUs and 0 GPUs on 2 nodes" in done.stdout, (
        done.stdout + done.stderr
    )
