"""One model's results with 95% intervals over the rows. Rows of one block may be alike."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from mtmodel.tasks.metrics import ratio
from mtmodel.tasks.splitting import BLOCKS
from orchestrator.stats.dev_set import DevSet
from orchestrator.stats.verdict import ALPHA

_Z = float(special.ndtri(1 - ALPHA / 2))


@dataclass(frozen=True)
class Estimate:
    value: float | None  # None for a share of no rows
    low: float | None = None  # None if the rows show no spread to go by
    high: float | None = None


def metric_estimate(predictions: np.ndarray, dev: DevSet) -> Estimate:
    """The jackknife, on a scale without bounds: the log, the logit or Fisher's z."""
    metric = dev.metric
    if metric.is_share:
        sums = metric.sums(predictions, dev.targets, dev.blocks, BLOCKS)
        return shares(sums[:, :1], sums[:, 1:])[0]
    measure = dev.whole_measure(predictions)
    value, changes = float(measure[0]), measure[1:]
    width = _half_width(changes, len(np.unique(dev.blocks)))
    least = -1 if metric.is_correlation else 0
    if width < 1e-12 or value <= least or (value >= 1 and not metric.is_error):
        return Estimate(value)
    # The changes add up to the bias, which a mean over small classes has. It widens one side.
    bias = float(changes.sum())
    reach = np.array([-width - max(bias, 0), width - min(bias, 0)])
    if metric.is_error:
        return Estimate(value, *(value * np.exp(reach / value)).tolist())
    span, share = 1 - least, (value - least) / (1 - least)
    ends = special.expit(special.logit(share) + reach / (span * share * (1 - share)))
    return Estimate(value, *(least + span * ends).tolist())


def mean_estimate(values: np.ndarray, blocks: np.ndarray) -> Estimate:
    mean, sizes = float(values.mean()), np.bincount(blocks)
    changes = ratio(np.bincount(blocks, values - mean), len(values) - sizes)
    width = _half_width(changes, int(np.count_nonzero(sizes)))
    return Estimate(mean, mean - width, mean + width) if width else Estimate(mean)


def shares(hits: np.ndarray, rows: np.ndarray) -> list[Estimate]:
    """From counts by block, one for each column. Wilson's interval, which suits few rows too.

    Its number of rows is the effective one (Korn and Graubard 1998), which lies between that of
    blocks whose rows all agree and that of independent rows.
    """
    total, blocks = rows.sum(axis=0), np.count_nonzero(rows, axis=0)
    share = ratio(hits.sum(axis=0), total)
    variance = ratio(np.square(hits - share * rows).sum(axis=0) * blocks, total**2 * (blocks - 1))
    seen = ratio(share * (1 - share), variance) * (_Z / _t(blocks)) ** 2
    effective = np.clip(seen, ratio(total**2, np.square(rows).sum(axis=0)), total)
    middle = (share * effective + _Z**2 / 2) / (effective + _Z**2)
    width = _Z * np.sqrt(share * (1 - share) * effective + _Z**2 / 4) / (effective + _Z**2)
    low, high = np.where(share > 0, middle - width, 0), np.where(share < 1, middle + width, 1)
    found = np.column_stack([share, low, high]).tolist()
    return [Estimate(*e) if n else Estimate(None) for e, n in zip(found, total, strict=True)]


def f1_scores(hits: np.ndarray, predicted: np.ndarray, true: np.ndarray) -> list[Estimate]:
    """F1 is 2J / (1 + J), where J is the share of hits among the rows predicted or true."""
    return [
        Estimate(*(j and 2 * j / (1 + j) for j in (each.value, each.low, each.high)))
        for each in shares(hits, predicted + true - hits)
    ]


def _half_width(changes: np.ndarray, blocks: int) -> float:
    return float(_t(blocks) * np.linalg.norm(changes)) if blocks > 1 else 0.0


def _t(blocks: int | np.ndarray) -> np.ndarray:
    return np.asarray(special.stdtrit(np.maximum(blocks - 1, 1), 1 - ALPHA / 2))
