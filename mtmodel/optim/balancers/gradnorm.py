"""GradNorm, by Chen et al. (2018): https://arxiv.org/abs/1711.02257"""

from collections.abc import Mapping, Sequence
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from mtmodel.common.registry import Settings
from mtmodel.optim.balancers.task_values import TaskValues
from mtmodel.optim.balancing import BALANCERS, Balancer

_LEAST_WEIGHT = 1e-3  # the paper's rule alone can step below 0, which would raise that task's loss


class GradNormSettings(Settings):
    alpha: Annotated[float, Field(ge=0, le=10)] = 1.5
    lr: Annotated[float, Field(gt=0, le=1)] = 0.025


@BALANCERS.register("gradnorm", settings=GradNormSettings)
class GradNorm(Balancer):
    """Learns weights that even out the gradients' norms, with more for a task that lags."""

    compares_gradients = compares_losses = True
    sees_task_weights = False
    first_losses: Tensor

    def __init__(self, tasks: Sequence[str], settings: GradNormSettings) -> None:
        super().__init__(tasks)
        self.weights, self._alpha = TaskValues(tasks, 1.0, settings.lr), settings.alpha
        self.register_buffer("first_losses", torch.zeros(len(tasks), dtype=torch.float64))

    def before_step(self, losses: Mapping[str, Tensor]) -> None:
        self._losses = losses

    def weigh(self, gram: Tensor, draws: Tensor | None) -> Tensor:
        tasks, weights, first = list(self._losses), self.weights.values, self.first_losses
        current = self.weights.pick(weights, tasks)
        losses = self.weights.spread(self._losses)
        norms = self.weights.spread(dict(zip(tasks, gram.diagonal().sqrt(), strict=True)))
        active = (norms > 0) & (losses > 0)
        first.copy_(torch.where(active & (first == 0), losses, first))

        def mean(values: Tensor) -> Tensor:
            return values.masked_fill(~active, 0).sum() / active.sum()

        lags = losses / first
        targets = mean(weights * norms) * (lags / mean(lags)) ** self._alpha
        before = mean(weights)
        self.weights.descend((weights * norms - targets).sign() * norms, active)
        moved = weights.clamp(min=_LEAST_WEIGHT)
        weights.copy_(torch.where(active, moved * before / mean(moved), weights))
        return current
