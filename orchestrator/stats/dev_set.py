"""A task's dev rows, and its metric on them with the jackknife's parts.

A *measure* is a vector: a value, followed by its change when each block of dev rows is left out.
Means and differences of measures are measures, and their squared changes add up to the
jackknife's variance.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mtmodel.tasks.metrics import Metric, most_common
from mtmodel.tasks.splitting import BLOCKS
from orchestrator.stats.score import ScoreFormula

Measures = dict[str, np.ndarray]  # by task


@dataclass(frozen=True)
class DevSet:
    metric: Metric
    targets: np.ndarray
    blocks: np.ndarray
    models: np.ndarray | None = None  # which one predicts each row, such as its fold's

    def rows_of_fold(self, fold: int | None) -> np.ndarray:
        every = np.arange(len(self.targets))
        return every if self.models is None else every[self.models == fold]

    def at(self, rows: np.ndarray) -> "DevSet":
        models = None if self.models is None else self.models[rows]
        return DevSet(self.metric, self.targets[rows], self.blocks[rows], models)

    def value(self, predictions: np.ndarray) -> float:
        one_block = np.zeros(len(self.targets), dtype=np.int64)
        return float(self.metric.value(self._sums(predictions, one_block, 1)[0]))

    def whole_measure(self, predictions: np.ndarray) -> np.ndarray:
        return np.asarray(self.measures(predictions, np.zeros(len(self.targets), int), 1)[0])

    def measures(self, predictions: np.ndarray, parts: np.ndarray, count: int) -> np.ndarray:
        """One for each part of the rows, whose mean is the metric on all of them.

        They are the jackknife's pseudo-values. A part's own metric would not do: macro F1 on a few
        rows is blind to the rare classes.
        """
        sums = self._sums(predictions, parts * BLOCKS + self.blocks, count * BLOCKS)
        sums, total = sums.reshape(count, BLOCKS, -1), sums.sum(axis=0)
        value, without = self.metric.value(total), self.metric.value(total - sums.sum(axis=1))
        values = value + (count - 1) * (without.mean() - without)
        return np.column_stack([values, count * (self.metric.value(total - sums) - value)])

    @cached_property
    def unit(self) -> float:
        """The metric's range from a constant guess to no mistake, roughly."""
        return self.metric.baseline(self.targets) if self.metric.is_error else 1.0

    @cached_property
    def resolution(self) -> float:
        """About how far one row can move the metric, in units; for a rare class's F1, far."""
        half_right = self.metric.perfect(self.targets).copy()
        half_right[self.blocks % 4 < 2] = most_common(half_right)
        variance = np.square(self.whole_measure(half_right)[1:] / self.unit).sum()
        return max(1 / len(self.targets), 4 * float(variance))  # the same for a coin's accuracy

    def _sums(self, predictions: np.ndarray, blocks: np.ndarray, count: int) -> np.ndarray:
        if self.models is None or not self.metric.is_per_model:
            return self.metric.sums(predictions, self.targets, blocks, count)
        rows = (self.models == model for model in np.unique(self.models))
        parts = [self.metric.sums(predictions[e], self.targets[e], blocks[e], count) for e in rows]
        return np.asarray(np.sum(parts, axis=0))


def score_measure(measures: Measures, formula: ScoreFormula) -> np.ndarray:
    """Also of several measures for each task, along their first axis."""
    terms = ((formula.terms[task], share, measures[task]) for task, share in formula.shares.items())
    measure = np.sum([share * term.slope * own for term, share, own in terms], axis=0)
    measure[..., 0] += formula(dict.fromkeys(formula.terms, 0.0))
    return np.asarray(measure)
