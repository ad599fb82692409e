"""From the tasks' losses, or their gradients, to one gradient.

A balancer is a function of tensors. It never sees the model. The built-in ones are in `balancers/`.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from mtmodel.common.registry import Registry
from mtmodel.optim.word_gradient import keep_used_rows, with_rows

_ELEMENTS_IN_A_DOT = 2**23  # a longer sum in fp32 would lose its small terms on a CPU


class Balancer(nn.Module):
    """The base class is the joint loss: the sum over the tasks in the step."""

    compares_gradients = False  # if so, each task gets a pass of its own, and `weigh` is called
    compares_losses = False  # if so, `before_step` is called; with one pass, `after_step` too
    # If not, `weigh` gets the dot products of unweighted gradients. A method that evens them out
    # would otherwise cancel a task's `weight`, or reverse it.
    sees_task_weights = True
    needs_host = False  # it waits for a value, so no CUDA graph can replay it
    extra: tuple[str, str] | None = None  # a module that it needs, and mtsweep's extra that has it
    step_weights: Tensor | None = None  # for the notes: those of the losses in this step
    own_lr: float | None = None  # the peak rate of its parameters, if not the heads'

    def __init__(self, tasks: Sequence[str]) -> None:
        super().__init__()
        self.tasks = list(tasks)

    def forward(self, losses: Mapping[str, Tensor]) -> Tensor:
        return torch.stack(list(losses.values())).sum()

    def before_step(self, losses: Mapping[str, Tensor]) -> None:
        """Each task's loss on the rows of all workers, without its `weight`."""

    def after_step(self, losses: Mapping[str, Tensor]) -> None:
        """The same rows' losses after the update."""

    def draw(self, tasks: int, random: np.random.Generator) -> np.ndarray | None:
        """A step's random choices, made on the host."""
        return None

    def weigh(self, gram: Tensor, draws: Tensor | None) -> Tensor:
        """A weight for each task's gradient, from their dot products on the shared parameters."""
        raise NotImplementedError


BALANCERS: Registry[type[Balancer]] = Registry(sum=Balancer)


def combine(
    gradients: Sequence[dict[str, Tensor]], weigh: Callable[[Tensor], Tensor]
) -> tuple[dict[str, Tensor], Tensor, Tensor]:
    """The weighted sum of the tasks' gradients, the weights and the Gram matrix.

    A parameter that one task alone uses, such as its head's, keeps that task's gradient.
    This empties `gradients`.
    """
    sparse = keep_used_rows(gradients)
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
    combined |= {name: with_rows(combined[name], *own) for name, own in sparse.items()}
    return combined, weights, gram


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
