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
        losses, weights, gram = np.split(values[1:], [count, 2 * count])
        notes = {f"weight/{task}": float(each) for task, each in zip(tasks, weights, strict=False)}
        if len(gram):
            # A frozen encoder leaves no gradient to weigh.
            notes = notes | conflict_notes(tasks, gram.reshape(count, count)) if gram.any() else {}
        return StepResult(bool(values[0]), dict(zip(tasks, losses.tolist(), strict=True)), notes)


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
        self._trains_encoder = any(each.requires_grad for each in model.encoder.parameters())
        self._task_weights = {
            name: torch.tensor(task.weight, dtype=torch.float64, device=worker.device)
            for name, task in model.config.tasks.items()
        }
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
        balancer = self._objective.balancer
        tasks = [task for first, *_ in batch.gradients for task in first.tasks]
        rate = batch.rate if self._takes_tensor_rate else float(batch.rate)
        if balancer.compares_gradients:
            results = self._combine_gradients(batch, tasks)
            return [self.engine.update(rate, tasks), *results]
        (micro_batches,) = batch.gradients
        measures = balancer.compares_losses and self._trains_encoder
        if measures:
            balancer.before_step(self._measure(micro_batches))
        losses = self._backward(micro_batches)
        is_finite = self.engine.update(rate, tasks)
        if measures:
            balancer.after_step(self._measure(micro_batches))
        weights, balancer.step_weights = balancer.step_weights, None
        return [is_finite, losses] if weights is None else [is_finite, losses, weights]

    def _combine_gradients(self, batch: Batch, tasks: Sequence[str]) -> list[Tensor]:
        """Leave the gradient on the parameters. Return the losses, weights and Gram matrix."""
        balancer = self._objective.balancer
        gradients, task_losses = zip(*map(self._task_gradient, batch.gradients), strict=True)
        losses = torch.cat(task_losses)
        if balancer.compares_losses:
            balancer.before_step(self._over_workers(tasks, losses))

        def weigh(gram: Tensor) -> Tensor:
            if not balancer.sees_task_weights:
                scales = torch.stack([self._task_weights[task] for task in tasks])
                gram = gram / scales.outer(scales)
            return balancer.weigh(gram, batch.draws)

        combined, weights, gram = combine(gradients, weigh)
        self.engine.set_gradients(combined)
        return [losses, weights, gram]

    @torch.no_grad()
    def _measure(self, micro_batches: Sequence[MicroBatch]) -> dict[str, Tensor]:
        """The losses without dropout, whose noise would drown what one step changes."""
        modes = {module: module.training for module in self._objective.modules()}
        self._objective.eval()
        try:
            found = [torch.stack([*self._objective(each)[1].values()]) for each in micro_batches]
        finally:  # a trial goes on after a failed capture
            for module, mode in modes.items():
                module.training = mode
        return self._over_workers([*micro_batches[0].tasks], torch.stack(found).mean(dim=0))

    def _over_workers(self, tasks: Sequence[str], losses: Tensor) -> dict[str, Tensor]:
        whole = losses.clone()
        self._worker.average([whole])
        return dict(zip(tasks, whole, strict=True))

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
