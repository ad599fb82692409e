"""All that one model's predictions show about one task, for the report and `mtsweep evaluate`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mtmodel.tasks.breakdown import Confusion
from mtmodel.tasks.kind import Kind
from orchestrator.stats.dev_set import DevSet
from orchestrator.stats.estimates import Estimate, f1_scores, mean_estimate, metric_estimate, shares

_BANDS = 5


@dataclass(frozen=True)
class ClassResult:
    rows: int  # that have it as their label
    predicted: int
    precision: Estimate
    recall: Estimate
    f1: Estimate


@dataclass(frozen=True)
class Band:
    """The rows whose predictions lie in a range."""

    lowest: float
    highest: float
    rows: int
    mean_residual: Estimate
    rmse: float


@dataclass(frozen=True)
class Residuals:
    predictions: np.ndarray
    values: np.ndarray
    bands: list[Band]


@dataclass(frozen=True)
class Evaluation:
    rows: int
    metrics: dict[str, Estimate]  # the task's own first
    baselines: dict[str, float]  # each metric under its own best constant guess
    classes: dict[str, ClassResult]  # empty for a kind without classes
    confusion: Confusion | None
    residuals: Residuals | None
    unit: str  # what the classes' counts are of


def evaluate(
    kind: Kind,
    metric: str,
    classes: list[str],
    predictions: np.ndarray,
    targets: np.ndarray,
    blocks: np.ndarray,
    folds: np.ndarray | None = None,
) -> Evaluation:
    others = (name for name in kind.metrics if name not in kind.shown_if_chosen)
    sets = {name: DevSet(kind.metrics[name], targets, blocks, folds) for name in (metric, *others)}
    parts = kind.breakdown(classes, predictions, targets, blocks)
    return Evaluation(
        len(targets),
        {name: metric_estimate(predictions, dev) for name, dev in sets.items()},
        {name: dev.metric.baseline(targets) for name, dev in sets.items()},
        {} if parts.class_sums is None else _by_class(parts.classes, *parts.class_sums),
        parts.confusion,
        None if parts.residuals is None else _residuals(predictions, parts.residuals, blocks),
        parts.unit,
    )


def _by_class(
    classes: Sequence[str], hits: np.ndarray, predicted: np.ndarray, true: np.ndarray
) -> dict[str, ClassResult]:
    counts = (each.sum(axis=0).astype(int).tolist() for each in (true, predicted))
    estimates = shares(hits, predicted), shares(hits, true), f1_scores(hits, predicted, true)
    return dict(zip(classes, map(ClassResult, *counts, *estimates), strict=True))


def _residuals(predictions: np.ndarray, values: np.ndarray, blocks: np.ndarray) -> Residuals:
    """Banded by the prediction: by the label, even a perfect model's residuals would slope."""
    edges = np.quantile(predictions, np.arange(1, _BANDS) / _BANDS)
    band_of = np.searchsorted(edges, predictions)
    bands = [
        Band(
            float(predictions[own].min()),
            float(predictions[own].max()),
            int(own.sum()),
            mean_estimate(values[own], blocks[own]),
            float(np.sqrt(np.square(values[own]).mean())),
        )
        for own in (band_of == band for band in np.unique(band_of))
    ]
    return Residuals(predictions, values, bands)
