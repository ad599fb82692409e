"""GPUs that are there and cannot be used. What torch and Ray report is mocked."""

import io
import platform
import shutil
import subprocess
from unittest.mock import patch

import pytest
import torch
from offline import OfflineSweep
from rich.console import Console

import mtsweep
from mtmodel.common import gpus
from mtmodel.common.errors import InputError
from mtmodel.common.gpus import Gpus, choose_device, find_gpus, try_gpus
from orchestrator.cli import main
from orchestrator.engine import cluster
from orchestrator.plan.plan import make_plan
from orchestrator.plan.resources import allocate
from orchestrator.spec.options import Workers
from orchestrator.spec.sweep import load_sweep
from orchestrator.views.terminal.plan_view import show_cluster

ERRORS = {  # of a kernel on each card
    "GTX 1080": "CUDA error: no kernel image is available for execution on the device\nSearch",
    "full A100": "CUDA error: out of memory",
}
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12020). Please update"


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    find_gpus.cache_clear()
    yield
    find_gpus.cache_clear()


def mac(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(platform, "machine", lambda: "arm64")


def cpu_build(monkeypatch):
    which = shutil.which
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    monkeypatch.setattr(shutil, "which", lambda name: name == "nvidia-smi" or which(name))


def cards(monkeypatch, names=("GTX 1080",)):
    ones = torch.ones

    def kernel(*sizes, device="cpu", **options):
        kind, _, number = str(device).partition(":")
        if kind == "cuda" and names[int(number)] in ERRORS:
            raise RuntimeError(ERRORS[names[int(number)]])
        return ones(*sizes, **options)

    monkeypatch.setattr(torch, "ones", kernel)
    monkeypatch.setattr(torch.cuda, "init", lambda: None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(names))
    monkeypatch.setattr(torch.cuda, "get_device_name", names.__getitem__)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda number: (8, 0))


def old_driver(monkeypatch):
    def fail():
        raise RuntimeError(OLD_DRIVER)

    cards(monkeypatch, ["A100"])
    monkeypatch.setattr(torch.cuda, "init", fail)


MACHINES = [
    (mac, "a Mac's GPU"),
    (cpu_build, "a build without CUDA"),
    (old_driver, "driver on your system is too old"),
    (cards, "cannot compute on the GTX 1080 (CUDA error: no kernel image"),
]


@pytest.mark.parametrize(("machine", "why"), MACHINES)
def test_the_plan_says_why_it_is_the_cpu_and_a_gpu_that_is_asked_for_is_refused(
    sweep_file, monkeypatch, capfd, machine, why
):
    machine(monkeypatch)
    monkeypatch.setattr("orchestrator.plan.resources.find_gpus", try_gpus)  # mocks stay here
    monkeypatch.setattr("orchestrator.plan.pace._SECONDS_OF_TIMING", 0)
    assert main(["sweep", str(sweep_file()), "--dry-run"]) == 0
    plan = capfd.readouterr().out
    assert "Training is on the CPU" in plan and why in plan and "1 GPU" not in plan
    assert main(["sweep", str(sweep_file("workers: {gpus: 1}"))]) == 2
    assert why in capfd.readouterr().err


def test_a_model_predicts_on_the_cpu_by_the_same_rule(sweep_file):
    OfflineSweep(sweep_file("trial: {epochs: 1}")).train()
    expected = mtsweep.load_model("run/best", device="cpu").predict("sst", ["fine"])
    for machine, why in MACHINES:
        with pytest.MonkeyPatch.context() as monkeypatch:
            machine(monkeypatch)
            assert mtsweep.load_model("run/best").predict("sst", ["fine"]) == expected
            with pytest.raises(InputError) as refusal:
                mtsweep.load_model("run/best", device="cuda")
            assert why in str(refusal.value)


def test_a_card_that_works_or_is_only_full_is_used(monkeypatch):
    cards(monkeypatch, ["A100", "full A100"])
    assert try_gpus() == Gpus([0, 1], None, "bf16") and not try_gpus().environment()
    assert (str(choose_device(None)), str(choose_device("cuda:1"))) == ("cuda", "cuda:1")


def test_ray_gets_only_the_cards_that_work(monkeypatch):
    cards(monkeypatch, ["GTX 1080", "A100"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7")
    monkeypatch.setattr(cluster, "find_gpus", try_gpus)
    with patch.object(cluster, "private_ray") as start, cluster.connect(None, False, None):
        assert start.call_args.kwargs["num_gpus"] == 1
        assert start.call_args.args[2] == {"CUDA_VISIBLE_DEVICES": "7"}
    assert str(choose_device(None)) == "cuda:1"


def test_a_machine_with_no_gpu_starts_no_process_and_has_nothing_to_explain():
    with patch.object(subprocess, "run") as run:
        assert find_gpus() == Gpus()
    run.assert_not_called()


@pytest.mark.slow
def test_the_driver_tries_gpus_in_another_process(monkeypatch):
    cards(monkeypatch)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with patch.object(torch.cuda, "init") as init:
        found = find_gpus()
    init.assert_not_called()
    assert not found.usable and "crashed" not in str(found.problem)


def test_a_crash_of_that_process_is_a_reason_too(monkeypatch):
    cards(monkeypatch)
    monkeypatch.setattr(gpus.sys, "executable", shutil.which("false"))
    assert find_gpus() == Gpus(problem="torch crashed when it tried the GPU (status 1)")


def remote(monkeypatch, answers, limits=()):
    """A cluster with a GPU on each node, whose torch gives these answers."""
    nodes = [
        {"NodeID": name, "NodeManagerAddress": name, "Resources": {"CPU": 4, "GPU": 1}}
        for name in answers
    ]
    monkeypatch.setattr(cluster, "_alive", lambda: nodes)
    monkeypatch.setattr(cluster, "_gpus_of", lambda nodes: answers)
    monkeypatch.setattr(cluster, "autoscaler_limits", lambda: limits)
    return cluster.Cluster(is_private=False, dashboard=None)


def test_a_clusters_nodes_decide_and_not_the_driver(monkeypatch):
    mac(monkeypatch)
    nodes = remote(monkeypatch, {"a": Gpus([0])}).max_nodes()
    allocation = allocate(Workers(), nodes, 4)
    assert (allocation.gpus, allocation.gpu_problem) == (1, None)


def test_a_cluster_whose_gpus_do_not_work_trains_on_its_cpus(monkeypatch, sweep_file):
    there = remote(monkeypatch, {"a": Gpus(problem="no kernels")}, [{"CPU": 4, "GPU": 1}] * 3)
    allocation = allocate(Workers(), there.max_nodes(), 20)
    assert (allocation.gpus, allocation.concurrent) == (0, 12)
    console, plan = Console(file=io.StringIO()), make_plan(load_sweep(str(sweep_file())))
    show_cluster(console, there, there.nodes(), there.max_nodes(), plan, allocation)
    assert "Training is on the CPU: on a, no kernels." in console.file.getvalue()


def test_a_cluster_with_one_such_node_is_refused_by_its_address(monkeypatch):
    nodes = remote(monkeypatch, {"a": Gpus([0]), "b": Gpus(problem="no kernels")}).max_nodes()
    with pytest.raises(InputError, match=r"on b, no kernels.*--num-gpus 0"):
        allocate(Workers(), nodes, 4)
    assert allocate(Workers(gpus=0), nodes, 8).concurrent == 8
