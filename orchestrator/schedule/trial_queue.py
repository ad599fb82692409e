"""The trials that a run still needs: what searches and ablations have in common."""

from dataclasses import dataclass

from orchestrator.plan.plan import Plan
from orchestrator.run.history import History, Trial
from orchestrator.run.records import Proposed, Role
from orchestrator.spec.space import Values


@dataclass(frozen=True)
class TrialRequest:
    proposal: Proposed
    seed: int
    role: Role


def make_proposal(plan: Plan, point: Values, auto_precision: str) -> Proposed:
    settings = plan.sweep.trial | point
    resolved = plan.resolve(settings, auto_precision)
    scored_on = list(plan.formula.over(resolved.config.tasks).terms)
    return Proposed(resolved.config_id, point, settings, scored_on)


class Attempts:
    """What this launch has started. A trial that failed in an earlier launch is due again."""

    def __init__(self, history: History) -> None:
        self._history = history
        self.started: set[str] = set()

    def trial_of(self, request: TrialRequest) -> Trial | None:
        config = self._history.configs.get(request.proposal.config)
        return config.trials.get(request.seed) if config else None

    def is_due(self, request: TrialRequest) -> bool:
        trial = self.trial_of(request)
        if trial is None:
            return True
        return trial.status in ("running", "failed") and trial.id not in self.started

    def has_ended(self, request: TrialRequest) -> bool:
        trial = self.trial_of(request)
        return trial is not None and trial.status != "running" and not self.is_due(request)


class TrialQueue:
    is_cut_short = False  # it stopped proposing, to leave time for search.confirm's seeds

    def has_work(self) -> bool:
        """Whether `next_due` would find a trial. It changes nothing."""
        raise NotImplementedError

    def next_due(self) -> TrialRequest | None:
        """None if there is nothing to start now; a running trial may yet lead to more."""
        raise NotImplementedError

    def trials_unstarted(self) -> float:
        """An estimate, in whole trials."""
        raise NotImplementedError

    def reserve_time(self, seconds_left: float, concurrent: int) -> None:
        """Stop proposing if the confirming seeds need the time that is left."""

    def trial_ended(self) -> None:
        """Called after each trial's last record."""
