"""Texts as token ids: made once for a sweep, then cut and framed for each batch."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mtmodel.nn.sequences import Sequences, first_twins, spans

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

_TEXTS_AT_ONCE = 8192  # the tokenizer's results are far larger than the ids that we keep


@dataclass(frozen=True)
class TokenColumn:
    """Whole texts with no special tokens, in flat arrays that processes can share."""

    ids: np.ndarray
    offsets: np.ndarray

    @staticmethod
    def of(texts: Iterable[list[int]]) -> "TokenColumn":
        ids, offsets = array("i"), [0]
        for text in texts:
            ids.extend(text)
            offsets.append(len(ids))
        return TokenColumn(np.array(ids, np.int32), np.array(offsets))

    def filled(self, tokenizer: "PreTrainedTokenizerFast") -> "TokenColumn":
        """With the unknown token for each text that has none, such as a lone joiner."""
        lengths, unknown = self.lengths, tokenizer.unk_token_id or 0
        ids = np.insert(self.ids, self.offsets[:-1][lengths == 0], unknown)
        return TokenColumn(ids, np.append(0, np.maximum(lengths, 1).cumsum()))

    def first_twins(self) -> np.ndarray:
        return first_twins(self.ids, self.lengths)

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def where(self, is_kept: np.ndarray) -> "TokenColumn":
        lengths = self.lengths
        return TokenColumn(self.ids[is_kept.repeat(lengths)], np.cumsum([0, *lengths[is_kept]]))


@dataclass(frozen=True)
class Frame:
    """The special tokens that a tokenizer puts around one text, or around a pair."""

    ids: np.ndarray  # with one place that stands for each text
    segments: np.ndarray
    places: np.ndarray

    @staticmethod
    def of(tokenizer: "PreTrainedTokenizerFast", texts: int) -> "Frame":
        encoded = tokenizer.backend_tokenizer.encode("a", "a" if texts == 2 else None)
        owners = encoded.sequence_ids
        kept = [at for at, text in enumerate(owners) if text is None or owners.index(text) == at]
        places = [number for number, at in enumerate(kept) if owners[at] is not None]
        return Frame(
            np.array(encoded.ids)[kept], np.array(encoded.type_ids)[kept], np.array(places)
        )

    @staticmethod
    def both(tokenizer: "PreTrainedTokenizerFast") -> tuple["Frame", "Frame"]:
        return Frame.of(tokenizer, 1), Frame.of(tokenizer, 2)

    def room(self, max_length: int) -> int:
        return max_length - len(self.ids) + len(self.places)

    def around(self, lengths: np.ndarray) -> tuple[Sequences, np.ndarray]:
        """Sequences with room for texts of these lengths, [sequences, texts], and their starts."""
        widths = np.ones((len(lengths), len(self.ids)), dtype=np.int64)
        widths[:, self.places] = lengths
        slots = (np.arange(widths.size) % len(self.ids)).repeat(widths.ravel())
        starts = widths.cumsum().reshape(widths.shape)[:, self.places] - lengths
        return Sequences(self.ids[slots], self.segments[slots], widths.sum(axis=1)), starts


@dataclass(frozen=True)
class TokenSplit:
    columns: tuple[TokenColumn, ...]
    targets: np.ndarray
    single: Frame
    pair: Frame

    def __len__(self) -> int:
        return len(self.targets)

    def where(self, is_kept: np.ndarray) -> Self:
        columns = tuple(column.where(is_kept) for column in self.columns)
        return replace(self, columns=columns, targets=self.targets[is_kept])

    def of_column(self, number: int) -> Self:
        return replace(self, columns=(self.columns[number],))

    @property
    def output_counts(self) -> np.ndarray:
        """How many outputs the head gives for each row."""
        return np.ones(len(self), dtype=np.int64)

    @property
    def row_lengths(self) -> np.ndarray:
        return np.sum([column.lengths for column in self.columns], axis=0)

    def sequence_tokens(self, max_length: int) -> np.ndarray:
        """About how many tokens the encoder gets for each row."""
        return np.minimum(self.row_lengths + 1 + len(self.columns), max_length)

    def sequences(
        self, rows: np.ndarray, together: bool, max_length: int, swapped: np.ndarray | None = None
    ) -> Sequences:
        """A pair is one sequence if `together`; else all first texts precede all second ones.

        `swapped` is true for each row whose two texts change places.
        """

        def in_order(both: np.ndarray) -> np.ndarray:
            """[texts, rows], from the columns' order to the sequences', or back."""
            return both if swapped is None else np.where(swapped, both[::-1], both)

        sources = np.array([column.offsets[rows] for column in self.columns])
        lengths = in_order(np.array([each.offsets[rows + 1] for each in self.columns]) - sources)
        if together:
            lengths = _cut_pairs(lengths, self.pair.room(max_length))
            sequences, starts = self.pair.around(lengths.T)
        else:
            lengths = np.minimum(lengths, self.single.room(max_length))
            sequences, starts = self.single.around(lengths.reshape(-1, 1))
        starts = starts.T.reshape(lengths.shape)
        for column, source, start, length in zip(
            self.columns, sources, in_order(starts), in_order(lengths), strict=True
        ):
            sequences.ids[spans(start, length)] = column.ids[spans(source, length)]
        return sequences

    def rows_cut(self, together: bool, max_length: int) -> int:
        if together:
            return int((self.row_lengths > self.pair.room(max_length)).sum())
        longest = np.max([column.lengths for column in self.columns], axis=0)
        return int((longest > self.single.room(max_length)).sum())


@dataclass(frozen=True)
class TaskTokens:
    train: TokenSplit
    dev: TokenSplit
    dev_blocks: np.ndarray  # rows of one text or group are in one block
    dev_folds: np.ndarray | None = None  # under cross-validation
    is_pooled: bool = False  # the train rows are the dev rows

    def of_fold(self, fold: int) -> "TaskTokens":
        """What one trial trains and is scored on."""
        if self.dev_folds is None:
            return self
        is_scored = self.dev_folds == fold
        train = self.train.where(~is_scored) if self.is_pooled else self.train
        return TaskTokens(train, self.dev.where(is_scored), self.dev_blocks[is_scored])


def tokenise_texts(
    texts: Sequence[Sequence[str]],
    tokenizer: "PreTrainedTokenizerFast",
    targets: np.ndarray | None = None,
) -> TokenSplit:
    """`texts` is one column, or two for pairs."""
    columns = tuple(token_column(column, tokenizer) for column in texts)
    targets = np.zeros(len(texts[0])) if targets is None else targets
    return TokenSplit(columns, targets, *Frame.both(tokenizer))


def token_column(texts: Sequence[str], tokenizer: "PreTrainedTokenizerFast") -> TokenColumn:
    return TokenColumn.of(each.ids for each in encodings(texts, tokenizer))


def encodings(
    texts: Sequence[str], tokenizer: "PreTrainedTokenizerFast", has_offsets: bool = False
) -> Iterator[Any]:
    backend = tokenizer.backend_tokenizer
    encode = backend.encode_batch if has_offsets else backend.encode_batch_fast
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        yield from encode(texts[start : start + _TEXTS_AT_ONCE], add_special_tokens=False)


def _cut_pairs(lengths: np.ndarray, room: int) -> np.ndarray:
    """transformers' `longest_first`: the shorter text keeps up to half of the room."""
    shorter = np.minimum(lengths.min(axis=0), room // 2)
    most = np.array([shorter, room - shorter])
    return np.asarray(np.minimum(lengths, np.where(lengths[0] <= lengths[1], most, most[::-1])))
