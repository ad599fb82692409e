import pytest
from ruamel.yaml import YAML
from support import REPOSITORY

from mtmodel.common.errors import InputError
from orchestrator.engine.autoscaler import limits_of
from orchestrator.plan.resources import Node, allocate, with_room
from orchestrator.spec import shipped
from orchestrator.spec.options import Workers
from orchestrator.spec.sweep import load_sweep

LAPTOP, SERVER = Node(8, 0, 16e9), Node(32, 4, 256e9)


@pytest.mark.parametrize(
    ("workers", "nodes", "trials", "memory", "expected"),
    [
        ({}, [LAPTOP], 20, 1e9, (8, 1, 0)),
        ({}, [LAPTOP], 1, 1e9, (1, 8, 0)),
        ({}, [LAPTOP], 20, 4e9, (4, 2, 0)),
        ({}, [LAPTOP], 20, 99e9, (1, 8, 0)),
        ({"per_trial": 2}, [Node(4, 0, 16e9)], 8, 1e9, (2, 1, 0)),
        ({"cpus": 3}, [LAPTOP, LAPTOP], 20, 1e9, (4, 3, 0)),
        ({"max_concurrent": 2}, [LAPTOP], 20, 1e9, (2, 4, 0)),
        ({}, [LAPTOP, SERVER], 20, 1e9, (4, 1, 1)),
        ({"gpus": 0.3}, [SERVER], 20, 1e9, (12, 1, 0.3)),
        ({"gpus": 0}, [SERVER], 99, 1e9, (32, 1, 0)),
        ({"per_trial": 2}, [Node(16, 1, 64e9)], 3, 1e9, (1, 1, 1)),
        ({"per_trial": 8}, [SERVER, SERVER], 20, 1e9, (1, 1, 1)),
    ],
)
def test_concurrency_follows_from_what_fits(workers, nodes, trials, memory, expected):
    allocation = allocate(Workers(**workers), nodes, trials, memory)
    assert (allocation.concurrent, allocation.cpus, allocation.gpus) == expected


@pytest.mark.parametrize(
    ("workers", "message"),
    [
        ({"gpus": 1}, r"1 x \(1 CPU, 1 GPU\), and there are 8 CPUs and 0 GPUs"),
        ({"per_trial": 64}, r"64 x \(1 CPU, 0 GPU\), and there are 8 CPUs"),
        ({"per_trial": 2, "gpus": 0.5}, "cannot share a GPU"),
    ],
)
def test_what_can_never_fit_is_refused(workers, message):
    with pytest.raises(InputError, match=message):
        allocate(Workers(**workers), [LAPTOP], 1)


@pytest.mark.parametrize("file", sorted(shipped.SPACES.glob("*.yaml")), ids=lambda file: file.stem)
def test_each_shipped_file_runs_on_one_gpu(file):
    allocation = allocate(load_sweep(file.stem).workers, [Node(16, 1, 64e9)], trials=4)
    assert (allocation.per_trial, allocation.gpus) == (1, 1)


def test_a_launcher_file_gives_the_nodes_that_can_come():
    config = YAML(typ="safe").load(REPOSITORY / "cluster/aws.yaml")
    assert limits_of(config) == [{"CPU": 0}, *[{"CPU": 4, "GPU": 1}] * 4]
    assert len(limits_of(config | {"max_workers": 2})) == 3


def test_an_autoscaler_with_unknown_limits_is_asked_for_what_the_sweep_names():
    workers = Workers(per_trial=2, gpus=1, max_concurrent=3)
    assert allocate(workers, with_room([Node(0, 0, 1e9)], workers), 20).concurrent == 3
