"""An engine makes one phase's gradients and applies them. This one is for a single process."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from mtmodel.distributed.worker import Worker
from mtmodel.nn.encoders.base import Encoder
from mtmodel.optim.matrix_adamw import step_matrices_apart
from mtmodel.optim.optimizers import set_rate, step_if_finite
from mtmodel.optim.word_gradient import WordGradient

OptimizerState = dict[str, dict[str, Tensor]]  # by parameter name, whole: no worker count in it


@dataclass(frozen=True)
class EngineSetup:
    objective: nn.Module  # its first output is the loss
    encoder: Encoder  # within it
    multiples: Mapping[str, float]  # each trained parameter's multiple of the learning rate
    make_optimizer: Callable[[Iterable[Mapping[nn.Parameter, float]]], Optimizer]
    clip: float | None
    samples: Callable[[], dict[str, Any]]  # for each task, an input of the objective with one row
    has_one_pass: bool  # a step has one backward pass, with no accumulation


class Engine:
    optimizer: Optimizer
    forward: nn.Module  # the objective, in whatever wraps it

    def __init__(self, setup: EngineSetup, worker: Worker) -> None:
        self._setup, self._worker = setup, worker
        self.objective = self.forward = setup.objective
        for name, parameter in self.objective.named_parameters():
            parameter.requires_grad_(name in setup.multiples)
        self._parameters = {n: p for n, p in self.objective.named_parameters() if p.requires_grad}
        self._copied = [
            layer
            for layer in setup.encoder.matrix_layers()
            if layer.copy is not None and layer.weight.requires_grad
        ]
        # The tensors that get gradients.
        self._leaves: list[Tensor] = list(self._parameters.values())
        self._word_gradient: WordGradient | None = None
        self._start()

    def _start(self) -> None:
        self._make_optimizer()
        words, optimizer = self._setup.encoder.word_embeddings(), self.optimizer
        # On a GPU, a sparse gradient would make the host wait for its row count.
        is_on_cpu = words is not None and words.weight.requires_grad and words.weight.is_cpu
        if words is not None and is_on_cpu and optimizer.defaults.get("fused"):
            self._word_gradient = WordGradient(words)
        is_plain_adamw = type(optimizer) is torch.optim.AdamW and optimizer.defaults["fused"]
        if self._worker.execution.compile and self._setup.has_one_pass and is_plain_adamw:
            copies: Any = {layer.weight: layer.copy for layer in self._copied}
            step_matrices_apart(optimizer, copies)
            self._leaves += copies.values()
            self._copied = []

    def _make_optimizer(self) -> None:
        multiples = self._setup.multiples
        part = {parameter: multiples[name] for name, parameter in self._parameters.items()}
        self.optimizer = self._setup.make_optimizer([part])
        self._recompute_if_asked()

    def _recompute_if_asked(self) -> None:
        encoder, execution = self._setup.encoder, self._worker.execution
        is_trained = any(each.requires_grad for each in encoder.parameters())
        if execution.activation_checkpointing and is_trained:
            # Non-reentrant checkpointing would hold weights that ZeRO-3 has released.
            encoder.recompute_layers(reentrant=execution.zero_stage == 3)

    def accumulating(self) -> AbstractContextManager[None]:
        """Around each micro-batch but the last."""
        return nullcontext()

    def backward(self, loss: Tensor) -> None:
        loss.backward()

    def gradient_of(self, loss: Tensor) -> dict[str, Tensor]:
        """This worker's gradient of the loss, by parameter. It does not touch `.grad`."""
        found = torch.autograd.grad(loss, list(self._parameters.values()), allow_unused=True)
        named = zip(self._parameters, found, strict=True)
        return {
            name: each if each.is_sparse and self._word_gradient else each.to_dense().contiguous()
            for name, each in named
            if each is not None
        }

    def set_gradients(self, gradient: Mapping[str, Tensor]) -> None:
        for name, tensor in gradient.items():
            self._parameters[name].grad = tensor

    def update(self, rate: Tensor | float, tasks: Iterable[str]) -> Tensor:
        """Apply these tasks' gradient if it is finite, and say if it is. All workers agree."""
        words = self._word_gradient
        gradients = [
            words.spread() if words and each.grad.is_sparse else each.grad
            for each in self._leaves
            if each.grad is not None
        ]
        norm = nn.utils.get_total_norm(gradients).float()
        set_rate(self.optimizer, rate)
        step_if_finite(self.optimizer, norm, self._setup.clip)
        self.zero_gradients()
        self._refresh_copies()
        return norm.isfinite()

    def zero_gradients(self) -> None:
        for each in self._leaves:
            each.grad = None

    def _refresh_copies(self) -> None:
        for layer in self._copied:
            layer.refresh_copy()

    def each_weight(self) -> Iterator[tuple[str, Tensor]]:
        """The objective's parameters and buffers, each whole until the next one is asked for."""
        yield from self._parameters.items()
        yield from self.objective.named_buffers()

    def weights(self) -> dict[str, Tensor]:
        """The objective's state, whole."""
        return self.objective.state_dict()

    def optimizer_state(self) -> OptimizerState:
        states = self.optimizer.state
        return {name: states[each] for name, each in self._parameters.items() if states.get(each)}

    def load_optimizer_state(self, state: OptimizerState) -> None:
        names = {parameter: name for name, parameter in self._parameters.items()}
        order = [names[each] for group in self.optimizer.param_groups for each in group["params"]]
        numbered = {number: state[name] for number, name in enumerate(order) if name in state}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": numbered})

    def close(self) -> dict[str, Tensor] | None:
        """The trained weights, if the objective can no longer be used as an ordinary module."""
        return None
