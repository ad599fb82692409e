"""The probability above which a label applies, fitted on the dev rows."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from mtmodel.nn.labels import Threshold
from mtmodel.tasks.calibration import calibrate
from mtmodel.tasks.kind import Kind, Predictions
from mtmodel.tasks.metrics import ratio
from mtmodel.tasks.tokens import TokenSplit

if TYPE_CHECKING:
    from torch import Tensor

    from mtmodel.nn.losses import Loss

PLAIN = 0.5
_FOLDS = 16  # an even number, so that a fold lies within one half of the blocks
_FEWEST_ROWS = 3  # with a label, and without it, for any threshold to be fitted
_FEWEST_FOR_OWN = 8  # rows with a label, for it to get a threshold of its own
# Below it, F1 is best served by giving a rare label to every row (Lipton et al. 2014).
_LOWEST_OWN_F1 = 0.1

# A metric at each candidate threshold, from the rows that it hits and those that it predicts.
Gain = Callable[[np.ndarray, np.ndarray], np.ndarray]


class ThresholdedKind(Kind):
    """`chances` and `wanted` are [rows, labels]; two classes are one label, the second class."""

    def fit_thresholds(self, metric: str, chances: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def predictions(self, values: np.ndarray, probabilities: np.ndarray) -> Predictions:
        raise NotImplementedError

    def decode(self, loss: "Loss", outputs: "Tensor", split: TokenSplit) -> Predictions:
        probabilities = loss.calibrated_probabilities(outputs).numpy()
        if loss.thresholds is None:
            return self.predictions(loss.predict(outputs).numpy(), probabilities)
        values = _chances(loss, probabilities) > loss.thresholds.numpy()
        return self.predictions(values, probabilities)

    def decode_dev(
        self, loss: "Loss", outputs: "Tensor", metric: str, split: TokenSplit, blocks: np.ndarray
    ) -> Predictions:
        """The head is fitted on all rows, but no row is decided by its own label.

        Only a threshold that is given as a number lets the calibration sway a decision.
        """
        if isinstance(loss.labels.threshold, float):
            return self._at_given_threshold(loss, outputs, split.targets, blocks)
        calibrate(loss, outputs, split.targets)
        if loss.thresholds is None:
            return self.decode(loss, outputs, split)
        if loss.labels.threshold == "auto":
            values, thresholds = self._fitted(loss, outputs, metric, split.targets, blocks)
        else:
            values = loss.predict(outputs).numpy()
            thresholds = np.full_like(loss.thresholds.numpy(), PLAIN)
        if loss.is_calibrated:
            turning_points = loss.outputs_at(outputs.new_tensor(thresholds[None]))
            (thresholds,) = _chances(loss, loss.calibrated_probabilities(turning_points).numpy())
        loss.thresholds.assign(thresholds)
        return self.predictions(values, loss.calibrated_probabilities(outputs).numpy())

    def _fitted(
        self, loss: "Loss", outputs: "Tensor", metric: str, targets: np.ndarray, blocks: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows' decisions, and the thresholds from all rows, both before calibration."""
        chances = _chances(loss, loss.probabilities(outputs).numpy())
        fit, values = partial(self.fit_thresholds, metric), np.zeros(chances.shape, dtype=bool)
        # A label that no train row has is never predicted, whatever the thresholds.
        wanted = (targets[:, : chances.shape[1]] if targets.ndim > 1 else targets[:, None]) == 1
        for own, others in _folds(blocks):
            values[own] = chances[own] > fit(chances[others], wanted[others])
        return values, fit(chances, wanted)

    def _at_given_threshold(
        self, loss: "Loss", outputs: "Tensor", targets: np.ndarray, blocks: np.ndarray
    ) -> Predictions:
        probabilities = np.zeros((len(targets), len(loss.labels.classes)))
        for own, others in _folds(blocks):
            calibrate(loss, outputs[others], targets[others])
            probabilities[own] = loss.calibrated_probabilities(outputs[own]).numpy()
        calibrate(loss, outputs, targets)
        values = _chances(loss, probabilities) > loss.labels.threshold
        return self.predictions(values, probabilities)


def _folds(blocks: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each fold's rows, and those that decide it: the other folds of its half.

    An ablation picks the epoch on one half of the blocks and scores on the other, so the halves
    must share nothing.
    """
    folds = blocks % _FOLDS
    for fold in np.unique(folds):
        yield folds == fold, (folds != fold) & (folds % 2 == fold % 2)


def _chances(loss: "Loss", probabilities: np.ndarray) -> np.ndarray:
    return probabilities if loss.labels.is_multilabel else probabilities[:, 1:]


def has_rows_to_fit(targets: np.ndarray) -> bool:
    """Whether a trial's dev rows of two classes are enough for `decode_dev` to move a threshold."""
    rarer = min((targets == 1).sum(), (targets != 1).sum())
    return targets.ndim > 1 or rarer * (_FOLDS / 2 - 1) / _FOLDS >= _FEWEST_ROWS


def resolved_threshold(given: Threshold, is_fitted_by_default: bool) -> Threshold:
    """None for the loss's own decision, so that `threshold: 0.5` is in no trial's id."""
    if given is None:
        return "auto" if is_fitted_by_default else None
    return None if given == PLAIN else given


def best_threshold(
    chances: np.ndarray, wanted: np.ndarray, gain: Gain, fallback: float = PLAIN
) -> float:
    """One for all the cells given: midway between a true one's chance and the next lower one."""
    every, true = np.sort(chances, axis=None), np.sort(chances[wanted])
    if min(len(true), len(every) - len(true)) < _FEWEST_ROWS:
        return fallback
    below = np.searchsorted(every, true)
    candidates = (true + np.where(below > 0, every[below - 1], 0)) / 2
    candidates = np.append(candidates, fallback)
    hits, predicted = (
        len(each) - np.searchsorted(each, candidates, "right") for each in (true, every)
    )
    return _best(candidates, gain(hits.astype(float), predicted.astype(float)), fallback)


def best_for_whole_rows(chances: np.ndarray, wanted: np.ndarray) -> float:
    """The one threshold under which most rows have all their labels right."""
    if min(wanted.sum(), (~wanted).sum()) < _FEWEST_ROWS:
        return PLAIN
    lows, highs = np.where(wanted, 0, chances).max(axis=1), np.where(wanted, chances, 1).min(axis=1)
    lows, highs = (np.sort(each[lows < highs]) for each in (lows, highs))
    edges = np.union1d(lows, highs)
    candidates = np.append((edges[1:] + edges[:-1]) / 2, PLAIN)
    right = np.searchsorted(lows, candidates, "right") - np.searchsorted(highs, candidates, "right")
    return _best(candidates, right, PLAIN)


def best_for_f1(chances: np.ndarray, wanted: np.ndarray, is_macro: bool) -> np.ndarray:
    """For each label. Those that are rare, or not learnt, share the best one for all cells."""
    shared = best_threshold(chances, wanted, partial(_f1, 0, wanted.sum()))
    thresholds, found = np.full(chances.shape[1], shared), chances > shared
    hits, sizes = (found & wanted).sum(axis=0), found.sum(axis=0) + wanted.sum(axis=0)
    for label in np.flatnonzero(wanted.sum(axis=0) >= _FEWEST_FOR_OWN):
        own, true = chances[:, label], wanted[:, label]
        other_hits, other_sizes = (
            0 if is_macro else each.sum() - each[label] for each in (hits, sizes)
        )
        best = best_threshold(own, true, partial(_f1, other_hits, other_sizes + true.sum()), shared)
        if _f1(0, true.sum(), (own[true] > best).sum(), (own > best).sum()) >= _LOWEST_OWN_F1:
            thresholds[label] = best
    return thresholds


def _f1(other_hits: int, other_sizes: int, hits: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return ratio(2 * (other_hits + hits), other_sizes + predicted)


def _best(candidates: np.ndarray, gains: np.ndarray, fallback: float) -> float:
    best = candidates[gains == gains.max()]
    return float(best[np.argmin(np.abs(best - fallback))])
