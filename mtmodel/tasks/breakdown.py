"""Where a task's predictions go wrong. A kind supplies the parts that suit it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Confusion:
    """Its rows are labels and its columns predictions: the classes, and perhaps one for none."""

    counts: np.ndarray
    meaning: str  # a sentence on what a cell counts


@dataclass(frozen=True)
class Breakdown:
    classes: Sequence[str] = ()
    # For each block and class: its hits, how often it is predicted, and how often it is true.
    class_sums: np.ndarray | None = None  # [3, blocks, classes]
    confusion: Confusion | None = None
    residuals: np.ndarray | None = None  # each row's label minus its prediction
    unit: str = "rows"  # what the classes' sums count


def by_class(sums: np.ndarray, classes: int) -> np.ndarray:
    """`class_sums` from a metric's sums, which may stop at the last class that occurs."""
    parts = np.stack(np.split(sums, 3, axis=-1))
    return np.pad(parts, ((0, 0), (0, 0), (0, classes - parts.shape[-1])))
