"""An exponential moving average of the weights, which is scored and kept in their place."""

import copy
from collections.abc import Collection, Iterable, Mapping
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

Model = TypeVar("Model", bound=nn.Module)
_MODEL, _TRAINED = "model.", "trained."  # prefixes of names: in an objective, in a checkpoint


def average_share(decay: float, steps: int) -> float:
    """The latest step's share of the average. Bias-corrected, as Adam's moments are."""
    return (1 - decay) / (1 - decay**steps)


class Average(Generic[Model]):
    """A whole model of its own on each worker, so it is the same under every strategy."""

    def __init__(self, trained: Model, moving: Collection[str]) -> None:
        """`moving` has the objective's names of the parameters that are trained."""
        # The others share the trained model's memory. Not its parameters, which ZeRO-3 empties.
        shared = {
            id(each): nn.Parameter(each.detach())
            for name, each in trained.named_parameters(prefix="model")
            if name not in moving
        }
        self.model = copy.deepcopy(trained, shared).requires_grad_(False)
        parameters = dict(self.model.named_parameters(prefix="model"))
        self._moving = {name: parameters[name] for name in moving if name in parameters}
        self._buffers = dict(self.model.named_buffers(prefix="model"))

    @torch.no_grad()
    def update(self, weights: Iterable[tuple[str, Tensor]], share: Tensor) -> None:
        for name, tensor in weights:
            if name in self._moving:
                self._moving[name].lerp_(tensor, share)
            elif name in self._buffers:  # a plug-in's running statistics
                self._buffers[name].copy_(tensor)

    def in_place_of(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """An objective's weights with the average as its model, and the trained ones set aside."""
        aside = {_TRAINED + name.removeprefix(_MODEL): weights[name] for name in self._moving}
        return {**weights, **self.model.state_dict(prefix=_MODEL), **aside}

    def load(self, saved: Mapping[str, Tensor]) -> None:
        with torch.no_grad():
            for name, tensor in (self._moving | self._buffers).items():
                if name in self._moving or name in saved:  # a buffer need not be saved
                    tensor.copy_(saved[name])


def trained_weights(saved: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The objective's own weights, from a checkpoint with or without an average."""
    aside = {name for name in saved if name.startswith(_TRAINED)}
    others = {name: tensor for name, tensor in saved.items() if name not in aside}
    return others | {_MODEL + name.removeprefix(_TRAINED): saved[name] for name in aside}
