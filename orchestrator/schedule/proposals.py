"""The next configuration to try: a valid one that the run has not tried yet."""

import heapq
from collections.abc import Iterator
from typing import Any

import optuna

from mtmodel.common.errors import ImpossibleSettings
from mtmodel.common.hashing import seed_from
from orchestrator.plan.plan import Plan
from orchestrator.run.history import Config, History
from orchestrator.run.ranking import by_searched_score, rank_configs, result_of
from orchestrator.run.records import Proposed
from orchestrator.schedule.study import build_study, suggest
from orchestrator.schedule.trial_queue import make_proposal
from orchestrator.spec.space import Dimension, Space, Values
from orchestrator.spec.sweep import MAX_GRID
from orchestrator.spec.trial_keys import value_in_effect

_RANDOM_BEFORE_TPE = 6  # Optuna's 10 would make a small search almost all random
_TPE_DRAWS = 10  # TPE tends to repeat itself, so after this many repeats we draw at random
_RANDOM_DRAWS = 300
# TPE sees only this many configurations, so that proposals stay fast in a long search.
_BEST_SEEN, _LATEST_SEEN = 25, 100


class Proposer:
    def __init__(self, plan: Plan, auto_precision: str) -> None:
        self._plan, self._sweep, self._auto_precision = plan, plan.sweep, auto_precision
        space = self._sweep.space
        # One pass for the whole launch: a point that was skipped once would be skipped again.
        self._grid = space.grid() if space.size() <= MAX_GRID else iter(())
        self._starts = self._distinct_starts()

    def propose(self, history: History) -> Proposed | None:
        """None when the space is exhausted."""
        for point in self._candidates(history):
            try:
                proposal = make_proposal(self._plan, point, self._auto_precision)
            except ImpossibleSettings:
                continue
            if proposal.config not in history.configs:
                return proposal
        return None

    def _candidates(self, history: History) -> Iterator[Values]:
        number, search = len(history.configs), self._sweep.search
        known = _observed_by_tpe(history) if search.method == "tpe" else []
        study = build_study(self._sweep.space, known, history)
        draws = 0 if search.method == "grid" else _TPE_DRAWS + _RANDOM_DRAWS
        if number < len(self._starts):
            study.sampler = optuna.samplers.RandomSampler(seed_from(search.seed, number))
            yield self._draw(study, self._starts[number])
        for wanted in self._with_added_values(history) if draws else ():
            study.sampler = optuna.samplers.RandomSampler(seed_from(search.seed, number))
            yield self._draw(study, wanted)
        for draw in range(draws if self._sweep.space else 0):
            seed = seed_from(search.seed, number, draw)
            if search.method == "tpe" and draw < _TPE_DRAWS:
                study.sampler = optuna.samplers.TPESampler(
                    seed=seed, n_startup_trials=_RANDOM_BEFORE_TPE
                )
            else:
                study.sampler = optuna.samplers.RandomSampler(seed)
            yield self._draw(study, {})
        # Not `yield from`, which would close the grid along with this generator.
        for point in self._grid:  # noqa: UP028
            yield point

    def _with_added_values(self, history: History) -> Iterator[Values]:
        """The leader, with each value that the space has gained and the run has not tried."""
        first, space = Space.from_json(history.launches[0].space), self._sweep.space
        for key in space.searched_keys():
            for value in (each for each in space.choices(key) if each not in first.choices(key)):
                points = (each.point for each in history.configs.values())
                if all(point.get(key, ...) != value for point in points):
                    leaders = [each.config.point for each in rank_configs(history)[:1]]
                    yield from (point | {key: value} for point in leaders)

    def _draw(self, study: optuna.Study, wanted: Values) -> Values:
        trial = study.ask()

        def pick(name: str, dimension: Dimension) -> Any:
            if dimension.key in wanted and wanted[dimension.key] in dimension:
                return wanted[dimension.key]
            return suggest(trial, name, dimension)

        point = self._sweep.space.draw(pick)
        study.tell(trial, state=optuna.trial.TrialState.FAIL)  # samplers ignore these
        return point

    def _distinct_starts(self) -> list[Values]:
        """The searched values of `start_from`'s best, and for TPE those of the file's `trial`.

        That way a search tries what the user would have run without it.
        """
        sweep = self._sweep
        starts = list(sweep.listed_starts)
        for settings in [*sweep.starts, *([sweep.trial] if sweep.search.method == "tpe" else [])]:
            keys, specs = sweep.space.searched_keys(), sweep.task_set.specs
            values = {key: value_in_effect(settings, key, specs) for key in keys}
            if values not in starts:
                starts.append(values)
        return starts


def _observed_by_tpe(history: History) -> list[Config]:
    """The best configurations and the latest, in the order in which they were proposed."""
    configs = list(history.configs.values())
    ranking = (result_of(config, history) for config in configs)
    best = {each.config.id for each in heapq.nsmallest(_BEST_SEEN, ranking, key=by_searched_score)}
    return [each for each in configs[:-_LATEST_SEEN] if each.id in best] + configs[-_LATEST_SEEN:]
