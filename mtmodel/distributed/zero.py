"""DeepSpeed's ZeRO stages. No other module imports DeepSpeed."""

import copy
import os
from collections.abc import Mapping, Sequence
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

from mtmodel.config.execution import Execution
from mtmodel.distributed.base import OptimizerState
from mtmodel.distributed.ddp import GroupWorker
from mtmodel.optim.optimizers import make_optimizer
from mtmodel.training.model import MultiTaskModel
from mtmodel.training.objective import Batches, Objective

# It would compile a shared-memory all-reduce on first use. Without it gloo gives the same result.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False

ZeroSettings = DeepSpeedZeroConfig  # DeepSpeed's own model of `zero_optimization`

_LARGEST_BUCKET = 50_000_000  # elements; DeepSpeed's default reserves 2 GB for any model


class ZeroWorker(GroupWorker):
    """ZeRO flattens each parameter group into one tensor, and gives idle parameters zero gradients.

    Momentum and weight decay would move them. So parameters are grouped by the tasks that use
    them, and a group that no task of the step uses is hidden from the optimizer.
    """

    def __init__(self, device: torch.device, execution: Execution) -> None:
        super().__init__(device, execution)
        os.environ["LOCAL_RANK"] = str(device.index or 0)  # DeepSpeed picks its device by this

    def begin_phase(
        self, objective: Objective, multiples: Mapping[str, float], samples: Batches
    ) -> None:
        self._adopt(objective, multiples)
        self._samples, config = samples, objective.model.config
        used = {
            task: set(self._gradient_of(objective({task: samples[task]})[0])) for task in samples
        }
        by_users: dict[tuple[str, ...], dict[torch.nn.Parameter, float]] = {}
        for name, parameter in self._parameters.items():
            users = tuple(task for task in used if name in used[task])
            by_users.setdefault(users, {})[parameter] = multiples[name]
        self._optimizer = make_optimizer(config.optimizer, by_users.values(), config.weight_decay)
        names = {parameter: name for name, parameter in self._parameters.items()}
        self._members = []  # each group's parameter names, which ZeRO is about to flatten away
        for number, group in enumerate(self._optimizer.param_groups):
            self._members.append([names[each] for each in group["params"]])
            group["number"] = number
        self._users = [
            {task for task in used if first in used[task]} for first, *_ in self._members
        ]
        self._flats: dict[int, set[Tensor]] = {}  # what the optimizer steps in a group's place
        self._hidden: dict[Tensor, Tensor | None] = {}
        self._optimizer.register_step_pre_hook(self._hide_idle_groups)
        self._optimizer.register_step_post_hook(self._restore_idle_groups)
        self._save_memory(objective)  # not before: its reentrant kind would hide who uses what
        objective.model.encoder.groups_by_length = self.execution.zero_stage != 3
        self._engine, *_ = deepspeed.initialize(
            model=objective, optimizer=self._optimizer, config=self._settings(config.clip)
        )
        self._forward = self._engine

    def end_phase(self) -> Objective:
        """A new one, as the engine leaves its own sharded and hooked."""
        weights, model = self.weights(), self._objective.model
        self._engine.destroy()
        self._objective = Objective(MultiTaskModel(model.config, model.architecture))
        self._objective.load_state_dict(weights)
        del self._engine, self._optimizer, self._parameters, self._flats
        return super().end_phase().to(self.device)

    def set_gradients(self, gradient: Mapping[str, Tensor]) -> None:
        """ZeRO takes gradients only from a backward pass, so make a loss that has these."""
        terms = [(self._parameters[name] * tensor).sum() for name, tensor in gradient.items()]
        self._backward(torch.stack(terms).sum())

    def step(self, lr: float, tasks: Sequence[str]) -> Tensor:
        self._active = {number for number, users in enumerate(self._users) if users & set(tasks)}
        return torch.tensor(self._step(lr))

    def weights(self) -> dict[str, Tensor]:
        self.pulses += 1
        buffers = dict(self._objective.named_buffers())
        weights = {name: buffers[name] for name in self._objective.state_dict() if name in buffers}
        for name, parameter in self._objective.named_parameters():  # one at a time, to fit
            with deepspeed.zero.GatheredParameters(parameter):
                weights[name] = parameter.detach().to("cpu", copy=True)
        return weights

    def optimizer_state(self) -> OptimizerState:
        self._link_states()
        state: OptimizerState = {}
        for number, flats in sorted(self._flats.items()):
            for key, tensor in sorted(self._optimizer.state.get(next(iter(flats)), {}).items()):
                for name in self._members[number]:
                    is_sharded = tensor.ndim > 0  # a count of steps is not
                    parameter = self._parameters[name]
                    whole = safe_get_full_optimizer_state(parameter, key) if is_sharded else tensor
                    state.setdefault(name, {})[key] = whole.to("cpu", copy=True)
        return state

    def load_optimizer_state(self, state: OptimizerState) -> None:
        # The optimizer makes its state in its first step; one at a rate of 0 moves no weight.
        self._active = {number for number, names in enumerate(self._members) if names[0] in state}
        self.backward([self._samples])
        if not self._step(0.0):
            raise RuntimeError("the checkpoint's weights give a gradient that is not finite")
        self._link_states()
        for number in sorted(self._active):
            for name in self._members[number]:
                for key, tensor in state[name].items():
                    if tensor.ndim:
                        self._set_state(self._parameters[name], key, tensor.to(self.device))
                    else:
                        for flat in self._flats[number]:
                            self._optimizer.state[flat][key].copy_(tensor)

    def _set_state(self, parameter: Tensor, key: str, whole: Tensor) -> None:
        if self.execution.zero_stage != 3:
            safe_set_full_optimizer_state(parameter, whole, key)
            return
        # Its own way fails for a size that the worker count does not divide.
        padded = functional.pad(whole.flatten(), (0, -whole.numel() % self.size))
        safe_set_local_optimizer_state(parameter, padded.chunk(self.size)[self.rank], key)

    def _link_states(self) -> None:
        """Stages 1 and 2 look for the optimizer's state once, when only one group has any."""
        if self.execution.zero_stage != 3:
            self._engine.optimizer._relink_hp_params_optimizer_state()

    def _step(self, lr: float) -> bool:
        self._set_rate(lr)
        self._engine.step()
        return bool(self._engine.was_step_applied())

    def _backward(self, loss: Tensor) -> None:
        self._engine.backward(loss)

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
        self.pulses += 1  # ZeRO now waits for the others' weights

    def _settings(self, clip: float | None) -> dict[str, Any]:
        settings = copy.deepcopy(self.execution.deepspeed)
        size = sum(parameter.numel() for parameter in self._parameters.values())
        bucket = min(size + size % 2, _LARGEST_BUCKET)  # it has to be even
        settings["zero_optimization"] = (
            {"reduce_bucket_size": bucket, "allgather_bucket_size": bucket}
            | settings.get("zero_optimization", {})
            | {"stage": self.execution.zero_stage}
        )
        return settings | {
            "train_micro_batch_size_per_gpu": 1,  # required, though batches are ours to make
            "managed_gradient_accumulation": False,  # a last step has fewer micro-batches
            "gradient_clipping": clip or 0.0,  # its default is 1
            "zero_allow_untested_optimizer": True,
            "zero_force_ds_cpu_optimizer": False,  # which would need a compiler
        }
