"""How far a sweep has come, and how long the rest will take."""

from dataclasses import dataclass

from orchestrator.schedule.coordinator import Coordinator

_MIN_SECONDS_MEASURED = 5.0


@dataclass(frozen=True)
class ProgressEstimate:
    done: float  # in whole trials
    left: float
    seconds_left: float | None


class Forecast:
    """Assumes that later trials run as fast as earlier ones."""

    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator
        self._before = self._work_done()
        self._first_step: tuple[float, float] | None = None  # its time and work, to skip start-up

    def at(self, now: float) -> ProgressEstimate:
        coordinator, done = self._coordinator, self._work_done()
        left = coordinator.queue.trials_unstarted()
        left += sum(1 - self._share_done(trial) for trial in coordinator.running)
        if self._first_step is None and done > self._before:
            self._first_step = now, done
        since, done_then = self._first_step or (now, done)
        if now - since < _MIN_SECONDS_MEASURED or done <= done_then:
            return ProgressEstimate(done, left, None)
        return ProgressEstimate(done, left, left * (now - since) / (done - done_then))

    def _share_done(self, trial_id: str) -> float:
        trial = self._coordinator.history.trials[trial_id]
        return self._coordinator.running.get(trial_id, len(trial.epochs)) / trial.planned_epochs

    def _work_done(self) -> float:
        return sum(map(self._share_done, self._coordinator.history.trials))
