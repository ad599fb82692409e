"""DeepSpeed's ZeRO stages. No other module imports DeepSpeed."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import deepspeed
import torch
from deepspeed.runtime.zero.config import DeepSpeedZeroConfig
from deepspeed.utils import (
    safe_get_full_optimizer_state,
    safe_set_full_optimizer_state,
    safe_set_local_optimizer_state,
)
from torch import Tensor
from torch.nn import functional
from torch.optim import Optimizer

from mtmodel.distributed.engine import Engine, OptimizerState
from mtmodel.optim.optimizers import set_rate

# DeepSpeed would compile a shared-memory all-reduce on first use. gloo gives the same result.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False

ZeroSettings = DeepSpeedZeroConfig  # DeepSpeed's own model of `zero_optimization`

_LARGEST_BUCKET = 50_000_000  # elements; DeepSpeed's default reserves 2 GB for any model


class ZeroEngine(Engine):
    """ZeRO flattens each parameter group into one tensor, and gives idle parameters zero gradients.

    Momentum and weight decay would move them. So parameters are grouped by the tasks that use
    them, and a group that no task of the step uses is hidden from the optimizer.
    """

    def _start(self) -> None:
        self._samples, multiples = self._setup.samples(), self._setup.multiples
        used = {
            task: set(self.gradient_of(self.objective(sample)[0]))
            for task, sample in self._samples.items()
        }
        by_users: dict[tuple[str, ...], dict[torch.nn.Parameter, float]] = {}
        for name, parameter in self._parameters.items():
            users = tuple(task for task in used if name in used[task])
            by_users.setdefault(users, {})[parameter] = multiples[name]
        self.optimizer = self._setup.make_optimizer(by_users.values())
        names = {parameter: name for name, parameter in self._parameters.items()}
        self._members = []  # each group's parameter names, which ZeRO is about to flatten away
        for number, group in enumerate(self.optimizer.param_groups):
            self._members.append([names[each] for each in group["params"]])
            group["number"] = number
        self._users = [
            {task for task in used if first in used[task]} for first, *_ in self._members
        ]
        self._flats: dict[int, set[Tensor]] = {}  # what the optimizer steps in a group's place
        self._hidden: dict[Tensor, Tensor | None] = {}
        self.optimizer.register_step_pre_hook(self._hide_idle_groups)
        self.optimizer.register_step_post_hook(self._restore_idle_groups)
        self._recompute_if_asked()  # only now, as it hides which task uses a parameter
        self._engine, *_ = deepspeed.initialize(
            model=self.objective, optimizer=self.optimizer, config=self._settings()
        )
        self.forward = self._engine
        if self._worker.execution.zero_stage == 3:  # it gathers only a module's own weights
            for module in self.objective.modules():
                for lender in getattr(module, "borrowed", ()):
                    deepspeed.zero.register_external_parameter(module, lender.weight)

    def close(self) -> dict[str, Tensor]:
        weights = self.weights()
        self._engine.destroy()
        return weights

    def backward(self, loss: Tensor) -> None:
        self._engine.backward(loss)

    def set_gradients(self, gradient: Mapping[str, Tensor]) -> None:
        """ZeRO takes gradients only from a backward pass, so make a loss that has these."""
        terms = [(self._parameters[name] * tensor).sum() for name, tensor in gradient.items()]
        self.backward(torch.stack(terms).sum())

    def update(self, rate: Tensor | float, tasks: Iterable[str]) -> Tensor:
        self._active = {number for number, users in enumerate(self._users) if users & set(tasks)}
        return torch.tensor(self._step(float(rate)), device=self._worker.device)

    def each_weight(self) -> Iterator[tuple[str, Tensor]]:
        self._worker.pulses += 1
        for name, parameter in self.objective.named_parameters():  # one at a time, to fit
            with deepspeed.zero.GatheredParameters(parameter):
                yield name, parameter.detach()
        yield from self.objective.named_buffers()

    def weights(self) -> dict[str, Tensor]:
        saved = self.objective.state_dict().keys()
        return {n: each.to("cpu", copy=True) for n, each in self.each_weight() if n in saved}

    def optimizer_state(self) -> OptimizerState:
        self._link_states()
        state: OptimizerState = {}
        for number, flats in sorted(self._flats.items()):
            for key, tensor in sorted(self.optimizer.state.get(next(iter(flats)), {}).items()):
                for name in self._members[number]:
                    is_sharded = tensor.ndim > 0  # the step count is a scalar
                    parameter = self._parameters[name]
                    whole = safe_get_full_optimizer_state(parameter, key) if is_sharded else tensor
                    state.setdefault(name, {})[key] = whole.to("cpu", copy=True)
        return state

    def load_optimizer_state(self, state: OptimizerState) -> None:
        # The optimizer makes its state in its first step; one at a rate of 0 moves no weight.
        self._active = {number for number, names in enumerate(self._members) if names[0] in state}
        for sample in self._samples.values():
            self.backward(self.forward(sample)[0])
        if not self._step(0.0):
            raise RuntimeError("the checkpoint's weights give a gradient that is not finite")
        self._link_states()
        for number in sorted(self._active):
            for name in self._members[number]:
                for key, tensor in state[name].items():
                    if tensor.ndim:
                        self._set_state(self._parameters[name], key, tensor.to(self._worker.device))
                    else:
                        for flat in self._flats[number]:
                            self.optimizer.state[flat][key].copy_(tensor)

    def _set_state(self, parameter: Tensor, key: str, whole: Tensor) -> None:
        if self._worker.execution.zero_stage != 3:
            safe_set_full_optimizer_state(parameter, whole, key)
            return
        # DeepSpeed's setter fails for a size that the worker count does not divide.
        padded = functional.pad(whole.flatten(), (0, -whole.numel() % self._worker.size))
        safe_set_local_optimizer_state(
            parameter, padded.chunk(self._worker.size)[self._worker.rank], key
        )

    def _link_states(self) -> None:
        """Stages 1 and 2 link the optimizer's state only once, maybe before some group has any."""
        if self._worker.execution.zero_stage != 3:
            self._engine.optimizer._relink_hp_params_optimizer_state()

    def _step(self, rate: float) -> bool:
        set_rate(self.optimizer, rate)
        self._engine.step()
        self._refresh_copies()
        return bool(self._engine.was_step_applied())

    def _hide_idle_groups(self, optimizer: Optimizer, *_: Any) -> None:
        for group in optimizer.param_groups:
            for flat in group["params"]:
                if group["number"] in self._active:
                    self._flats.setdefault(group["number"], set()).add(flat)
                else:
                    self._hidden[flat], flat.grad = flat.grad, None

    def _restore_idle_groups(self, *_: Any) -> None:
        """With offloading, ZeRO writes into the same gradient at every step."""
        while self._hidden:
            flat, gradient = self._hidden.popitem()
            flat.grad = gradient
        self._worker.pulses += 1  # ZeRO now waits for the others' weights

    def _settings(self) -> dict[str, Any]:
        settings = copy.deepcopy(self._worker.execution.deepspeed)
        size = sum(parameter.numel() for parameter in self._parameters.values())
        bucket = min(size + size % 2, _LARGEST_BUCKET)  # it has to be even
        settings["zero_optimization"] = (
            {"reduce_bucket_size": bucket, "allgather_bucket_size": bucket}
            | settings.get("zero_optimization", {})
            | {"stage": self._worker.execution.zero_stage}
        )
        return settings | {
            "train_micro_batch_size_per_gpu": 1,  # required, though batches are ours to make
            "managed_gradient_accumulation": False,  # a last step has fewer micro-batches
            "gradient_clipping": self._setup.clip or 0.0,  # its default is 1
            "zero_allow_untested_optimizer": True,
            "zero_force_ds_cpu_optimizer": False,  # which would need a compiler
        }
