"""One process of a trial: its device, its share of a batch, and its collectives."""

import os
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, distributed

from mtmodel.common.meter import Meter
from mtmodel.config.execution import Execution

T = TypeVar("T")
STEPS_TO_CAPTURE = 100  # after so many, nearly every step on a GPU is a replay
_SLOW_STEPS_ON_A_CPU = 3  # they make the optimizer's state, and fault the memory in


class Worker:
    """Every worker of a trial makes the same calls in the same order. This one is alone."""

    rank = 0
    size = 1

    def __init__(self, device: torch.device, execution: Execution | None = None) -> None:
        self.device, self.execution = device, execution or Execution()
        # Counts the waits for other workers. A stalled worker has the lowest count.
        self.pulses = 0
        self.meter = Meter(STEPS_TO_CAPTURE if device.type == "cuda" else _SLOW_STEPS_ON_A_CPU)

    def shares(self, rows: Mapping[str, np.ndarray]) -> list[dict[str, tuple[np.ndarray, int]]]:
        """For each of this worker's micro-batches, each task's rows and a factor for their loss.

        With that factor, the mean over all workers' micro-batches is the sum over all the rows.
        """
        most = max(map(len, rows.values()))
        count = -(-most // (self.size * (self.execution.micro_batch_size or most)))
        parts = self.size * count
        return [
            # A part with no row of its own still has to join the others' passes, with no weight.
            {
                task: (own[part::parts], parts) if part < len(own) else (own[:1], 0)
                for task, own in rows.items()
            }
            for part in range(self.rank, parts, self.size)
        ]

    def gather(self, value: T) -> list[T]:
        """Every worker's value, by rank."""
        self.pulses += 1
        return [value]

    def average(self, tensors: list[Tensor]) -> None:
        """Replace each tensor by its mean over the workers."""


class GroupWorker(Worker):
    """A worker in torch's default process group."""

    def __init__(self, device: torch.device, execution: Execution) -> None:
        super().__init__(device, execution)
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()

    def gather(self, value: T) -> list[T]:
        self.pulses += 1
        values: list[Any] = [None] * self.size
        distributed.all_gather_object(values, value)
        return values

    def average(self, tensors: list[Tensor]) -> None:
        self.pulses += 1
        pending = [distributed.all_reduce(each.div_(self.size), async_op=True) for each in tensors]
        for work in pending:
            work.wait()


def join_group(device: torch.device, execution: Execution) -> Worker:
    # DeepSpeed reads the first when it is imported, and picks its device by the second.
    os.environ.update(DS_ACCELERATOR=device.type, LOCAL_RANK=str(device.index or 0))
    return GroupWorker(device, execution)
