"""How many trials fit on the machines at hand, and what each worker gets."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass

import psutil

from mtmodel.common.errors import InputError
from mtmodel.common.gpus import find_gpus
from mtmodel.config.execution import Execution
from orchestrator.spec.options import Workers

_MOST_THREADS = 16  # more rarely speeds up one worker
_TRIALS_TO_ASK_FOR = 4


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int  # that torch can compute on
    memory: float  # in bytes
    gpu_problem: str | None = None  # why it cannot on the others


@dataclass(frozen=True)
class Allocation:
    per_trial: int
    cpus: int  # for each worker
    gpus: float
    concurrent: int
    gpu_problem: str | None = None  # why GPUs that are there go unused

    def needs_train(self, execution: Execution) -> bool:
        """Whether a trial runs on Ray Train, and not within its Tune actor."""
        return self.per_trial > 1 or execution.zero_stage is not None

    def __str__(self) -> str:
        gpus = f" and {self.gpus:g} GPU" if self.gpus else ""
        each = f"{self.per_trial} workers with" if self.per_trial > 1 else "one worker with"
        return f"{self.concurrent} at a time, each on {each} {self.cpus} CPU{gpus}"


def this_machine() -> Node:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    gpus = find_gpus()
    return Node(cpus or 1, len(gpus.usable), psutil.virtual_memory().total, gpus.problem)


def with_room(nodes: Sequence[Node], workers: Workers) -> list[Node]:
    """For an autoscaler whose limits are not known: as if it could bring what is asked for."""
    gpus = any(node.gpus for node in nodes) if workers.gpus is None else workers.gpus > 0
    trials = workers.max_concurrent or _TRIALS_TO_ASK_FOR
    return [*nodes, *[Node(workers.cpus or 1, int(gpus), math.inf)] * (workers.per_trial * trials)]


def worker_memory(weight_bytes: int, trained_bytes: int) -> float:
    """A rough need: weights and activations, gradients and two moments, and Python with torch."""
    return 4 * weight_bytes + 3 * trained_bytes + 1e9


def allocate(workers: Workers, nodes: Sequence[Node], trials: int, memory: float = 1) -> Allocation:
    """`memory` is what one worker needs. It limits the concurrency, but never refuses a trial."""
    gpus = float(any(node.gpus for node in nodes)) if workers.gpus is None else workers.gpus
    unusable = next(
        (node.gpu_problem for node in nodes if node.gpu_problem and not node.gpus), None
    )
    if gpus and unusable:
        raise InputError(
            f"workers.gpus asks for a GPU, but {unusable}. Set it to 0 to train on the CPU."
            if workers.gpus
            else f"Ray would give trials a GPU that they cannot use: {unusable}. Start Ray there "
            "with --num-gpus 0, or set workers.gpus: 0."
        )
    if 0 < gpus < 1 and workers.per_trial > 1:
        raise InputError("workers.gpus: the workers of one trial cannot share a GPU. Use 1.")
    if workers.gpus is None and gpus:
        # The worker count changes no result, and fewer GPUs still beat more CPUs.
        per_trial = min(workers.per_trial, sum(node.gpus for node in nodes))
        workers = workers.model_copy(update={"per_trial": per_trial})

    def fitting(cpus: int, memory: float = 1) -> int:
        slots = 0
        for node in nodes:
            on_gpus = node.gpus * math.floor(1 / gpus) if gpus else math.inf
            slots += int(min(node.cpus // cpus, on_gpus, max(node.memory / memory, 1)))
        return slots // workers.per_trial

    cpus = workers.cpus or 1
    if not fitting(cpus):
        raise InputError(
            f"workers: a trial asks for {workers.per_trial} x ({cpus} CPU, {gpus:g} GPU), and "
            f"there are {sum(node.cpus for node in nodes)} CPUs and "
            f"{sum(node.gpus for node in nodes)} GPUs on {len(nodes)} machine(s). Lower "
            "workers.per_trial, workers.cpus or workers.gpus."
        )
    concurrent = min(max(fitting(cpus, memory), 1), trials, workers.max_concurrent or trials)
    if workers.cpus is None and not gpus:  # cores that no trial would use become threads
        cpus = max(more for more in range(1, _MOST_THREADS + 1) if fitting(more) >= concurrent)
    problems = (node.gpu_problem for node in nodes if node.gpu_problem and workers.gpus != 0)
    return Allocation(workers.per_trial, cpus, gpus, concurrent, next(problems, None))
