"""A metric is a function of sums over blocks of rows, so that blocks can be left out cheaply.

A group of rows lies within one block, so a metric may score groups too.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

# From predictions, targets, each row's block and the number of blocks: [blocks, sums].
Summing = Callable[[np.ndarray, np.ndarray, np.ndarray, int], np.ndarray]
Guess = Callable[[np.ndarray], Any]  # from the targets, one row's prediction


def most_common(values: np.ndarray) -> Any:
    distinct, counts = np.unique(values, axis=0, return_counts=True)
    return distinct[counts.argmax()]


@dataclass(frozen=True)
class Metric:
    sums: Summing
    value: Callable[[np.ndarray], np.ndarray]  # over the last axis
    is_correlation: bool = False
    is_error: bool = False  # less is better
    is_share: bool = False  # its two sums are a count, and the number that it is a share of
    is_per_model: bool = False  # its sums are on the scale of one model's predictions
    guess: Guess = most_common  # the prediction that scores best if every row gets it
    perfect: Callable[[np.ndarray], np.ndarray] = np.asarray  # from targets to right predictions

    def __call__(self, predictions: np.ndarray, targets: np.ndarray) -> float:
        one_block = np.zeros(len(targets), dtype=np.int64)
        return float(self.value(self.sums(predictions, targets, one_block, 1)[0]))

    def constant(self, targets: np.ndarray) -> np.ndarray:
        """The best constant guess, as predictions for these rows."""
        return np.repeat([self.guess(targets)], len(targets), axis=0)

    def baseline(self, targets: np.ndarray) -> float:
        """The best that any constant prediction reaches on these rows."""
        return self(self.constant(targets), targets)


def is_constant(predictions: np.ndarray) -> bool:
    return bool((predictions == predictions[0]).all())


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """What is undefined counts as 0, so that the task stays in the score."""
    return np.divide(above, below, out=np.zeros(np.shape(above)), where=below > 0)


def by_block(columns: np.ndarray | list[np.ndarray], blocks: np.ndarray, count: int) -> np.ndarray:
    return np.stack([np.bincount(blocks, each, count) for each in columns], axis=1)


def mean_of(of_rows: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Metric:
    """The mean over the rows of a function of their predictions and targets."""

    def sums(found: np.ndarray, wanted: np.ndarray, blocks: np.ndarray, count: int) -> np.ndarray:
        return by_block([of_rows(found, wanted), np.ones(len(wanted))], blocks, count)

    return Metric(sums, lambda sums: ratio(sums[..., 0], sums[..., 1]))


def share_of(is_right: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Metric:
    return replace(mean_of(is_right), is_share=True)


def f1_of_each(sums: np.ndarray) -> np.ndarray:
    """From each class's hits, then its predicted rows, then its true rows."""
    hits, predicted, true = np.split(sums, 3, axis=-1)
    return ratio(2 * hits, predicted + true)
