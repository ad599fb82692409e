"""An exponential moving average of the weights, which is scored and kept in their place."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from mtmodel.training.model import MultiTaskModel

_MODEL, _TRAINED = "model.", "trained."


class Average:
    """A whole model of its own on each worker, so it is the same under every strategy."""

    def __init__(
        self, trained: MultiTaskModel, moving: Iterable[str], decay: float, device: torch.device
    ) -> None:
        """`moving` has the objective's names of the parameters that are trained."""
        self.model = (
            MultiTaskModel(trained.config, trained.architecture).requires_grad_(False).to(device)
        )
        self.model.load_state_dict(trained.state_dict())
        self._decay = decay
        self._moving = [name.removeprefix(_MODEL) for name in moving if name.startswith(_MODEL)]

    def update(self, weights: Mapping[str, Tensor], steps: int) -> None:
        """As with Adam's moments, the shares of the `steps` so far are scaled to a sum of 1."""
        share = (1 - self._decay) / (1 - self._decay**steps)
        own = dict(self.model.named_parameters())
        for name in self._moving:
            own[name].lerp_(weights[_MODEL + name].to(own[name].device), share)
        for name, buffer in self.model.named_buffers():  # a plug-in's running statistics
            buffer.copy_(weights.get(_MODEL + name, buffer))

    def in_place_of(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """An objective's weights with the average as its model, and the trained ones set aside."""
        aside = {_TRAINED + name: weights[_MODEL + name] for name in self._moving}
        return {**weights, **self.model.state_dict(prefix=_MODEL), **aside}

    def load(self, saved: Mapping[str, Tensor]) -> None:
        self.model.load_state_dict({name: saved[_MODEL + name] for name in self.model.state_dict()})


def trained_weights(saved: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The objective's own weights, from a checkpoint with or without an average."""
    aside = {name for name in saved if name.startswith(_TRAINED)}
    others = {name: tensor for name, tensor in saved.items() if name not in aside}
    return others | {_MODEL + name.removeprefix(_TRAINED): saved[name] for name in aside}
