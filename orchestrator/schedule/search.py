"""A search's trials: each configuration's seeds, and at the end fresh seeds for the best few."""

import itertools
import statistics

from orchestrator.plan.plan import Plan
from orchestrator.run.history import History
from orchestrator.run.ranking import by_searched_score, rank_configs, result_of
from orchestrator.run.records import Proposed
from orchestrator.schedule.proposals import Proposer
from orchestrator.schedule.trial_queue import Attempts, TrialQueue, TrialRequest


class SearchQueue(TrialQueue):
    def __init__(self, plan: Plan, history: History, attempts: Attempts, precision: str) -> None:
        self._plan, self._sweep, self._history, self._attempts = plan, plan.sweep, history, attempts
        self._proposer = Proposer(plan, precision)
        # Those with a seed that has not ended, so that a look costs the same in a long run.
        known = [result_of(each, history) for each in history.configs.values()][: plan.sweep.budget]
        self._open = [each.config.proposal for each in sorted(known, key=by_searched_score)]
        self._confirming: list[TrialRequest] | None = None

    def next_due(self) -> TrialRequest | None:
        for proposal in list(self._open):
            seeds = self._seeds_of(proposal)
            if due := next(filter(self._attempts.is_due, seeds), None):
                return due
            if all(map(self._attempts.has_ended, seeds)):
                self._open.remove(proposal)
        is_proposing = not self.is_exhausted and not self.is_cut_short
        if is_proposing and len(self._history.configs) < self._sweep.budget:
            if new := self._proposer.propose(self._history):
                self._open.append(new)
                return self._seeds_of(new)[0]
            self.is_exhausted = True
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
        is_proposing = len(self._history.configs) < self._plan.configurations
        self.is_cut_short = is_proposing and seconds_left < longest * (
            rounds + len(sweep.seeds) + 1
        )

    def trials_unstarted(self) -> float:
        """Later trials are taken to be pruned as often as those before them."""
        sweep, is_due = self._sweep, self._attempts.is_due
        if self._confirming is not None:
            return sum(map(is_due, self._confirming))
        firsts = [config.trials.get(sweep.seeds[0]) for config in self._history.configs.values()]
        ended = [trial for trial in firsts[-100:] if trial and trial.status != "running"]
        length = statistics.fmean([1.0, *(len(t.epochs) / t.planned_epochs for t in ended)])
        survival = statistics.fmean([1.0, *(trial.status == "complete" for trial in ended)])
        more_seeds = (len(sweep.seeds) - 1) * (survival if sweep.search.prunes else 1.0)
        unproposed = max(self._plan.configurations - len(firsts), 0)
        unproposed *= not self.is_exhausted and not self.is_cut_short
        left = unproposed * (length + more_seeds)
        for proposal in self._open:
            first, *others = self._seeds_of(proposal)
            may_earn_more = not others and not self._attempts.has_ended(first)
            left += length * is_due(first) + sum(map(is_due, others)) + more_seeds * may_earn_more
        return left + self._plan.confirmed * len(sweep.confirm_seeds)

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
