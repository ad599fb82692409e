"""From the tasks' losses to one gradient."""

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from mtmodel.common.registry import Registry

if TYPE_CHECKING:
    from mtmodel.distributed import Worker
    from mtmodel.training.objective import Batches


class Balancer(nn.Module):
    """The base class is the joint loss: the sum over the tasks in the step."""

    compares_gradients = False  # it needs each task's own gradient, in every step

    def __init__(self, tasks: Sequence[str]) -> None:
        super().__init__()
        self.tasks = list(tasks)
        self.notes: dict[str, float] = {}  # on the last step; an epoch reports their means

    def forward(self, losses: Mapping[str, Tensor]) -> Tensor:
        return torch.stack(list(losses.values())).sum()

    def fill_gradients(
        self, worker: "Worker", micro_batches: Sequence["Batches"], seed: int
    ) -> dict[str, Tensor]:
        """Leave the step's gradient on the parameters, and return each task's loss."""
        return worker.backward(micro_batches)


BALANCERS: Registry[type[Balancer]] = Registry(sum=Balancer)


@BALANCERS.register("uncertainty")
class Uncertainty(Balancer):
    """Kendall et al. (2018): the sum of exp(-s) loss + s, with a learnt s for each task."""

    def __init__(self, tasks: Sequence[str]) -> None:
        super().__init__(tasks)
        # Apart, so that an idle task's has no gradient and the optimizer leaves it alone.
        for number in range(len(tasks)):
            self.register_parameter(f"log_variance_{number}", nn.Parameter(torch.zeros(1)))

    def forward(self, losses: Mapping[str, Tensor]) -> Tensor:
        s = torch.cat([getattr(self, f"log_variance_{self.tasks.index(task)}") for task in losses])
        return (torch.exp(-s) * torch.stack(list(losses.values())) + s).sum()


@BALANCERS.register("pcgrad")
class PCGrad(Balancer):
    """Yu et al. (2020), on the parameters that tasks share; a head keeps its own gradient."""

    compares_gradients = True

    def fill_gradients(
        self, worker: "Worker", micro_batches: Sequence["Batches"], seed: int
    ) -> dict[str, Tensor]:
        losses, gradients = {}, []
        for task in micro_batches[0]:
            losses[task], gradient = worker.task_gradient(task, micro_batches)
            gradients.append(gradient)
        combined, gram = surgery(gradients, np.random.default_rng(seed))
        worker.set_gradients(combined)
        self.notes = {}
        for (i, first), (j, second) in itertools.combinations(enumerate(losses), 2):
            if 0 < (size := gram[i, i] * gram[j, j]) < np.inf:
                self.notes[f"cosine/{first}/{second}"] = float(gram[i, j] / np.sqrt(size))
                self.notes[f"conflict/{first}/{second}"] = float(gram[i, j] < 0)
        return losses


def surgery(
    gradients: Sequence[Mapping[str, Tensor]], random: np.random.Generator
) -> tuple[dict[str, Tensor], np.ndarray]:
    """The sum of the tasks' gradients, each rid of what opposes the others; their dot products."""
    owners: dict[str, list[int]] = {}
    for task, gradient in enumerate(gradients):
        for name in gradient:
            owners.setdefault(name, []).append(task)
    shared = {name: tasks for name, tasks in owners.items() if len(tasks) > 1}
    gram = np.zeros((len(gradients), len(gradients)))
    for i, j in itertools.combinations_with_replacement(range(len(gradients)), 2):
        dots = [
            torch.dot(gradients[i][name].flatten(), gradients[j][name].flatten())
            for name, tasks in shared.items()
            if i in tasks and j in tasks
        ]
        if dots:
            gram[i, j] = gram[j, i] = torch.stack(dots).sum().item()
    weights = _projection_weights(gram, random).tolist()
    combined = {}
    for name, (first, *others) in owners.items():
        combined[name] = gradients[first][name] * (weights[first] if others else 1.0)
        for task in others:
            combined[name].add_(gradients[task][name], alpha=weights[task])
    return combined, gram


def _projection_weights(gram: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A projected gradient is a mix of the original ones, so their dot products are enough."""
    if not np.isfinite(gram).all():
        return np.full(len(gram), np.nan)  # the step is refused as diverged
    mixes = np.eye(len(gram))
    for i, mix in enumerate(mixes):
        for j in random.permutation(len(gram)):
            conflict = mix @ gram[j]
            if j != i and conflict < 0 < gram[j, j]:
                mix[j] -= conflict / gram[j, j]
    return mixes.sum(axis=0)
