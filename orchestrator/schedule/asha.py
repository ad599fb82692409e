"""Asynchronous successive halving (Li et al. 2020), with its rungs read from the ledger."""

import math
from collections.abc import Iterable

from orchestrator.run.history import Trial
from orchestrator.spec.options import Search


def is_rung(fine_tuning_epoch: int, search: Search) -> bool:
    rung = search.grace
    while rung < fine_tuning_epoch:
        rung *= search.reduction
    return rung == fine_tuning_epoch


def survives(best_score: float, rung: int, others: Iterable[Trial], search: Search) -> bool:
    """Whether this score is in the top 1/reduction of all that have reached the rung."""
    other_scores = [
        best.score
        for other in others
        if len(other.epochs) >= other.frozen_epochs + rung
        and other.best is not None  # ignore trials that failed or diverged later
        and (best := other.best_until(other.frozen_epochs + rung))
    ]
    places = math.ceil((len(other_scores) + 1) / search.reduction)
    return sum(score > best_score for score in other_scores) < places
