"""Everything that is trained, as one module: the model and the balancer."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor, nn

from mtmodel.nn.sequences import Sequences
from mtmodel.optim.balancing import BALANCERS
from mtmodel.training.model import MultiTaskModel


@dataclass(frozen=True)
class Batch:
    """One task's rows in one forward pass."""

    inputs: Sequences | Tensor  # under R-Drop, of the rows and then of the same rows again
    targets: Tensor
    row_weight: float  # in the loss, which is a weighted sum over the rows


Batches = Mapping[str, Batch]  # by task


class Objective(nn.Module):
    def __init__(self, model: MultiTaskModel) -> None:
        super().__init__()
        self.model = model
        self.balancer = BALANCERS[model.config.balancing](list(model.config.tasks))

    def forward(self, batches: Batches) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss to descend, and each task's own, before its weight."""
        outputs = self.model({task: batch.inputs for task, batch in batches.items()})
        losses = {task: self._loss(task, outputs[task], batch) for task, batch in batches.items()}
        tasks = self.model.config.tasks
        total = self.balancer({task: tasks[task].weight * losses[task] for task in losses})
        return total, {task: loss.detach() for task, loss in losses.items()}

    def _loss(self, task: str, outputs: Tensor, batch: Batch) -> Tensor:
        loss, rdrop = self.model.head_of[task].loss, self.model.config.tasks[task].rdrop
        if not rdrop:
            return loss.weighted(outputs, batch.targets).sum() * batch.row_weight
        first, second = outputs.chunk(2)
        both = loss.weighted(first, batch.targets) + loss.weighted(second, batch.targets)
        return (both / 2 + rdrop * loss.disagreement(first, second)).sum() * batch.row_weight
