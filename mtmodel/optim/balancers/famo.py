"""FAMO, by Liu et al. (2023): https://arxiv.org/abs/2306.03792

TorchJD's keeps its optimizer out of its state dict, and needs every task in every step.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from mtmodel.common.registry import Settings
from mtmodel.optim.balancers.task_values import TaskValues
from mtmodel.optim.balancing import BALANCERS, Balancer

_EPS = 1e-8


class FAMOSettings(Settings):
    lr: Annotated[float, Field(gt=0, le=1)] = 0.025
    decay: Annotated[float, Field(ge=0, le=1)] = 1e-3


@BALANCERS.register("famo", settings=FAMOSettings)
class FAMO(Balancer):
    """Weighs the losses so that all of them fall by the same share in a step."""

    compares_losses = True

    def __init__(self, tasks: Sequence[str], settings: FAMOSettings) -> None:
        super().__init__(tasks)
        self.logits, self._decay = TaskValues(tasks, 0.0, settings.lr), settings.decay

    def before_step(self, losses: Mapping[str, Tensor]) -> None:
        self._before = self.logits.spread(losses)
        self._active = active = self._before > 0  # a loss of 0 would take all the weight
        self._shares = self.logits.values.masked_fill(~active, -torch.inf).softmax(dim=0)
        weights = self._shares / (self._before + _EPS)
        weights = (weights * active.sum() / weights.sum()).masked_fill(~active, 1)
        self.step_weights = self.logits.pick(weights, list(losses)).float()

    def forward(self, losses: Mapping[str, Tensor]) -> Tensor:
        if self.step_weights is None:
            return super().forward(losses)
        return (self.step_weights * torch.stack(list(losses.values()))).sum()

    def after_step(self, losses: Mapping[str, Tensor]) -> None:
        after = self.logits.spread(losses).clamp(min=0)
        gains = ((self._before + _EPS) / (after + _EPS)).log().masked_fill(~self._active, 0)
        gradient = self._shares * (gains - (self._shares * gains).sum())  # through the softmax
        self.logits.descend(gradient + self._decay * self.logits.values, self._active)
