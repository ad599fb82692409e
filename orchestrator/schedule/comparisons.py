"""An arm against its base on so many seeds: the trials that it takes, and what they show."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, TypeVar

import numpy as np

from orchestrator.plan.plan import Plan
from orchestrator.run.folder import RunFolder
from orchestrator.run.history import History, Trial
from orchestrator.run.records import Proposed
from orchestrator.schedule.trial_queue import make_proposal
from orchestrator.spec.space import Values
from orchestrator.stats.effects import Comparison, Design, Pair, compare
from orchestrator.stats.halves import HALVES, DevSet, SplitHalfScores
from orchestrator.stats.score import ScoreFormula

T = TypeVar("T")


@dataclass(frozen=True)
class Sides:
    """Each has the configuration to score on each half of the dev rows."""

    base: list[Proposed]
    arm: list[Proposed]
    tasks: list[str]  # those that both train, and that have a metric
    formula: ScoreFormula
    is_tuned: bool


class Comparisons:
    """It reads only trials that have ended, so what it has found holds for the whole launch."""

    def __init__(self, plan: Plan, folder: RunFolder, history: History, precision: str) -> None:
        self._plan, self._folder, self._history, self._precision = plan, folder, history, precision
        self._folds = plan.sweep.search.folds
        self._dev = {
            name: DevSet(task.metric, task.dev.targets, task.dev.blocks, task.folds)
            for name, task in plan.tasks.items()
            if task.metric
        }
        self._cache: dict[str, Any] = {}

    def candidates(self, changes: Values) -> list[Proposed]:
        def propose() -> list[Proposed]:
            points = self._plan.ablation_points(changes)
            return [make_proposal(self._plan, point, self._precision) for point in points]

        return self._cached(["candidates", changes], propose)

    def tuned(self, candidates: list[Proposed], formula: ScoreFormula) -> list[Proposed]:
        """For each dev half, the candidate whose tuning trials are best on the other."""

        def score(candidate: Proposed, half: int) -> float:
            trials = (self._trial(candidate, seed) for seed in self._plan.sweep.tuning_seeds)
            return fmean(self._scores(each).best_score(formula, half) for each in trials)

        def choose() -> list[Proposed]:
            scores = [[score(each, 1 - half) for each in candidates] for half in HALVES]
            return [candidates[int(np.argmax(own))] for own in scores]

        if len(candidates) == 1:
            return candidates * len(HALVES)
        return self._cached(["choice", ids_of(candidates), [*formula.terms]], choose)

    def compare(self, sides: Sides, seeds: range) -> Comparison | None:
        """None if no round is whole: a failure says nothing about the settings, and is left out."""

        def pair(seed: int) -> Pair:
            trials = [[self._trial(each, seed) for each in own] for own in (sides.base, sides.arm)]
            base, arm = (list(map(self._scores, own)) for own in trials)
            return Pair(base, arm, self._dev_of(trials[0][0]))

        def make() -> Comparison | None:
            rounds = [seeds[at : at + self._folds] for at in range(0, len(seeds), self._folds)]
            both = sides.base + sides.arm
            pairs = [pair(seed) for own in rounds if not self.has_failed(both, own) for seed in own]
            is_pooled = any(self._plan.tasks[task].is_pooled for task in sides.tasks)
            design = Design(self._folds, is_pooled, sides.is_tuned)
            return compare(pairs, sides.tasks, sides.formula, design) if pairs else None

        key = ["comparison", ids_of(sides.base), ids_of(sides.arm), sides.is_tuned, len(seeds)]
        return self._cached(key, make)

    def has_failed(self, configs: Sequence[Proposed], seeds: range) -> bool:
        return any(self._trial(each, seed).status == "failed" for each in configs for seed in seeds)

    def examples(self, side: list[Proposed], seeds: range, tasks: list[str]) -> dict[str, int]:
        """For each task, how many one complete trial trains on."""
        trials = (self._trial(each, seed) for each in side for seed in seeds)
        complete = [trial for trial in trials if trial.status == "complete"]
        return {
            task: round(fmean(sum(e.examples.get(task, 0) for e in t.epochs) for t in complete))
            for task in (tasks if complete else ())
        }

    def _trial(self, proposal: Proposed, seed: int) -> Trial:
        return self._history.configs[proposal.config].trials[seed]

    def _dev_of(self, trial: Trial) -> dict[str, DevSet]:
        return self._cached(
            ["dev", trial.fold],
            lambda: {task: dev.of_fold(trial.fold) for task, dev in self._dev.items()},
        )

    def _scores(self, trial: Trial) -> SplitHalfScores:
        def load() -> SplitHalfScores:
            files = self._folder.trial(trial.id)
            epochs = [files.predictions(each.epoch) for each in trial.epochs]
            return SplitHalfScores.of(
                [{task: own[task].values for task in own} for own in epochs], self._dev_of(trial)
            )

        is_complete = trial.status == "complete"
        return self._cached(["scores", trial.id], load) if is_complete else SplitHalfScores([])

    def _cached(self, key: object, make: Callable[[], T]) -> T:
        if (text := json.dumps(key, sort_keys=True)) not in self._cache:
            self._cache[text] = make()
        value: T = self._cache[text]
        return value


def ids_of(proposals: Sequence[Proposed]) -> list[str]:
    return [each.config for each in proposals]
