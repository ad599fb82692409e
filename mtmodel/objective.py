"""Everything that is trained, as one module: the model and the balancer."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor, nn

from mtmodel.balancing import BALANCERS
from mtmodel.data.tokens import Sequences
from mtmodel.model import MultiTaskModel


@dataclass(frozen=True)
class Batch:
    """One task's rows in one forward pass."""

    inputs: Sequences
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
        losses = {
            task: self.model.head_of[task].loss.weighted(outputs[task], batch.targets).sum()
            * batch.row_weight
            for task, batch in batches.items()
        }
        tasks = self.model.config.tasks
        total = self.balancer({task: tasks[task].weight * losses[task] for task in losses})
        return total, {task: loss.detach() for task, loss in losses.items()}
