"""All that differs between training in one process and in several."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from mtmodel.objective import Batch, Objective

T = TypeVar("T")


class Worker:
    """The only worker of its trial."""

    rank = 0
    size = 1

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def attach(self, objective: Objective, optimizer: Optimizer) -> None:
        """Begin a phase, in which the parameters that require a gradient stay the same."""
        self._optimizer = optimizer
        self._parameters = {
            name: parameter
            for name, parameter in objective.named_parameters()
            if parameter.requires_grad
        }
        self._objective = objective
        self._synchronised: nn.Module = objective

    def share(self, rows: np.ndarray) -> tuple[np.ndarray, float]:
        """This worker's rows of a batch, and the weight of each in its loss."""
        mine = rows[self.rank :: self.size]
        if len(mine):
            return mine, self.size / len(rows)
        return rows[:1], 0.0  # it still has to join the others' backward pass

    def backward(self, batches: Mapping[str, Batch]) -> dict[str, Tensor]:
        total, losses = self._synchronised(batches)
        total.backward()
        return losses

    def task_gradient(self, task: str, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """One task's loss, and its gradient over all workers, for the parameters that it uses."""
        total, losses = self._objective({task: batch})
        found = torch.autograd.grad(total, list(self._parameters.values()), allow_unused=True)
        named = zip(self._parameters, found, strict=True)
        gradient = {name: tensor.contiguous() for name, tensor in named if tensor is not None}
        self._average(list(gradient.values()))
        return losses[task], gradient

    def set_gradients(self, gradient: Mapping[str, Tensor]) -> None:
        for name, tensor in gradient.items():
            self._parameters[name].grad = tensor

    def step(self, clip: float | None) -> bool:
        """Apply the gradient, unless it is not finite. Every worker gives the same answer."""
        used = [parameter for parameter in self._parameters.values() if parameter.grad is not None]
        norm = nn.utils.get_total_norm([each.grad for each in used if each.grad is not None])
        is_finite = bool(norm.isfinite())
        if is_finite:
            if clip is not None and norm > clip:
                nn.utils.clip_grads_with_norm_(used, clip, norm)
            self._optimizer.step()
        self._optimizer.zero_grad()
        return is_finite

    def gather(self, value: T) -> list[T]:
        """Every worker's value, by rank."""
        return [value]

    def _average(self, tensors: list[Tensor]) -> None:
        """Replace each tensor by its mean over the workers."""


class DdpWorker(Worker):
    """One of the workers in torch's default process group."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()

    def attach(self, objective: Objective, optimizer: Optimizer) -> None:
        super().attach(objective, optimizer)
        # Idle heads must end with no gradient, not a zero one, or weight decay would move them.
        self._synchronised = DistributedDataParallel(objective, find_unused_parameters=True)

    def gather(self, value: T) -> list[T]:
        values: list[Any] = [None] * self.size
        distributed.all_gather_object(values, value)
        return values

    def _average(self, tensors: list[Tensor]) -> None:
        pending = [distributed.all_reduce(each.div_(self.size), async_op=True) for each in tensors]
        for work in pending:
            work.wait()
