"""How well probabilities hold: those of each row's likeliest class, or those of every label."""

from dataclasses import dataclass

import numpy as np

SURE = 0.9
_BINS = 10


@dataclass(frozen=True)
class Reliability:
    error: float  # the expected calibration error, over bins of equal width
    sure: int  # how many probabilities are above SURE
    right: float | None  # the share of those that hold


def reliability(probabilities: np.ndarray, targets: np.ndarray) -> Reliability:
    if targets.ndim > 1:
        chances, holds = probabilities.ravel(), targets[:, : probabilities.shape[1]].ravel()
    else:
        chances, holds = probabilities.max(axis=1), probabilities.argmax(axis=1) == targets
    bins = np.minimum(chances * _BINS, _BINS - 1).astype(int)
    error = np.abs(np.bincount(bins, chances - holds)).sum() / len(chances)
    sure = holds[chances > SURE]
    return Reliability(float(error), len(sure), float(sure.mean()) if len(sure) else None)
