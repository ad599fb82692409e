"""How long trials take on this launch's workers, from what those report of their real work."""

import statistics
from functools import cached_property

from mtmodel.common.meter import Reading
from orchestrator.plan.estimate import (
    finishing_seconds,
    operations_per_token,
    pace_key,
    seconds_to_test,
    sharers,
    some_configurations,
)
from orchestrator.plan.pace import Pace
from orchestrator.plan.plan import Plan
from orchestrator.plan.resolved import Resolved
from orchestrator.plan.resources import Allocation
from orchestrator.plan.workload import EpochSeconds, Workload

_SCORING_TO_TRAINING = 0.25  # a token's cost, until both have been timed
_SECONDS_TO_TRUST = 3.0

_Key = tuple[str, object]  # an encoder, and the settings that change its pace


class Timing:
    def __init__(self, plan: Plan, allocation: Allocation) -> None:
        self._plan, self.allocation = plan, allocation
        self._training: dict[_Key, tuple[float, float]] = {}  # seconds for a token, and its basis
        self._scoring: dict[_Key, tuple[float, float]] = {}
        self._workloads: dict[str, list[Workload]] = {}  # of each configuration's stages

    def note(self, trial: Resolved, reading: Reading) -> None:
        key = trial.encoder, pace_key(trial.config, self.allocation)
        for known, rate in ((self._training, reading.training), (self._scoring, reading.scoring)):
            basis = min(rate.seconds, _SECONDS_TO_TRUST) * rate.is_warm
            if rate.per_token and basis >= known.get(key, (0, 0))[1]:
                known[key] = rate.per_token, basis

    @property
    def has_pace(self) -> bool:
        """The other methods need one."""
        return bool(self._training or self._scoring)

    @property
    def is_steady(self) -> bool:
        timed = [*self._training.values(), *self._scoring.values()]
        return any(basis >= _SECONDS_TO_TRUST for _, basis in timed)

    def pace(self, trial: Resolved) -> Pace:
        training, scoring = (self._nearest(each, trial) for each in (self._training, self._scoring))
        training = training or scoring / _SCORING_TO_TRAINING
        scoring = scoring or training * _SCORING_TO_TRAINING
        return Pace(0, training * self.allocation.per_trial, scoring * self.allocation.per_trial)

    def epochs(self, trial: Resolved) -> list[EpochSeconds]:
        return self._of(trial)[-1].epochs(self.pace(trial), self.allocation)

    def first_phase(self, trial: Resolved) -> float:
        phases = self._of(trial)[:-1]
        return sum(each.seconds(self.pace(trial), self.allocation) for each in phases)

    def typical_trial(self, phases_are_shared: bool) -> float:
        """With all its epochs. A first phase that another trial has begun costs it nothing."""
        return statistics.fmean(
            sum(epoch.whole for epoch in self.epochs(each))
            + self.first_phase(each) / sharers(self._plan, each) * (not phases_are_shared)
            for each in self._samples
        )

    def tests(self, trial: Resolved) -> float:
        pace = self.pace(trial).scoring if self.has_pace else None
        return seconds_to_test(self._plan, trial, self.allocation, pace)

    def finishing(self) -> float:
        return finishing_seconds(self._plan) + statistics.fmean(map(self.tests, self._samples))

    @cached_property
    def _samples(self) -> list[Resolved]:
        return some_configurations(self._plan)

    def _nearest(self, known: dict[_Key, tuple[float, float]], trial: Resolved) -> float:
        """Its own, or one of its encoder's, or another encoder's by their sizes. Else 0."""
        own = trial.encoder, pace_key(trial.config, self.allocation)
        if not known:
            return 0.0
        key = max(known, key=lambda each: (each == own, each[0] == trial.encoder))
        sizes = [operations_per_token(self._plan, name) for name in (trial.encoder, key[0])]
        return known[key][0] * sizes[0] / sizes[1]

    def _of(self, trial: Resolved) -> list[Workload]:
        if trial.config_id not in self._workloads:
            inputs = self._plan.trial_inputs[trial.encoder]
            self._workloads[trial.config_id] = [Workload.of(e, inputs) for e in trial.config.stages]
        return self._workloads[trial.config_id]
