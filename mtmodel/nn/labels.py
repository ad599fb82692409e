"""What a head predicts. Importing this does not import torch."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from mtmodel.nn.label_scale import LabelScale
from mtmodel.tables.cells import class_key, natural_order

Threshold = float | Literal["auto"] | None  # None: the loss decides, as at a probability of 0.5


@dataclass(frozen=True)
class Labels:
    """One of the `classes`, any number of them, or with no classes a value from `low` to `high`."""

    classes: tuple[str, ...] = ()  # in the order of their numbers
    low: float = 0.0
    high: float = 1.0
    is_multilabel: bool = False
    has_positive: bool = False  # of two classes, the second is known to be the positive one
    weights: tuple[float, ...] = ()  # of each class, in the loss
    is_declared: bool = False  # the data file numbers its named classes
    threshold: Threshold = None
    scale: LabelScale | None = None  # on which a regression is learnt, if not its own
    scheme: str | None = None  # such as BIO, if the classes are tags that mark spans
    is_ranked: bool = False  # the values only order a query's candidates
    is_vocabulary: bool = False  # the classes are the encoder's tokens

    def as_learnt(self) -> "Labels":
        """As a loss sees them."""
        if self.scale is None:
            return self
        low, high = self.scale.apply(np.array([self.low, self.high])).tolist()
        return replace(self, low=low, high=high)

    def by_label(self, thresholds: list[float]) -> dict[str, float]:
        """Of two classes, the second has one."""
        return dict(zip(self.classes[-len(thresholds) :], thresholds, strict=True))

    @property
    def is_regression(self) -> bool:
        return not self.classes

    @property
    def are_ordered(self) -> bool:
        """Only classes that are numbers have a known order."""
        are_numbers = not any(natural_order(class_key(name))[0] for name in self.classes)
        return are_numbers or self.is_declared
