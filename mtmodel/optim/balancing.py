"""From the tasks' losses, or their gradients, to one gradient.

A balancer is a function of tensors. It never sees the model, and waits for no value.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from mtmodel.common.registry import Registry, Settings

_ELEMENTS_IN_A_DOT = 2**23  # a longer sum in fp32 would lose its small terms on a CPU
_LOWEST_LOG_VARIANCE = -math.log(100)


class Balancer(nn.Module):
    """The base class is the joint loss: the sum over the tasks in the step."""

    compares_gradients = False  # if so, each task gets a pass of its own, and `weigh` is called
    own_lr: float | None = None  # the peak rate of its parameters, if not the heads'

    def __init__(self, tasks: Sequence[str]) -> None:
        super().__init__()
        self.tasks = list(tasks)

    def forward(self, losses: Mapping[str, Tensor]) -> Tensor:
        return torch.stack(list(losses.values())).sum()

    def draw(self, tasks: int, random: np.random.Generator) -> np.ndarray | None:
        """A step's random choices, made on the host."""
        return None

    def weigh(self, gram: Tensor, draws: Tensor | None) -> Tensor:
        """A weight for each task's gradient, from their dot products on the shared parameters."""
        raise NotImplementedError


BALANCERS: Registry[type[Balancer]] = Registry(sum=Balancer)


class UncertaintySettings(Settings):
    # Adam moves a parameter by about its rate in a step, and an s has to move by 1 or more.
    lr: Annotated[float, Field(gt=0, le=1)] | None = 0.025


@BALANCERS.register("uncertainty", settings=UncertaintySettings, revision=1)
class Uncertainty(Balancer):
    """Kendall et al. (2018): the sum of exp(-s) loss + s, with a learnt s for each task."""

    def __init__(self, tasks: Sequence[str], settings: UncertaintySettings) -> None:
        super().__init__(tasks)
        self.own_lr = settings.lr
        # One parameter for each task, so that the optimizer leaves an idle task's alone.
        for number in range(len(tasks)):
            self.register_parameter(f"log_variance_{number}", nn.Parameter(torch.zeros(1)))

    def forward(self, losses: Mapping[str, Tensor]) -> Tensor:
        s = torch.cat([getattr(self, f"log_variance_{self.tasks.index(task)}") for task in losses])
        # Without the bound, the weight of a task whose loss has reached 0 would grow for ever.
        penalties = s.clamp(min=_LOWEST_LOG_VARIANCE)
        return (torch.exp(-s) * torch.stack(list(losses.values())) + penalties).sum()


@BALANCERS.register("pcgrad")
class PCGrad(Balancer):
    """Yu et al. (2020): each task's gradient loses what opposes the others', in a random order."""

    compares_gradients = True

    def draw(self, tasks: int, random: np.random.Generator) -> np.ndarray:
        return np.array([random.permutation(tasks) for _ in range(tasks)])

    def weigh(self, gram: Tensor, draws: Tensor | None) -> Tensor:
        """A projected gradient is a mix of the original ones, so their dot products are enough."""
        assert draws is not None
        identity = torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
        mixes = identity
        for others in draws.T:  # for each task, the one that it is projected against next
            dots, sizes = (mixes * gram[others]).sum(dim=1), gram.diagonal()[others]
            opposed = torch.where((dots < 0) & (sizes > 0), dots / sizes, 0)
            mixes = mixes - opposed[:, None] * identity[others] * (1 - identity)
        return mixes.sum(dim=0)


def combine(
    gradients: Sequence[dict[str, Tensor]], weigh: Callable[[Tensor], Tensor]
) -> tuple[dict[str, Tensor], Tensor]:
    """The weighted sum of the tasks' gradients, and their Gram matrix. It empties `gradients`.

    A parameter that one task alone uses, such as its head's, keeps that task's gradient.
    """
    by_users: dict[tuple[int, ...], dict[str, torch.Size]] = {}
    for name, size in {name: t.shape for each in gradients for name, t in each.items()}.items():
        users = tuple(task for task, own in enumerate(gradients) if name in own)
        by_users.setdefault(users, {})[name] = size
    zero = next(iter(gradients[0].values())).new_zeros((), dtype=torch.float64)
    # One flat tensor for each task, since a GPU is slow at many small operations.
    flats = {
        users: {t: torch.cat([gradients[t].pop(name).flatten() for name in sizes]) for t in users}
        for users, sizes in by_users.items()
        if len(users) > 1
    }
    tasks = range(len(gradients))
    dots = {
        (i, j): sum((_dot(own[i], own[j]) for own in flats.values() if {i, j} <= own.keys()), zero)
        for i, j in itertools.combinations_with_replacement(tasks, 2)
    }
    gram = torch.stack([dots[min(i, j), max(i, j)] for i in tasks for j in tasks]).view(
        len(tasks), -1
    )
    weights = torch.where(gram.isfinite().all(), weigh(gram), torch.nan)
    combined = {name: own.pop(name) for own in gradients for name in list(own)}
    for (first, *others), own in flats.items():
        total = own[first].mul_(weights[first])
        for task in others:
            total.addcmul_(own[task], weights[task])
        sizes = by_users[first, *others]
        parts = total.split([size.numel() for size in sizes.values()])
        combined |= {name: part.view(sizes[name]) for name, part in zip(sizes, parts, strict=True)}
    return combined, gram


def conflict_notes(tasks: Sequence[str], gram: np.ndarray) -> dict[str, float]:
    """For each pair of tasks: the cosine of their gradients, and 1 if it is negative."""
    notes = {}
    for (i, first), (j, second) in itertools.combinations(enumerate(tasks), 2):
        if 0 < (size := gram[i, i] * gram[j, j]) < np.inf:
            notes[f"cosine/{first}/{second}"] = float(gram[i, j] / np.sqrt(size))
            notes[f"conflict/{first}/{second}"] = float(gram[i, j] < 0)
    return notes


def _dot(first: Tensor, second: Tensor) -> Tensor:
    parts = map(torch.dot, first.split(_ELEMENTS_IN_A_DOT), second.split(_ELEMENTS_IN_A_DOT))
    return torch.stack(list(parts)).double().sum()
