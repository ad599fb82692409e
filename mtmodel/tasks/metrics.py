"""Dev metrics. Each is a function of sums over rows, so that rows can be left out cheaply."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

# From predictions, targets, each row's block and the number of blocks: [blocks, sums].
Summing = Callable[[np.ndarray, np.ndarray, np.ndarray, int], np.ndarray]


@dataclass(frozen=True)
class Metric:
    sums: Summing
    value: Callable[[np.ndarray], np.ndarray]  # over the last axis
    is_correlation: bool = False
    # For an error, where less is better: that of the best constant guess.
    guess_error: Callable[[np.ndarray], float] | None = None

    def __call__(self, predictions: np.ndarray, targets: np.ndarray) -> float:
        one_block = np.zeros(len(targets), dtype=np.int64)
        return float(self.value(self.sums(predictions, targets, one_block, 1)[0]))


def metric_for(name: str, is_multilabel: bool) -> Metric:
    return (_MULTILABEL if is_multilabel else _METRICS)[name]


def is_constant(predictions: np.ndarray) -> bool:
    return bool((predictions == predictions[0]).all())


def widened(predictions: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Multi-label targets have a column more for each label that the train rows lack."""
    if targets.ndim == 1:
        return predictions
    return np.pad(predictions, ((0, 0), (0, targets.shape[1] - predictions.shape[1])))


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """What is undefined counts as 0, so that the task stays in the score."""
    return np.divide(above, below, out=np.zeros(np.shape(above)), where=below > 0)


def _by_block(columns: np.ndarray | list[np.ndarray], blocks: np.ndarray, count: int) -> np.ndarray:
    return np.stack([np.bincount(blocks, each, count) for each in columns], axis=1)


def _mean_of(of_rows: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Summing:
    def sums(found: np.ndarray, wanted: np.ndarray, blocks: np.ndarray, count: int) -> np.ndarray:
        values = of_rows(widened(found, wanted), wanted)
        return _by_block([values, np.ones(len(values))], blocks, count)

    return sums


def _mean(sums: np.ndarray) -> np.ndarray:
    return _ratio(sums[..., 0], sums[..., 1])


def _confusion(found: np.ndarray, wanted: np.ndarray, blocks: np.ndarray, count: int) -> np.ndarray:
    """For each class: its rows that were hit, predicted, and true."""
    if wanted.ndim > 1:
        found = widened(found, wanted)
        return _by_block(np.hstack([found & wanted, found, wanted]).T, blocks, count)
    classes = int(max(found.max(initial=1), wanted.max(initial=1))) + 1
    cells = [blocks.astype(np.int64) * classes + each.astype(np.int64) for each in (found, wanted)]
    tallies = [cells[0][found == wanted], *cells]
    return np.hstack(
        [np.bincount(each, minlength=count * classes).reshape(count, -1) for each in tallies]
    ).astype(np.float64)


def _f1_of_each(sums: np.ndarray) -> np.ndarray:
    hits, predicted, true = np.split(sums, 3, axis=-1)
    return _ratio(2 * hits, predicted + true)


def _macro_f1(sums: np.ndarray) -> np.ndarray:
    """Over the classes that are true or predicted somewhere, as in scikit-learn."""
    _, predicted, true = np.split(sums, 3, axis=-1)
    return _ratio(_f1_of_each(sums).sum(axis=-1), (predicted + true > 0).sum(axis=-1))


def _micro_f1(sums: np.ndarray) -> np.ndarray:
    hits, predicted, true = (each.sum(axis=-1) for each in np.split(sums, 3, axis=-1))
    return _ratio(2 * hits, predicted + true)


def _matthews(sums: np.ndarray) -> np.ndarray:
    hits, predicted, true = np.split(sums, 3, axis=-1)
    rows = true.sum(axis=-1)
    spreads = [rows**2 - np.square(each).sum(axis=-1) for each in (predicted, true)]
    agreement = hits.sum(axis=-1) * rows - (predicted * true).sum(axis=-1)
    return _ratio(agreement, np.sqrt(spreads[0] * spreads[1]))


def _moments(found: np.ndarray, wanted: np.ndarray, blocks: np.ndarray, count: int) -> np.ndarray:
    x, y = (_standardised(each) for each in (found, wanted))
    return _by_block([np.ones(len(x)), x, y, x * x, y * y, x * y], blocks, count)


def _standardised(values: np.ndarray) -> np.ndarray:
    if not len(values) or is_constant(values):
        return np.zeros(len(values))
    return np.asarray((values - values.mean()) / values.std())


def _rank_moments(
    found: np.ndarray, wanted: np.ndarray, blocks: np.ndarray, count: int
) -> np.ndarray:
    from scipy.stats import rankdata  # a slow import, which most workers can do without

    return _moments(rankdata(found), rankdata(wanted), blocks, count)


def _correlation(sums: np.ndarray) -> np.ndarray:
    rows, x, y, xx, yy, xy = np.moveaxis(sums, -1, 0)
    spreads = [rows * xx - x * x, rows * yy - y * y]
    is_defined = (spreads[0] > 1e-9) & (spreads[1] > 1e-9)
    return _ratio(rows * xy - x * y, np.sqrt(np.where(is_defined, spreads[0] * spreads[1], 0)))


_METRICS = {
    "accuracy": Metric(_mean_of(lambda found, wanted: found == wanted), _mean),
    "f1": Metric(_confusion, lambda sums: _f1_of_each(sums)[..., 1]),
    "macro_f1": Metric(_confusion, _macro_f1),
    "matthews": Metric(_confusion, _matthews, is_correlation=True),
    "pearson": Metric(_moments, _correlation, is_correlation=True),
    "spearman": Metric(_rank_moments, _correlation, is_correlation=True),
    "rmse": Metric(
        _mean_of(lambda found, wanted: np.square(found - wanted)),
        lambda sums: np.sqrt(np.maximum(_mean(sums), 0)),
        guess_error=lambda targets: float(targets.std()),
    ),
    "mae": Metric(
        _mean_of(lambda found, wanted: np.abs(found - wanted)),
        _mean,
        guess_error=lambda targets: float(np.abs(targets - np.median(targets)).mean()),
    ),
}
_MULTILABEL = {
    "accuracy": Metric(_mean_of(lambda found, wanted: (found == wanted).all(axis=1)), _mean),
    "f1": Metric(_confusion, _micro_f1),
    "macro_f1": Metric(_confusion, lambda sums: _f1_of_each(sums).mean(axis=-1)),
}
