"""How far a sweep has come, and how long the rest will take."""

import statistics
from dataclasses import dataclass

from orchestrator.search.coordinator import Coordinator

_SECONDS_TO_TELL_THE_PACE = 5.0


@dataclass(frozen=True)
class Outlook:
    done: float  # in whole trials
    left: float
    seconds_left: float | None


class Forecast:
    """Later trials are taken to be pruned as often as those before them, and to run as fast."""

    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator
        self._before = self._work_done()
        self._first_step: tuple[float, float] | None = None  # start-up says nothing of the pace

    def at(self, now: float) -> Outlook:
        done, left = self._work_done(), self._work_left()
        if self._first_step is None and done > self._before:
            self._first_step = now, done
        since, done_then = self._first_step or (now, done)
        if now - since < _SECONDS_TO_TELL_THE_PACE or done <= done_then:
            return Outlook(done, left, None)
        return Outlook(done, left, left * (now - since) / (done - done_then))

    def _share_done(self, trial_id: str) -> float:
        trial = self._coordinator.history.trials[trial_id]
        return self._coordinator.running.get(trial_id, len(trial.epochs)) / trial.planned_epochs

    def _work_done(self) -> float:
        return sum(map(self._share_done, self._coordinator.history.trials))

    def _work_left(self) -> float:
        coordinator, sweep = self._coordinator, self._coordinator.plan.sweep
        configs = list(coordinator.history.configs.values())[: sweep.budget]
        firsts = [config.trials.get(sweep.seeds[0]) for config in configs]
        ended = [trial for trial in firsts if trial and trial.status != "running"]
        length = statistics.fmean([1.0, *(self._share_done(trial.id) for trial in ended)])
        survival = statistics.fmean([1.0, *(trial.status == "complete" for trial in ended)])
        more_seeds = (len(sweep.seeds) - 1) * (survival if sweep.search.prunes else 1.0)
        unproposed = 0 if coordinator.is_used_up else coordinator.plan.configurations - len(configs)
        left = max(unproposed, 0) * (length + more_seeds)
        for config, first in zip(configs, firsts, strict=True):
            if first is None or first.status == "running":
                left += more_seeds if sweep.search.prunes else 0
            if not sweep.search.prunes or (first and first.status == "complete"):
                left += sum(coordinator.is_due(config, seed) for seed in sweep.seeds[1:])
            left += length * coordinator.is_due(config, sweep.seeds[0])
        return left + sum(1 - self._share_done(trial) for trial in coordinator.running)
