"""A trial's results on the two halves of the dev rows, to select on one and score on the other.

A *measure* is a vector: a value, followed by its change when each block of dev rows is left out.
Means and differences of measures are measures, and their squared changes add up to the
jackknife's variance.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mtmodel.tasks.metrics import Metric
from mtmodel.tasks.splitting import BLOCKS
from orchestrator.stats.score import ScoreFormula

HALVES = (0, 1)
Measures = dict[str, np.ndarray]  # by task


@dataclass(frozen=True)
class DevSet:
    metric: Metric
    targets: np.ndarray
    blocks: np.ndarray
    folds: np.ndarray | None = None  # under cross-validation, the one that scores each row

    @staticmethod
    def joined(parts: Sequence["DevSet"]) -> "DevSet":
        targets, blocks = zip(*((each.targets, each.blocks) for each in parts), strict=True)
        return DevSet(parts[0].metric, np.concatenate(targets), np.concatenate(blocks))

    def rows_of_fold(self, fold: int | None) -> np.ndarray:
        every = np.arange(len(self.targets))
        return every if self.folds is None else every[self.folds == fold]

    def of_fold(self, fold: int | None) -> "DevSet":
        return self.at(self.rows_of_fold(fold))

    def at(self, rows: np.ndarray) -> "DevSet":
        return DevSet(self.metric, self.targets[rows], self.blocks[rows])

    def share(self, half: int) -> float:
        return float(np.mean(self.blocks % 2 == half))

    def measure(self, predictions: np.ndarray, half: int) -> np.ndarray:
        """The metric's measure on this half's rows."""
        rows = self.blocks % 2 == half
        blocks = self.blocks[rows] // 2
        sums = self.metric.sums(predictions[rows], self.targets[rows], blocks, BLOCKS // 2)
        return self._from_sums(sums, slice(1 + half, None, 2))

    def whole_measure(self, predictions: np.ndarray) -> np.ndarray:
        sums = self.metric.sums(predictions, self.targets, self.blocks, BLOCKS)
        return self._from_sums(sums, slice(1, None))

    def _from_sums(self, sums: np.ndarray, places: slice) -> np.ndarray:
        total = sums.sum(axis=0)
        measure = np.zeros(1 + BLOCKS)
        measure[0] = self.metric.value(total)
        measure[places] = self.metric.value(total - sums) - measure[0]
        return measure


@dataclass(frozen=True)
class SplitHalfScores:
    """One trial. It has no epochs if it diverged."""

    epochs: list[tuple[Measures, ...]]  # each with both halves

    @staticmethod
    def of(
        epochs: Sequence[Mapping[str, np.ndarray]], dev: Mapping[str, DevSet]
    ) -> "SplitHalfScores":
        return SplitHalfScores(
            [
                tuple({task: dev[task].measure(own[task], half) for task in own} for half in HALVES)
                for own in epochs
            ]
        )

    def scores(self, formula: ScoreFormula, half: int) -> list[float]:
        return [
            formula({task: measure[0] for task, measure in epoch[half].items()})
            for epoch in self.epochs
        ]

    def best_score(self, formula: ScoreFormula, half: int) -> float:
        return max(self.scores(formula, half), default=-np.inf)

    def held_out(self, formula: ScoreFormula, half: int) -> Measures:
        """This half's measures, at the epoch that scores best on the other half."""
        return self.epochs[int(np.argmax(self.scores(formula, 1 - half)))][half]


def cross_fitted(
    trials: Sequence[SplitHalfScores],
    tasks: Sequence[str],
    formula: ScoreFormula,
    dev: Mapping[str, DevSet],
) -> Measures:
    """`trials` has the one to score on each half; they differ if the halves tune differently."""
    measures = {task: np.zeros(1 + BLOCKS) for task in tasks}
    for half, trial in zip(HALVES, trials, strict=True):
        own = trial.held_out(formula, half) if trial.epochs else None
        for task in tasks:
            measure = own[task] if own else _diverged_measure(dev[task])
            measures[task] += dev[task].share(half) * measure
    return measures


def score_measure(measures: Measures, formula: ScoreFormula) -> np.ndarray:
    shares = formula.shares.items()
    measure = np.sum([s * formula.terms[task].slope * measures[task] for task, s in shares], axis=0)
    measure[0] = formula({task: each[0] for task, each in measures.items()})
    return np.asarray(measure)


def _diverged_measure(dev: DevSet) -> np.ndarray:
    """A diverged seed has a metric of 0, or the error of a constant guess."""
    measure = np.zeros(1 + BLOCKS)
    if dev.metric.is_error:
        measure[0] = dev.metric.baseline(dev.targets)
    return measure
