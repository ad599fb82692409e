"""One training step: a function of a batch on the device, which waits for no value."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mtmodel.common.hardware import repeatable_kernels
from mtmodel.config.settings import VARIANTS
from mtmodel.distributed import Worker
from mtmodel.distributed.engine import Engine
from mtmodel.optim.averaging import Average
from mtmodel.optim.balancing import combine, conflict_notes
from mtmodel.optim.optimizers import OPTIMIZERS
from mtmodel.training.batches import Batch
from mtmodel.training.model import MultiTaskModel
from mtmodel.training.objective import MicroBatch, Objective


@dataclass(frozen=True)
class StepResult:
    is_finite: bool  # its gradient; if not, the step was not applied
    losses: dict[str, float]  # this worker's
    notes: dict[str, float]

    @staticmethod
    def read(values: np.ndarray, tasks: Sequence[str]) -> "StepResult":
        """From the vector that a step returns."""
        count = len(tasks)
        losses, gram = values[1 : 1 + count].tolist(), values[1 + count :]
        notes = conflict_notes(tasks, gram.reshape(count, count)) if len(gram) else {}
        return StepResult(bool(values[0]), dict(zip(tasks, losses, strict=True)), notes)


class Step:
    def __init__(
        self,
        objective: Objective,
        engine: Engine,
        average: Average[MultiTaskModel] | None,
        worker: Worker,
    ) -> None:
        self._objective, self.engine = objective, engine
        self._average, self._worker = average, worker
        model = objective.model
        self._takes_tensor_rate = OPTIMIZERS.is_capturable(model.config.optimizer)
        # Other people's code may use an operation that has no repeatable kernel.
        self._is_built_in = model.encoder.is_capturable and not any(
            VARIANTS[key].is_plugin(name) for key, name in model.config.variants_used()
        )

    def __call__(self, batch: Batch) -> Tensor:
        """One vector, so that its results take one copy; `StepResult.read` takes it apart."""
        with repeatable_kernels(self._worker.device, strict=self._is_built_in):
            # A task that is paced by others has steps with no rows, which count in the average.
            results = self._train(batch) if batch.gradients else [torch.ones_like(batch.rate)]
            if self._average:
                self._average.update(self.engine.each_weight(), batch.average_share)
            return torch.cat([each.double().flatten() for each in results])

    def _train(self, batch: Batch) -> list[Tensor]:
        balancer, gram = self._objective.balancer, []
        if balancer.compares_gradients:
            gradients, task_losses = zip(*map(self._task_gradient, batch.gradients), strict=True)
            combined, products = combine(gradients, lambda gram: balancer.weigh(gram, batch.draws))
            self.engine.set_gradients(combined)
            losses, gram = torch.cat(task_losses), [products]
        else:
            losses = self._backward(batch.gradients[0])
        tasks = [task for first, *_ in batch.gradients for task in first.tasks]
        rate = batch.rate if self._takes_tensor_rate else float(batch.rate)
        return [self.engine.update(rate, tasks), losses, *gram]

    def _backward(self, micro_batches: Sequence[MicroBatch]) -> Tensor:
        """Leave the gradient on the parameters, and return each task's loss."""
        found = []
        for micro_batch in micro_batches:
            with nullcontext() if micro_batch is micro_batches[-1] else self.engine.accumulating():
                total, losses = self.engine.forward(micro_batch)
                self._worker.pulses += 1
                self.engine.backward(total / len(micro_batches))
            found.append(torch.stack(list(losses.values())))
        return torch.stack(found).mean(dim=0)

    def _task_gradient(
        self, micro_batches: Sequence[MicroBatch]
    ) -> tuple[dict[str, Tensor], Tensor]:
        """One task's gradient over all workers, and its loss."""
        gradient, found = dict[str, Tensor](), []
        for micro_batch in micro_batches:
            total, losses = self._objective(micro_batch)
            found.extend(losses.values())
            for name, part in self.engine.gradient_of(total / len(micro_batches)).items():
                gradient[name] = gradient[name] + part if name in gradient else part
        self._worker.average(list(gradient.values()))
        return gradient, torch.stack(found).mean(dim=0, keepdim=True)

    def state(self) -> Iterator[Tensor]:
        """Every tensor that a step changes, in one process."""
        yield from (tensor for _, tensor in self.engine.each_weight())
        for own in self.engine.optimizer_state().values():
            yield from (each for each in own.values() if isinstance(each, Tensor))
        layers = self._objective.model.encoder.matrix_layers()
        yield from (layer.copy for layer in layers if layer.copy is not None)
        if self._average:
            yield from self._average.model.state_dict().values()
