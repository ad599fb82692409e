"""Under cross-validation, a seed is a round of one trial for each fold. Without it, one trial."""

import itertools
from collections.abc import Sequence

from orchestrator.run.history import Config, History, Trial
from orchestrator.run.records import Role, Scored


def rounds_of(config: Config, role: Role, folds: int) -> list[list[Trial]]:
    """The complete trials of each round that has any, in the order of their seeds."""
    trials = [trial for _, trial in sorted(config.trials.items()) if trial.role == role]
    complete = (trial for trial in trials if trial.status == "complete")
    rounds = itertools.groupby(complete, lambda trial: (trial.seed - trials[0].seed) // folds)
    return [list(own) for _, own in rounds]


def counted_epochs(trials: Sequence[Trial]) -> list[Scored]:
    """Each fold at the epoch that the others prefer, as its own best is partly its few rows' luck.

    A trial by itself counts at its best.
    """
    counted = []
    for trial in trials:
        judges = [each.epochs for each in trials if each is not trial] or [trial.epochs]
        totals = [sum(each.score for each in epoch) for epoch in zip(*judges, strict=True)]
        counted.append(trial.epochs[totals.index(max(totals))])
    return counted


def round_of(trial: Trial, history: History) -> list[Scored]:
    """The epochs that count in this trial's round, whose predictions cover each dev row once."""
    return counted_epochs(_round_with(trial, history))


def chosen_epoch(trial: Trial, history: History) -> int:
    """The one at which the folds of this trial's round do best together."""
    epochs = zip(*(each.epochs for each in _round_with(trial, history)), strict=False)
    return max(epochs, key=lambda own: sum(each.score for each in own))[0].epoch


def _round_with(trial: Trial, history: History) -> list[Trial]:
    rounds = rounds_of(history.configs[trial.config], trial.role, history.launch.folds)
    return next((own for own in rounds if any(each is trial for each in own)), [trial])
