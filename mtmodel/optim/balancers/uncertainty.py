"""Uncertainty weighting, by Kendall et al. (2018): https://arxiv.org/abs/1705.07115"""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from mtmodel.common.registry import Settings
from mtmodel.optim.balancing import BALANCERS, Balancer

_LOWEST_LOG_VARIANCE = -math.log(100)


class UncertaintySettings(Settings):
    # Adam moves a parameter by about its rate in a step, and an s has to move by 1 or more.
    lr: Annotated[float, Field(gt=0, le=1)] | None = 0.025


@BALANCERS.register("uncertainty", settings=UncertaintySettings, revision=1)
class Uncertainty(Balancer):
    """The sum of exp(-s) loss + s, with a learnt s for each task."""

    def __init__(self, tasks: Sequence[str], settings: UncertaintySettings) -> None:
        super().__init__(tasks)
        self.own_lr = settings.lr
        # One parameter for each task, so that the optimizer leaves an idle task's alone.
        for number in range(len(tasks)):
            self.register_parameter(f"log_variance_{number}", nn.Parameter(torch.zeros(1)))

    def forward(self, losses: Mapping[str, Tensor]) -> Tensor:
        s = torch.cat([getattr(self, f"log_variance_{self.tasks.index(task)}") for task in losses])
        # Without the bound, the weight of a task whose loss has reached 0 would grow for ever.
        penalties = s.clamp(min=_LOWEST_LOG_VARIANCE)
        weights = torch.exp(-s)
        self.step_weights = weights.detach()
        return (weights * torch.stack(list(losses.values())) + penalties).sum()
