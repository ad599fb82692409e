"""A search's trials: each configuration's seeds, and at the end fresh seeds for the best few."""

import itertools
import statistics

from orchestrator.plan.plan import Plan
from orchestrator.run.history import History
from orchestrator.run.ranking import by_searched_score, rank_configs, result_of
from orchestrator.run.records import Proposed
from orchestrator.schedule import asha
from orchestrator.schedule.proposals import Proposer
from orchestrator.schedule.trial_queue import Attempts, TrialQueue, TrialRequest

_TRIALS_OF_A_GUESS = 4  # what ASHA should do counts as much as so many trials that have ended
_MOST_FORESEEN = 1000


class SearchQueue(TrialQueue):
    def __init__(self, plan: Plan, history: History, attempts: Attempts, precision: str) -> None:
        self._plan, self._sweep, self._history, self._attempts = plan, plan.sweep, history, attempts
        self._proposer = Proposer(plan, precision)
        known = [result_of(each, history) for each in history.configs.values()]
        known = known[: plan.sweep.budget]
        # Configurations with a seed still to end. Only these are scanned, so long runs stay fast.
        self._open = [each.config.proposal for each in sorted(known, key=by_searched_score)]
        self._confirming: list[TrialRequest] | None = None
        self._is_exhausted = False

    def has_work(self) -> bool:
        seeds = [seed for proposal in self._open for seed in self._seeds_of(proposal)]
        requests = seeds + (self._fresh_seeds() if self._confirming is None else self._confirming)
        return self._unproposed() > 0 or any(map(self._attempts.is_due, requests))

    def next_due(self) -> TrialRequest | None:
        for proposal in list(self._open):
            seeds = self._seeds_of(proposal)
            if due := next(filter(self._attempts.is_due, seeds), None):
                return due
            if all(map(self._attempts.has_ended, seeds)):
                self._open.remove(proposal)
        if self._unproposed():
            if new := self._proposer.propose(self._history):
                self._open.append(new)
                return self._seeds_of(new)[0]
            self._is_exhausted = True
        if self._open:
            return None
        if self._confirming is None:
            self._confirming = self._fresh_seeds()
        return next(filter(self._attempts.is_due, self._confirming), None)

    def reserve_time(self, seconds_left: float, concurrent: int) -> None:
        sweep = self._sweep
        if not sweep.search.confirm or self.is_cut_short or self._confirming is not None:
            return
        latest = itertools.islice(reversed(self._history.trials.values()), 50)
        longest = max((each.seconds for each in latest if each.status == "complete"), default=0)
        rounds = -(-self._plan.confirmed * len(sweep.confirm_seeds) // concurrent)
        seconds_needed = longest * (rounds + len(sweep.seeds) + 1)
        self.is_cut_short = self._unproposed() > 0 and seconds_left < seconds_needed

    def trials_unstarted(self) -> float:
        """From what ASHA does to trials in a random order, and what became of earlier ones."""
        sweep, is_due = self._sweep, self._attempts.is_due
        if self._confirming is not None:
            return sum(map(is_due, self._confirming))
        firsts = [config.trials.get(sweep.seeds[0]) for config in self._history.configs.values()]
        ended = [trial for trial in firsts[-100:] if trial and trial.status != "running"]
        length, survival = ([each] * _TRIALS_OF_A_GUESS for each in self._outlook())
        shares = [(len(t.epochs) / t.planned_epochs, t.status == "complete") for t in ended]
        first_seed = statistics.fmean([*length, *(share for share, _ in shares)])
        whole = statistics.fmean([1.0, *(share for share, is_complete in shares if is_complete)])
        surviving = statistics.fmean([*survival, *(is_complete for _, is_complete in shares)])
        more_seeds = (len(sweep.seeds) - 1) * whole * (surviving if sweep.search.prunes else 1.0)
        left = self._unproposed() * (first_seed + more_seeds)
        for proposal in self._open:
            first, *others = self._seeds_of(proposal)
            may_earn_more = not others and not self._attempts.has_ended(first)
            left += first_seed * is_due(first) + whole * sum(map(is_due, others))
            left += more_seeds * may_earn_more
        return left + whole * self._plan.confirmed * len(sweep.confirm_seeds)

    def _outlook(self) -> tuple[float, float]:
        search, tried = self._sweep.search, len(self._history.configs)
        epochs = self._plan.survey.distinct[0].config.phases[-1].epochs
        if not (search.prunes and self._unproposed()):
            return 1.0, 1.0
        return asha.outlook(search, epochs, tried, tried + min(self._unproposed(), _MOST_FORESEEN))

    def _unproposed(self) -> int:
        if self._is_exhausted or self.is_cut_short:
            return 0
        return max(self._plan.configurations - len(self._history.configs), 0)

    def _seeds_of(self, proposal: Proposed) -> list[TrialRequest]:
        sweep = self._sweep
        seeds = [TrialRequest(proposal, seed, "ranked") for seed in sweep.seeds]
        first = self._attempts.trial_of(seeds[0])
        has_earned_more = not sweep.search.prunes or (first and first.status == "complete")
        return seeds if has_earned_more or sweep.budget == 1 else seeds[:1]

    def _fresh_seeds(self) -> list[TrialRequest]:
        ranked = [each for each in rank_configs(self._history) if each.is_ranked]
        best = sorted(ranked, key=by_searched_score)[: self._sweep.search.confirm]
        best += [each for each in ranked if each.confirming and each not in best]
        return [
            TrialRequest(result.config.proposal, seed, "confirm")
            for result in best
            for seed in self._sweep.confirm_seeds
        ]
