"""An encoder's inputs on the host. Importing this does not import torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Sequences:
    """Encoder inputs laid end to end."""

    ids: np.ndarray
    segments: np.ndarray
    lengths: np.ndarray

    @staticmethod
    def join(parts: Sequence["Sequences"]) -> "Sequences":
        return Sequences(
            np.concatenate([part.ids for part in parts]),
            np.concatenate([part.segments for part in parts]),
            np.concatenate([part.lengths for part in parts]),
        )

    def take(self, numbers: np.ndarray) -> "Sequences":
        lengths = self.lengths[numbers]
        tokens = spans(self.starts[numbers], lengths)
        return Sequences(self.ids[tokens], self.segments[tokens], lengths)

    @cached_property
    def starts(self) -> np.ndarray:
        return self.lengths.cumsum() - self.lengths


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The indices of several ranges, one after the other."""
    ends = lengths.cumsum()
    return np.asarray((starts + lengths - ends).repeat(lengths) + np.arange(ends[-1]))
