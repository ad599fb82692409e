"""Trials' results on the two halves of the dev rows, to select on one and score on the other."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mtmodel.tasks.splitting import BLOCKS
from orchestrator.stats.dev_set import DevSet, Measures
from orchestrator.stats.score import ScoreFormula

HALVES = (0, 1)
Predicted = Mapping[str, np.ndarray]  # by task, for the rows of one fold


@dataclass(frozen=True)
class SplitHalfScores:
    """One trial. It has no epochs if it diverged."""

    epochs: list[list[dict[str, float]]]  # each task's metric on each half
    read: Callable[[int], Predicted]  # of an epoch, from 0; all of them would fill the memory
    fold: int | None

    @staticmethod
    def of(
        read: Callable[[int], Predicted], epochs: int, dev: Mapping[str, DevSet], fold: int | None
    ) -> "SplitHalfScores":
        values = [
            [_on_half([own], [fold], dev, half) for half in HALVES]
            for own in map(read, range(epochs))
        ]
        return SplitHalfScores(values, read, fold)

    def best_epoch(self, formula: ScoreFormula, half: int) -> int:
        return int(np.argmax([formula(epoch[half]) for epoch in self.epochs]))


Side = Sequence[SplitHalfScores]  # the trial to score on each half; tuning may make them differ


def best_score(
    trials: Sequence[SplitHalfScores], formula: ScoreFormula, dev: Mapping[str, DevSet], half: int
) -> float:
    """Of a round on one half, each trial at the epoch that this half prefers."""
    if not all(trial.epochs for trial in trials):
        return -np.inf
    best = [trial.read(trial.best_epoch(formula, half)) for trial in trials]
    return formula(_on_half(best, [trial.fold for trial in trials], dev, half))


def cross_fitted(
    sides: Sequence[Side], tasks: Sequence[str], formula: ScoreFormula, dev: Mapping[str, DevSet]
) -> Measures:
    """A measure for each fold of a round. A row is predicted as the other half has chosen."""
    alive = [at for at, side in enumerate(sides) if all(trial.epochs for trial in side)]
    chosen = [_chosen(sides[at], formula) for at in alive]
    found = {}
    for task in tasks:
        # A diverged trial has a metric of 0, or the error of a constant guess.
        found[task] = np.zeros((len(sides), 1 + BLOCKS))
        found[task][:, 0] = dev[task].unit * dev[task].metric.is_error
        if not alive:
            continue
        rows = [dev[task].rows_of_fold(sides[at][0].fold) for at in alive]
        own = dev[task].at(np.concatenate(rows))
        parts, is_odd = np.repeat(range(len(rows)), list(map(len, rows))), own.blocks % 2 == 1
        values, odd = (np.concatenate([each[half][task] for each in chosen]) for half in HALVES)
        values[is_odd] = odd[is_odd]
        has_two_models = np.array([first is not second for first, second in chosen])[parts]
        own = replace(own, models=2 * parts + (is_odd & has_two_models))
        found[task][alive] = own.measures(values, parts, len(alive))
    return found


def _chosen(side: Side, formula: ScoreFormula) -> list[Predicted]:
    first, second = (trial.best_epoch(formula, 1 - half) for half, trial in enumerate(side))
    if side[0] is side[1] and first == second:
        return [side[0].read(first)] * len(HALVES)
    return [side[0].read(first), side[1].read(second)]


def _on_half(
    predicted: Sequence[Predicted],
    folds: Sequence[int | None],
    dev: Mapping[str, DevSet],
    half: int,
) -> dict[str, float]:
    found = {}
    for task in predicted[0]:
        rows = np.concatenate([dev[task].rows_of_fold(fold) for fold in folds])
        values = np.concatenate([each[task] for each in predicted])
        is_own = dev[task].blocks[rows] % 2 == half
        found[task] = dev[task].at(rows[is_own]).value(values[is_own]) if is_own.any() else 0.0
    return found
