"""Workers in a torch process group, and DistributedDataParallel on them."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, distributed
from torch.nn.parallel import DistributedDataParallel

from mtmodel.config.execution import Execution
from mtmodel.distributed.base import T, Worker
from mtmodel.training.objective import Batches, Objective


class GroupWorker(Worker):
    is_in_a_group = True

    def __init__(self, device: torch.device, execution: Execution) -> None:
        super().__init__(device, execution)
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()

    def gather(self, value: T) -> list[T]:
        self.pulses += 1
        values: list[Any] = [None] * self.size
        distributed.all_gather_object(values, value)
        return values

    def _average(self, tensors: list[Tensor]) -> None:
        pending = [distributed.all_reduce(each.div_(self.size), async_op=True) for each in tensors]
        for work in pending:
            work.wait()


class DdpWorker(GroupWorker):
    def begin_phase(
        self, objective: Objective, multiples: Mapping[str, float], samples: Batches
    ) -> None:
        super().begin_phase(objective, multiples, samples)
        # Idle heads must end with no gradient, not a zero one, or weight decay would move them.
        self._forward = DistributedDataParallel(objective, find_unused_parameters=True)

    def _accumulating(self) -> AbstractContextManager[None]:
        assert isinstance(self._forward, DistributedDataParallel)
        return self._forward.no_sync()
