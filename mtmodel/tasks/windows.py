"""Texts of which a head reads chosen tokens. One that is too long is cut into several windows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mtmodel.nn.sequences import Sequences, spans
from mtmodel.tasks.tokens import TokenSplit


@dataclass(frozen=True)
class WindowedSplit(TokenSplit):
    is_read: np.ndarray  # for each token of its one column

    def where(self, is_kept: np.ndarray) -> Self:
        is_read = self.is_read[is_kept.repeat(self.row_lengths)]
        return replace(super().where(is_kept), is_read=is_read)

    @property
    def output_counts(self) -> np.ndarray:
        return np.diff(np.append(0, self.is_read.cumsum())[self.columns[0].offsets])

    def sequence_tokens(self, max_length: int) -> np.ndarray:
        return self.row_lengths + 2

    def rows_cut(self, together: bool, max_length: int) -> int:
        return 0

    def sequences(
        self, rows: np.ndarray, together: bool, max_length: int, swapped: np.ndarray | None = None
    ) -> Sequences:
        """Each row's windows, of about one size, less those in which nothing is read."""
        offsets = self.columns[0].offsets
        lengths = offsets[rows + 1] - offsets[rows]
        counts = np.maximum(-(-lengths // self.single.room(max_length)), 1)
        numbers, of, whole = (
            spans(0 * counts, counts),
            counts.repeat(counts),
            lengths.repeat(counts),
        )
        starts, ends = (whole * at // of for at in (numbers, numbers + 1))
        windows = self.framed(offsets[rows].repeat(counts) + starts, ends - starts)
        return (
            windows
            if windows.read_counts.all()
            else windows.take(np.flatnonzero(windows.read_counts))
        )

    def framed(self, starts: np.ndarray, lengths: np.ndarray) -> Sequences:
        """These ranges of the column's tokens, each between the tokenizer's special ones."""
        sequences, places = self.single.around(lengths[:, None])
        into, source = spans(places[:, 0], lengths), spans(starts, lengths)
        is_read = np.zeros(len(sequences.ids), dtype=bool)
        sequences.ids[into], is_read[into] = self.columns[0].ids[source], self.is_read[source]
        return replace(sequences, is_read=is_read)
