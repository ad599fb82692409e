"""Early stopping: a trial ends once it no longer improves. It follows from the trial's scores."""

import math
from collections.abc import Sequence
from functools import cache

from mtmodel.config.resolved import TrialConfig
from orchestrator.plan.plan import Plan
from orchestrator.run.records import Scored

_LEAST_GAIN = 0.02  # of the way from a constant guess to no mistake


class Patience:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._epochs = plan, plan.sweep.search.patience_epochs
        self._bar = cache(self._bar_of)

    def has_run_out(self, config: TrialConfig, epochs: Sequence[Scored]) -> bool:
        """Whether a trial with these epochs so far should train no more."""
        if not self._epochs or len(epochs) <= self._epochs:
            return False
        earlier, idle = epochs[: -self._epochs], epochs[-self._epochs :]
        last = config.phases[-1]
        warm_up = math.ceil(round(last.warmup * last.epochs, 6))
        return (
            len(earlier) >= config.frozen_epochs + warm_up
            and max(each.score for each in idle) <= max(each.score for each in earlier)
            and all(
                any(self._has_learnt(task, each) for each in earlier)
                for task in self._plan.formula.over(earlier[0].dev).terms
            )
        )

    def _has_learnt(self, task: str, epoch: Scored) -> bool:
        """Until then a flat score is the plateau before learning, and not the one after it."""
        is_above = self._sign(task) * epoch.dev[task] > self._bar(task)
        return is_above and task not in epoch.constant

    def _sign(self, task: str) -> int:
        return -1 if self._plan.dev_sets[task].metric.is_error else 1

    def _bar_of(self, task: str) -> float:
        """About two standard errors above the best constant guess, which a new head stays under."""
        dev = self._plan.dev_sets[task]
        noise = math.sqrt(dev.resolution) * (2 if dev.metric.is_correlation else 1)
        guess = self._sign(task) * dev.metric.baseline(dev.targets)
        return guess + dev.unit * max(noise, _LEAST_GAIN)
