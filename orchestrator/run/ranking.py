"""Trials and configurations, best first."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import get_args

from orchestrator.run.history import Config, History, Trial
from orchestrator.run.records import Pooled, Role, Scored
from orchestrator.run.rounds import counted_epochs, rounds_of

# A score from fewer epochs, or from only the surviving seeds, ranks below a complete one.
_ORDER = ("complete", "partial", "pruned", "tuning", "running", "diverged", "failed")


@dataclass(frozen=True)
class ConfigResult:
    """A configuration's result over its seeds."""

    config: Config
    status: str
    counted: list[Scored]  # the epoch that counts, of each trial in the mean
    confirming: list[Scored]  # the same for search.confirm's fresh seeds, once all are complete
    results: list[Scored | Pooled]  # what the means are over: those epochs, or their rounds
    confirming_results: list[Scored | Pooled]
    best_trial: Trial | None  # of the complete ones
    is_comparable: bool  # its score is over all the tasks of the formula
    has_all_seeds: bool  # not counting seeds that a later launch has added
    seeds: int  # in the mean; each has a trial for every fold

    @property
    def is_ranked(self) -> bool:
        return self.is_comparable and self.best_trial is not None

    @property
    def has_stopped_early(self) -> bool:
        """Whether any trial in its score has."""
        ranked = (each for each in self.config.trials.values() if each.role == "ranked")
        return any(each.has_stopped_early for each in ranked)

    @property
    def score(self) -> float | None:
        return _mean([each.score for each in self.results])

    @property
    def spread(self) -> float | None:
        return _spread(self.counted)

    @property
    def confirmed(self) -> float | None:
        return _mean([each.score for each in self.confirming_results])

    @property
    def confirmed_spread(self) -> float | None:
        return _spread(self.confirming)

    def dev(self, task: str) -> float | None:
        return _mean([each.dev[task] for each in self.results if task in each.dev])


def rank_trials(history: History) -> list[Trial]:
    """The trials that have ended."""

    def place(trial: Trial) -> tuple[object, ...]:
        scored_on = history.configs[trial.config].scored_on
        return _ORDER.index(trial.status), -len(scored_on), scored_on, -score_of(trial), trial.id

    return sorted((each for each in history.trials.values() if each.status != "running"), key=place)


def rank_configs(history: History) -> list[ConfigResult]:
    ranking = (result_of(each, history) for each in history.configs.values())
    searched = sorted(ranking, key=by_searched_score)
    # Confirmed scores count only once the search's current leader has one too.
    fresh = [t for each in searched[:1] for t in each.config.trials.values() if t.role == "confirm"]
    is_current = any(trial.status == "diverged" for trial in fresh) or (
        fresh and searched[0].confirmed is not None
    )
    return sorted(searched, key=by_rank) if is_current else searched


def by_searched_score(each: ConfigResult) -> tuple[object, ...]:
    tasks = [] if each.is_comparable else each.config.scored_on
    tier = 0 if each.has_all_seeds else _ORDER.index(each.status)
    return not each.is_ranked, tier, tasks, -(each.score or 0), each.config.id


def by_rank(each: ConfigResult) -> tuple[object, ...]:
    """Fresh seeds had no part in the choice, so their score counts first."""
    return each.confirmed is None, -(each.confirmed or 0), *by_searched_score(each)


def winner_of(history: History) -> Trial | None:
    """The best configuration's best seed."""
    ranking = rank_configs(history)
    return ranking[0].best_trial if ranking and ranking[0].is_ranked else None


def winners_test_scores(history: History) -> dict[str, float]:
    """Empty until the winner has been scored on the test files."""
    tested = history.tests.get(winner.config) if (winner := winner_of(history)) else None
    return dict(tested.scores) if tested else {}


def result_of(config: Config, history: History) -> ConfigResult:
    if "result" not in config.memo:
        config.memo["result"] = _result(config, history)
    result: ConfigResult = config.memo["result"]
    return result


def score_of(trial: Trial) -> float:
    return trial.best.score if trial.best else 0.0


def best_model(trials: Iterable[Trial], config: Config, folds: int) -> Trial | None:
    """Among complete trials of this configuration; of two that tie, the first wins.

    A fold's model is at its own best epoch, which counts by how its whole round scored there.
    """
    rounds = (own for role in get_args(Role) for own in rounds_of(config, role, folds))
    beside = {trial.id: own for own in rounds for trial in own}

    def merit(trial: Trial) -> tuple[float, ...]:
        assert trial.best
        own = [each.epochs[trial.best.epoch - 1].score for each in beside[trial.id]]
        return len(own), statistics.fmean(own), trial.best.score, -trial.seed

    return max(trials, key=merit, default=None)


def _result(config: Config, history: History) -> ConfigResult:
    launch, every = history.launch, [config.trials[seed] for seed in sorted(config.trials)]
    trials = [trial for trial in every if trial.role == "ranked"]
    complete = [trial for trial in trials if trial.status == "complete"]
    if complete:
        wanted = {*launch.seeds, *(trial.seed for trial in trials)}
        status = "complete" if len(complete) == len(wanted) else "partial"
    else:
        trials = trials or every
        status = min((trial.status for trial in trials), key=_ORDER.index, default="running")
    rounds = _whole(rounds_of(config, "ranked", launch.folds), launch.folds)
    others = [] if rounds else [e.best for e in trials if e.status == status and e.best]
    fresh = [each for each in every if each.role == "confirm" and each.status == "complete"]
    fewest = min(len(each.seeds) for each in history.launches)
    fewest_fresh = min(
        (len(e.confirm_seeds) for e in history.launches if e.confirm_seeds), default=1
    )
    diverged = {trial.role for trial in every if trial.status == "diverged"}
    is_confirmed = len(fresh) >= fewest_fresh and "confirm" not in diverged
    fresh_rounds = _whole(rounds_of(config, "confirm", launch.folds), launch.folds) * is_confirmed
    return ConfigResult(
        config,
        "tuning" if status == "complete" and not complete else status,
        counted=_epochs(rounds) + others,
        confirming=_epochs(fresh_rounds),
        results=[*_results(config, rounds), *others],
        confirming_results=_results(config, fresh_rounds),
        best_trial=best_model(complete + fresh, config, launch.folds),
        is_comparable=len(config.scored_on) == len(launch.terms),
        has_all_seeds=len(complete) >= fewest and "ranked" not in diverged,
        seeds=len(rounds) or -(-len(others) // launch.folds),
    )


def _whole(rounds: list[list[Trial]], folds: int) -> list[list[Trial]]:
    """Folds differ in how hard they are, so a part of a round counts only until one is whole."""
    return [each for each in rounds if len(each) == folds] or rounds[:1]


def _results(config: Config, rounds: list[list[Trial]]) -> list[Scored | Pooled]:
    pooled = [config.rounds.get(each[0].seed) for each in rounds]
    return [*filter(None, pooled)] if all(pooled) else [*_epochs(rounds)]


def _epochs(rounds: list[list[Trial]]) -> list[Scored]:
    return [epoch for each in rounds for epoch in counted_epochs(each)]


def _mean(values: Sequence[float]) -> float | None:
    return statistics.fmean(values) if values else None


def _spread(epochs: Sequence[Scored]) -> float | None:
    """The sample standard deviation of the score."""
    return statistics.stdev(each.score for each in epochs) if len(epochs) > 1 else None
