"""Trials and configurations, best first."""

import statistics
from dataclasses import dataclass

from orchestrator.run.history import Config, History, Trial
from orchestrator.run.records import Scored

# A score from fewer epochs, or from the lucky seeds alone, is not put before a whole one.
_ORDER = ("complete", "partial", "pruned", "running", "diverged", "failed")


@dataclass(frozen=True)
class Standing:
    """A configuration's result over its seeds."""

    config: Config
    status: str
    counted: list[Scored]  # the best epoch of each seed in the mean
    best_trial: Trial | None  # of the complete ones

    @property
    def score(self) -> float | None:
        return statistics.fmean(each.score for each in self.counted) if self.counted else None

    @property
    def spread(self) -> float | None:
        """The sample standard deviation of the score."""
        scores = [each.score for each in self.counted]
        return statistics.stdev(scores) if len(scores) > 1 else None

    def dev(self, task: str) -> float | None:
        values = [each.dev[task] for each in self.counted if task in each.dev]
        return statistics.fmean(values) if values else None


def rank_trials(history: History) -> list[Trial]:
    """Those that have ended."""
    ended = [trial for trial in history.trials.values() if trial.status != "running"]
    return sorted(ended, key=lambda trial: (_ORDER.index(trial.status), -_score(trial), trial.id))


def rank_configs(history: History) -> list[Standing]:
    standings = [standing_of(config, history) for config in history.configs.values()]
    return sorted(
        standings, key=lambda each: (_ORDER.index(each.status), -(each.score or 0), each.config.id)
    )


def winner_of(history: History) -> Trial | None:
    """The best configuration's best seed."""
    standings = rank_configs(history)
    return standings[0].best_trial if standings else None


def standing_of(config: Config, history: History) -> Standing:
    trials = [config.trials[seed] for seed in sorted(config.trials)]
    complete = [trial for trial in trials if trial.status == "complete"]
    if complete:
        wanted = {*history.launches[-1].seeds, *config.trials}
        status = "complete" if len(complete) == len(wanted) else "partial"
    else:
        status = min((trial.status for trial in trials), key=_ORDER.index, default="running")
    counted = complete or [trial for trial in trials if trial.status == status]
    best_epochs = [trial.best for trial in counted if trial.best]
    return Standing(config, status, best_epochs, max(complete, key=_score, default=None))


def _score(trial: Trial) -> float:
    return trial.best.score if trial.best else 0.0
