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
from orchestrator.stats.effects import Comparison, Design, Round, compare
from orchestrator.stats.halves import HALVES, Side, SplitHalfScores, best_score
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
            return best_score(list(map(self._scores, trials)), formula, self._plan.dev_sets, half)

        def choose() -> list[Proposed]:
            scores = [[score(each, 1 - half) for each in candidates] for half in HALVES]
            return [candidates[int(np.argmax(own))] for own in scores]

        if len(candidates) == 1:
            return candidates * len(HALVES)
        return self._cached(["choice", ids_of(candidates), [*formula.terms]], choose)

    def compare(self, sides: Sides, seeds: range) -> Comparison | None:
        """None if no round is whole: a failure says nothing about the settings, and is left out."""

        def on_seeds(side: list[Proposed], own: range) -> list[Side]:
            return [[self._scores(self._trial(each, seed)) for each in side] for seed in own]

        def make() -> Comparison | None:
            cut = (seeds[at : at + self._folds] for at in range(0, len(seeds), self._folds))
            rounds = [
                Round(on_seeds(sides.base, own), on_seeds(sides.arm, own))
                for own in cut
                if not self.has_failed(sides.base + sides.arm, own)
            ]
            is_pooled = any(self._plan.tasks[task].is_pooled for task in sides.tasks)
            design = Design(self._folds, is_pooled, sides.is_tuned)
            dev = self._plan.dev_sets
            return compare(rounds, sides.tasks, sides.formula, dev, design) if rounds else None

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

    def _scores(self, trial: Trial) -> SplitHalfScores:
        def read(epoch: int) -> dict[str, np.ndarray]:
            found = self._folder.trial(trial.id).predictions(epoch + 1)
            return {task: each.values for task, each in found.items()}

        epochs, dev = len(trial.epochs) * (trial.status == "complete"), self._plan.dev_sets
        return self._cached(
            ["scores", trial.id, epochs], lambda: SplitHalfScores.of(read, epochs, dev, trial.fold)
        )

    def _cached(self, key: object, make: Callable[[], T]) -> T:
        if (text := json.dumps(key, sort_keys=True)) not in self._cache:
            self._cache[text] = make()
        value: T = self._cache[text]
        return value


def ids_of(proposals: Sequence[Proposed]) -> list[str]:
    return [each.config for each in proposals]
