"""A number for each task that a balancer learns by a rule of its own, outside the optimizer."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

_BETAS, _EPS = (0.9, 0.999), 1e-8  # Adam's defaults


class TaskValues(nn.Module):
    """Adam on buffers, which checkpoints hold and no ZeRO stage splits. Idle tasks stay put."""

    values: Tensor
    moments: Tensor
    steps: Tensor

    def __init__(self, tasks: Sequence[str], start: float, lr: float) -> None:
        super().__init__()
        self._tasks, self._lr = list(tasks), lr
        self.register_buffer("values", torch.full((len(tasks),), start, dtype=torch.float64))
        self.register_buffer("moments", torch.zeros(2, len(tasks), dtype=torch.float64))
        self.register_buffer("steps", torch.zeros(len(tasks), dtype=torch.float64))

    def spread(self, some: Mapping[str, Tensor]) -> Tensor:
        """A vector over all tasks, with 0 for the others."""
        zero = self.values.new_zeros(())
        return torch.stack([some.get(task, zero).double() for task in self._tasks])

    def pick(self, vector: Tensor, tasks: Sequence[str]) -> Tensor:
        return torch.stack([vector[self._tasks.index(task)] for task in tasks])

    def descend(self, gradient: Tensor, active: Tensor) -> None:
        self.steps += active
        unbiased = []
        for moment, beta, new in zip(self.moments, _BETAS, (gradient, gradient**2), strict=True):
            moment.copy_(torch.where(active, moment.lerp(new, 1 - beta), moment))
            unbiased.append(moment / (1 - torch.full_like(moment, beta) ** self.steps))
        mean, square = unbiased
        self.values -= (self._lr * mean / (square.sqrt() + _EPS)).masked_fill(~active, 0)
