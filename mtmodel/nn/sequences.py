"""An encoder's inputs on the host. Importing this does not import torch."""

from collections.abc import Sequence
from dataclasses import dataclass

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

    def take(self, numbers: np.ndarray, ends: np.ndarray) -> "Sequences":
        """`ends` is the running sum of the lengths."""
        lengths = self.lengths[numbers]
        tokens = np.repeat(ends[numbers] - lengths.cumsum(), lengths) + np.arange(lengths.sum())
        return Sequences(self.ids[tokens], self.segments[tokens], lengths)
