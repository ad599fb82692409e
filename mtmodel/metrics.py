"""A task's dev metric, over the whole dev set."""

import numpy as np

from mtmodel.data.labels import Labels


def accuracy(predictions: np.ndarray, targets: np.ndarray) -> float:
    return float(np.mean(predictions == targets))


def pearson(predictions: np.ndarray, targets: np.ndarray) -> float:
    """Constant predictions have no correlation; they count as 0, so the task stays in the score."""
    if is_constant(predictions):
        return 0.0
    return float(np.corrcoef(predictions, targets)[0, 1])


def is_constant(predictions: np.ndarray) -> bool:
    return bool(np.ptp(predictions) == 0)


METRICS = {"accuracy": accuracy, "pearson": pearson}


def metric_of(labels: Labels) -> str:
    return "pearson" if labels.is_regression else "accuracy"
