"""Texts as token ids: made once for a sweep, then cut and framed for each batch."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from mtmodel.data.task import Split, Task

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

_TEXTS_AT_ONCE = 8192  # the tokenizer's results are far larger than the ids that we keep


@dataclass(frozen=True)
class TokenColumn:
    """Whole texts with no special tokens, in flat arrays that processes can share."""

    ids: np.ndarray
    offsets: np.ndarray

    def __getitem__(self, row: int) -> np.ndarray:
        return self.ids[self.offsets[row] : self.offsets[row + 1]]

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)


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


@dataclass(frozen=True)
class TokenSplit:
    columns: tuple[TokenColumn, ...]
    targets: np.ndarray
    cls_id: int
    sep_id: int

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def row_lengths(self) -> np.ndarray:
        return np.sum([column.lengths for column in self.columns], axis=0)

    def sequences(self, rows: np.ndarray, together: bool, max_length: int) -> Sequences:
        """A pair is one sequence if `together`; else all first texts precede all second ones."""
        if together:
            first, second = self.columns
            framed = [_cut_pair(first[row], second[row], max_length - 3) for row in rows]
        else:
            framed = [(column[row][: max_length - 2],) for column in self.columns for row in rows]
        cls, sep = np.array([self.cls_id]), np.array([self.sep_id])
        pieces = []
        segment_lengths = np.zeros((len(framed), 2), dtype=np.int64)
        for index, texts in enumerate(framed):
            pieces.append(cls)
            for segment, text in enumerate(texts):
                pieces += [text, sep]
                segment_lengths[index, segment] = len(text) + 1
        segment_lengths[:, 0] += 1
        segments = np.repeat(np.tile([0, 1], len(framed)), segment_lengths.ravel())
        return Sequences(np.concatenate(pieces), segments, segment_lengths.sum(axis=1))

    def rows_cut(self, together: bool, max_length: int) -> int:
        if together:
            return int((self.row_lengths > max_length - 3).sum())
        longest = np.max([column.lengths for column in self.columns], axis=0)
        return int((longest > max_length - 2).sum())


@dataclass(frozen=True)
class TaskTokens:
    train: TokenSplit
    dev: TokenSplit


def tokenise(task: Task, tokenizer: "PreTrainedTokenizerFast") -> TaskTokens:
    return TaskTokens(_tokenise_split(task.train, tokenizer), _tokenise_split(task.dev, tokenizer))


def _tokenise_split(split: Split, tokenizer: "PreTrainedTokenizerFast") -> TokenSplit:
    columns = []
    for texts in split.texts:
        ids, lengths = [], [0]
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            encoded = tokenizer.backend_tokenizer.encode_batch_fast(
                texts[start : start + _TEXTS_AT_ONCE], add_special_tokens=False
            )
            lengths += map(len, encoded)
            ids.append(np.fromiter(itertools.chain(*(text.ids for text in encoded)), np.int32))
        columns.append(TokenColumn(np.concatenate(ids), np.cumsum(lengths)))
    return TokenSplit(tuple(columns), split.targets, tokenizer.cls_token_id, tokenizer.sep_token_id)


def _cut_pair(first: np.ndarray, second: np.ndarray, room: int) -> tuple[np.ndarray, ...]:
    """transformers' `longest_first`: the shorter text keeps up to half of the room."""
    shorter = min(len(first), len(second), room // 2)
    if len(first) <= len(second):
        return first[:shorter], second[: room - shorter]
    return first[: room - shorter], second[:shorter]
