"""How far a sweep has come, and how long the rest will take."""

import heapq
import itertools
import math
from dataclasses import dataclass

from orchestrator.plan.resolved import Resolved
from orchestrator.run.history import Trial
from orchestrator.schedule.coordinator import Coordinator
from orchestrator.schedule.timing import Timing

_TRIALS_COMPARED = 20
_SECONDS_TAKEN_AS_MODELLED = 3.0  # so that one short epoch corrects little
_MOST_TURNS_PLAYED = 100


@dataclass(frozen=True)
class ProgressEstimate:
    done: float  # in whole trials
    left: float
    shares: dict[str, float]  # of each running trial, by its time once that is known
    seconds_left: float | None = None  # with the final outputs
    most_seconds_left: float | None = None  # if every arm takes all the seeds that it may


class Forecast:
    """The work that is left at the workers' pace, corrected by what whole epochs have taken."""

    def __init__(self, coordinator: Coordinator, timing: Timing) -> None:
        self._coordinator, self._timing = coordinator, timing
        self._seen: dict[str, Resolved] = {}  # the latest trials of this launch
        # Each one's first epoch to compare. That of a worker's first trial has the worker's start.
        self._compared_from: dict[str, int] = {}
        self._starts = 0
        coordinator.on_reading = timing.note

    def now(self) -> ProgressEstimate:
        coordinator, timing = self._coordinator, self._timing
        self._watch()
        trials, unstarted = coordinator.history.trials, coordinator.queue.trials_unstarted()
        has_epochs = any(trials[each].seconds for each in self._seen)
        is_timed = timing.is_steady or (timing.has_pace and has_epochs)
        shares = {e: done / trials[e].planned_epochs for e, done in coordinator.running.items()}
        parts = {each: self._seconds(trials[each]) for each in shares if is_timed}
        shares |= {each: done / (done + left) for each, (done, left) in parts.items()}
        done = sum(shares.get(e.id, len(e.epochs) / e.planned_epochs) for e in trials.values())
        left = unstarted + sum(1 - share for share in shares.values())
        if not is_timed:
            return ProgressEstimate(done, left, shares)
        plan, correction = coordinator.plan, self._correction()
        is_one_phase = len({each.pretraining_id for each in plan.survey.distinct}) == 1
        typical = timing.typical_trial(is_one_phase and len(plan.sweep.seeds) == 1)
        running, most = [left for _, left in parts.values()], unstarted
        if plan.most_trials > plan.trials:
            most = max(plan.most_trials - len(trials), unstarted)
        seconds = (
            correction * _span(running, count, typical, timing.allocation.concurrent)
            + timing.finishing()
            for count in (unstarted, most)
        )
        return ProgressEstimate(done, left, shares, *seconds)

    def _watch(self) -> None:
        coordinator = self._coordinator
        for trial_id in coordinator.running:
            if trial_id not in self._seen:
                self._starts += 1
                done = len(coordinator.history.trials[trial_id].epochs)
                self._seen[trial_id] = coordinator.resolved[trial_id]
                has_workers = self._starts > self._timing.allocation.concurrent
                is_plain = has_workers and not self._seen[trial_id].pretraining_id
                self._compared_from[trial_id] = done + 1 + (not is_plain)
        for trial_id in list(self._seen)[: -_TRIALS_COMPARED - len(coordinator.running)]:
            if trial_id not in coordinator.running:
                del self._seen[trial_id], self._compared_from[trial_id]

    def _seconds(self, trial: Trial) -> tuple[float, float]:
        """A running trial's, done and left."""
        coordinator, timing, resolved = self._coordinator, self._timing, self._seen[trial.id]
        reading = coordinator.readings[trial.id]
        epochs, scored = timing.epochs(resolved), len(trial.epochs)
        share = min(coordinator.running[trial.id] - scored, 1)
        done = sum(each.whole for each in epochs[:scored]) + share * epochs[scored].steps
        if share == 1 or (share == 0 and not scored):  # dev rows, or a frozen phase's vectors
            pace = timing.pace(resolved).scoring / timing.allocation.per_trial
            done += min(reading.scored_since_step * pace, epochs[scored].scoring)
        left = max(sum(each.whole for each in epochs) - done, 1e-9)
        first, first_done = timing.first_phase(resolved), reading.first_phase
        first_done = 1.0 if first_done is None else first_done
        return done + first * first_done, left + first * (1 - first_done)

    def _correction(self) -> float:
        """For what the pace leaves out, such as a slow disk, or Ray's part in a short trial."""
        real = modelled = _SECONDS_TAKEN_AS_MODELLED
        for trial_id, resolved in self._seen.items():
            trial, epochs = (
                self._coordinator.history.trials[trial_id],
                self._timing.epochs(resolved),
            )
            ends = [trial.began, *(max(each, trial.began) for each in trial.scored_at)]
            for epoch, (start, end) in enumerate(itertools.pairwise(ends), start=1):
                # The start of a new attempt does not lie between two epochs of one.
                if epoch >= self._compared_from[trial_id] and (epoch == 1 or start > trial.began):
                    real += (end - start).total_seconds()
                    modelled += epochs[epoch - 1].whole
        return real / modelled


def _span(running: list[float], unstarted: float, typical: float, slots: int) -> float:
    """Until the last slot is free. The trials that have not started take turns in them."""
    turns = math.ceil(unstarted)
    ends = sorted(running + [0.0] * (slots - len(running)))
    if turns > _MOST_TURNS_PLAYED * slots:
        return (sum(ends) + unstarted * typical) / slots
    for _ in range(turns):
        heapq.heapreplace(ends, ends[0] + typical * unstarted / turns)
    return max(ends)
