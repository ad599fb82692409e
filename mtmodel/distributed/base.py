"""The interface between the loop and the hardware, and its form for a single process."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from mtmodel.config.execution import Execution
from mtmodel.nn.encoders.minbert import MinBert
from mtmodel.optim.optimizers import make_optimizer, step_if_finite
from mtmodel.training.objective import Batches, Objective
from mtmodel.training.word_gradient import WordGradient

T = TypeVar("T")
OptimizerState = dict[str, dict[str, Tensor]]  # by parameter name, whole: no worker count in it


class Worker:
    """Every worker of a trial makes the same calls in the same order."""

    rank = 0
    size = 1
    is_in_a_group = False
    _objective: Objective
    _forward: nn.Module  # the objective, in whatever wraps it

    def __init__(self, device: torch.device, execution: Execution | None = None) -> None:
        self.device, self.execution = device, execution or Execution()
        # Counted before each wait for the others, so the worker that they wait for has the fewest.
        self.pulses = 0

    def begin_phase(
        self, objective: Objective, multiples: Mapping[str, float], samples: Batches
    ) -> None:
        """Train the named parameters at those multiples of the rate.

        `samples` has a row of each task.
        """
        self._adopt(objective, multiples)
        self._save_memory(objective)
        config = objective.model.config
        part = {each: multiples[name] for name, each in self._parameters.items()}
        self._optimizer = make_optimizer(config.optimizer, [part], config.weight_decay)
        self._word_gradient = self._sparse_words()

    def end_phase(self) -> Objective:
        """The trained objective, as an ordinary module."""
        self._forward = self._objective
        return self._objective

    def shares(self, rows: Mapping[str, np.ndarray]) -> list[dict[str, tuple[np.ndarray, float]]]:
        """For each of this worker's micro-batches, each task's rows and their weight in the loss.

        The weights make the mean over all workers' micro-batches the mean over the whole batch.
        """
        most = max(map(len, rows.values()))
        count = -(-most // (self.size * (self.execution.micro_batch_size or most)))
        parts = self.size * count
        return [
            # A part with no row of its own still has to join the others' passes, with no weight.
            {
                task: (own[part::parts], parts / len(own)) if part < len(own) else (own[:1], 0.0)
                for task, own in rows.items()
            }
            for part in range(self.rank, parts, self.size)
        ]

    def backward(self, micro_batches: Sequence[Batches]) -> dict[str, Tensor]:
        """Leave the gradient of the whole step on the parameters; this worker's task losses."""
        found = []
        for index, batches in enumerate(micro_batches, start=1):
            with nullcontext() if index == len(micro_batches) else self._accumulating():
                total, losses = self._forward(batches)
                self.pulses += 1
                self._backward(total / len(micro_batches))
            found.append(losses)
        return {task: torch.stack([each[task] for each in found]).mean() for task in found[0]}

    def task_gradient(
        self, task: str, micro_batches: Sequence[Batches]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """One task's loss, and its gradient over the whole step, for the parameters it uses."""
        losses, gradient = [], dict[str, Tensor]()
        for batches in micro_batches:
            total, own = self._objective({task: batches[task]})
            losses.append(own[task])
            for name, part in self._gradient_of(total / len(micro_batches)).items():
                gradient[name] = gradient[name] + part if name in gradient else part
            self.pulses += 1
        self._average(list(gradient.values()))
        return torch.stack(losses).mean(), gradient

    def set_gradients(self, gradient: Mapping[str, Tensor]) -> None:
        for name, tensor in gradient.items():
            self._parameters[name].grad = tensor

    def step(self, lr: float, tasks: Sequence[str]) -> Tensor:
        """Apply these tasks' gradient if it is finite, and say if it is. All workers agree."""
        gradients = [
            self._word_gradient.spread()
            if self._word_gradient and each.grad.is_sparse
            else each.grad
            for each in self._parameters.values()
            if each.grad is not None
        ]
        norm = nn.utils.get_total_norm(gradients)
        self._set_rate(lr)
        step_if_finite(self._optimizer, norm, self._objective.model.config.clip)
        self._optimizer.zero_grad()
        return norm.isfinite()

    def weights(self) -> dict[str, Tensor]:
        """The objective's state, whole."""
        return self._objective.state_dict()

    def optimizer_state(self) -> OptimizerState:
        states = self._optimizer.state
        return {name: states[each] for name, each in self._parameters.items() if each in states}

    def load_optimizer_state(self, state: OptimizerState) -> None:
        names = {parameter: name for name, parameter in self._parameters.items()}
        order = [names[each] for group in self._optimizer.param_groups for each in group["params"]]
        numbered = {number: state[name] for number, name in enumerate(order) if name in state}
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": numbered})

    def gather(self, value: T) -> list[T]:
        """Every worker's value, by rank."""
        self.pulses += 1
        return [value]

    def _adopt(self, objective: Objective, trained: Collection[str]) -> None:
        self._objective = objective
        self._forward = objective
        named = dict(objective.named_parameters())
        for name, parameter in named.items():
            parameter.requires_grad_(name in trained)
        self._parameters = {name: each for name, each in named.items() if name in trained}

    def _sparse_words(self) -> WordGradient | None:
        """Only where it pays: a GPU would wait for the rows, and workers exchange tables."""
        encoder = self._objective.model.encoder
        if (
            isinstance(encoder, MinBert)
            and encoder.words.weight.requires_grad
            and encoder.words.weight.is_cpu
            and not self.is_in_a_group
            and self._optimizer.defaults.get("fused")
        ):
            return WordGradient(encoder.words)
        return None

    def _save_memory(self, objective: Objective) -> None:
        is_trained = any(each.requires_grad for each in objective.model.encoder.parameters())
        if self.execution.activation_checkpointing and is_trained:
            # The other kind keeps hold of weights that ZeRO-3 has released by then.
            objective.model.encoder.recompute_layers(reentrant=self.execution.zero_stage == 3)

    def _gradient_of(self, loss: Tensor) -> dict[str, Tensor]:
        found = torch.autograd.grad(loss, list(self._parameters.values()), allow_unused=True)
        named = zip(self._parameters, found, strict=True)
        return {name: each.to_dense().contiguous() for name, each in named if each is not None}

    def _set_rate(self, lr: float) -> None:
        for group in self._optimizer.param_groups:
            group["lr"] = lr * group["multiple"]

    def _accumulating(self) -> AbstractContextManager[None]:
        """Around each micro-batch but the last."""
        return nullcontext()

    def _backward(self, loss: Tensor) -> None:
        loss.backward()

    def _average(self, tensors: list[Tensor]) -> None:
        """Replace each tensor by its mean over the workers."""
