"""Asynchronous successive halving (Li et al. 2020), with its rungs read from the ledger."""

import math
from collections.abc import Iterable
from functools import lru_cache

from orchestrator.run.history import Trial
from orchestrator.spec.options import Search


def is_rung(fine_tuning_epoch: int, search: Search) -> bool:
    rung = search.grace
    while rung < fine_tuning_epoch:
        rung *= search.reduction
    return rung == fine_tuning_epoch


def outlook(search: Search, epochs: int, tried: int, total: int) -> tuple[float, float]:
    """The share of their fine-tuning epochs that the untried will train, and how many will end.

    As if the order were random: the n-th to reach a rung has ceil(n / reduction) chances in n.
    """
    before, after, trained, epoch, rung = float(tried), float(total), 0.0, 0, search.grace
    while rung < epochs:
        trained += (after - before) * (rung - epoch)
        before, after = (_survivors(count, search.reduction) for count in (before, after))
        epoch, rung = rung, rung * search.reduction
    trained += (after - before) * (epochs - epoch)
    return trained / epochs / (total - tried), (after - before) / (total - tried)


@lru_cache(maxsize=64)
def _survivors(count: float, reduction: int) -> float:
    arrivals = range(1, math.ceil(count) + 1)
    return sum(math.ceil(n / reduction) / n * min(count - n + 1, 1) for n in arrivals)


def survives(best_score: float, rung: int, others: Iterable[Trial], search: Search) -> bool:
    """Whether this score is in the top 1/reduction of all that have reached the rung.

    A trial that stopped early counts with its best, or later rungs would lose their leaders.
    """
    other_scores = [
        best.score
        for other in others
        if (len(other.epochs) >= other.frozen_epochs + rung or other.has_stopped_early)
        and other.best is not None  # ignore trials that failed or diverged later
        and (best := other.best_until(other.frozen_epochs + rung))
    ]
    places = math.ceil((len(other_scores) + 1) / search.reduction)
    return sum(score > best_score for score in other_scores) < places
