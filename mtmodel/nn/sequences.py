"""An encoder's inputs on the host. Importing this does not import torch."""

import itertools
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
    is_read: np.ndarray | None = None  # for each token, where a head reads tokens and pools none

    @staticmethod
    def join(parts: Sequence["Sequences"]) -> "Sequences":
        marks = [part.is_read for part in parts if part.is_read is not None]
        return Sequences(
            np.concatenate([part.ids for part in parts]),
            np.concatenate([part.segments for part in parts]),
            np.concatenate([part.lengths for part in parts]),
            np.concatenate(marks) if len(marks) == len(parts) else None,
        )

    def take(self, numbers: np.ndarray) -> "Sequences":
        lengths = self.lengths[numbers]
        tokens = spans(self.starts[numbers], lengths)
        is_read = None if self.is_read is None else self.is_read[tokens]
        return Sequences(self.ids[tokens], self.segments[tokens], lengths, is_read)

    @cached_property
    def read_counts(self) -> np.ndarray:
        """How many vectors a head gets of each sequence."""
        if self.is_read is None:
            return np.ones_like(self.lengths)
        return np.add.reduceat(self.is_read, self.starts, dtype=np.int64)

    @cached_property
    def starts(self) -> np.ndarray:
        return self.lengths.cumsum() - self.lengths


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The indices of several ranges, one after the other."""
    ends = lengths.cumsum()
    return np.asarray((starts + lengths - ends).repeat(lengths) + np.arange(lengths.sum()))


def first_twins(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """For each of the runs that are laid end to end, the number of the first that equals it."""
    content, ends = values.tobytes(), (values.strides[0] * lengths.cumsum()).tolist()
    firsts: dict[bytes, int] = {}
    runs = enumerate(itertools.pairwise([0, *ends]))
    return np.array([firsts.setdefault(content[start:end], at) for at, (start, end) in runs])
