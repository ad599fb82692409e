"""Everything that is trained, as one module: the model and the balancer."""

from typing import NamedTuple

from torch import Tensor, nn

from mtmodel.common.transfer import Array
from mtmodel.optim.balancers import BALANCERS
from mtmodel.optim.balancing import Balancer
from mtmodel.training.model import EncoderInput, MultiTaskModel


class TaskBatch(NamedTuple):
    targets: Array
    weight: Array  # of each term in the task's loss, which is a weighted sum
    features: Array | None  # a frozen encoder's pooled vectors, in place of the task's texts


class MicroBatch(NamedTuple):
    """One forward pass. Under R-Drop, a task's inputs are its rows and then the same rows again."""

    texts: EncoderInput | None
    tasks: dict[str, TaskBatch]


class Objective(nn.Module):
    def __init__(self, model: MultiTaskModel) -> None:
        super().__init__()
        self.model, config = model, model.config
        make_balancer = BALANCERS.configured(config.balancing, config.variants)
        self.balancer: Balancer = make_balancer(list(config.tasks))

    def forward(self, batch: MicroBatch) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss to descend, and each task's own, before its weight."""
        pooled = self.model(batch.texts) if batch.texts else {}
        losses = {
            task: self._loss(task, pooled[task] if own.features is None else own.features, own)
            for task, own in batch.tasks.items()
        }
        tasks = self.model.config.tasks
        total = self.balancer({task: tasks[task].weight * losses[task] for task in losses})
        return total, {task: loss.detach() for task, loss in losses.items()}

    def _loss(self, task: str, pooled: Tensor, batch: TaskBatch) -> Tensor:
        head, rdrop = self.model.head_of[task], self.model.config.tasks[task].rdrop
        outputs, loss = head.outputs_for(pooled, batch.targets), head.loss
        if not rdrop:
            return (loss.weighted(outputs, batch.targets) * batch.weight).sum()
        first, second = outputs.chunk(2)
        both = loss.weighted(first, batch.targets) + loss.weighted(second, batch.targets)
        return ((both / 2 + rdrop * loss.disagreement(first, second)) * batch.weight).sum()
