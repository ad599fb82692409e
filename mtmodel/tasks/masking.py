"""Masked tokens: drawn anew for each training step, and one fixed word of each row for scoring."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Self, cast

import numpy as np

from mtmodel.common.errors import InputError
from mtmodel.nn.sequences import Sequences, spans
from mtmodel.tasks.examples import Drawn, Examples, ExampleSettings, Inputs
from mtmodel.tasks.tokens import Frame, TokenColumn, encodings
from mtmodel.tasks.windows import WindowedSplit
from mtmodel.tasks.words import LETTERS

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

    from mtmodel.nn.masked_lm import MaskedLm

LONGEST_WORD = 24  # characters; more of a word stay in view
_BYTES_IN_A_TOKEN = 4.5  # of English, with its spaces
_MASKED, _REPLACED = 0.8, 0.1  # of the chosen tokens, as in BERT; the others stay as they are


@dataclass(frozen=True)
class MaskedSplit(WindowedSplit):
    """Scoring masks the tokens that are read."""

    mask_id: int
    pieces: list[str]  # the text of each token of the vocabulary
    sizes: np.ndarray  # of each text, in bytes

    @staticmethod
    def of(
        texts: Sequence[str],
        column: TokenColumn,
        is_read: np.ndarray,
        targets: np.ndarray,
        tokenizer: "PreTrainedTokenizerFast",
    ) -> "MaskedSplit":
        frames, mask_id = Frame.both(tokenizer), mask_id_of(tokenizer)
        pieces, sizes = _pieces(tokenizer), _sizes(texts)
        return MaskedSplit((column,), targets, *frames, is_read, mask_id, pieces, sizes)

    def where(self, is_kept: np.ndarray) -> Self:
        return replace(super().where(is_kept), sizes=self.sizes[is_kept])

    def sequence_tokens(self, max_length: int) -> np.ndarray:
        return np.minimum(self.row_lengths + 2, max_length)

    def sequences(
        self, rows: np.ndarray, together: bool, max_length: int, swapped: np.ndarray | None = None
    ) -> Sequences:
        windows = super().sequences(rows, together, max_length)
        windows.ids[windows.is_read] = self.mask_id
        return windows


def mask_id_of(tokenizer: "PreTrainedTokenizerFast") -> int:
    if tokenizer.mask_token_id is None:
        raise InputError(
            "`kind: mlm` needs a mask token, which the encoder's tokenizer lacks. Name one as "
            "mask_token in its tokenizer_config.json, or choose another encoder."
        )
    return int(tokenizer.mask_token_id)


@lru_cache(maxsize=4)  # it takes a second for a large vocabulary
def _pieces(tokenizer: "PreTrainedTokenizerFast") -> list[str]:
    texts = tokenizer.backend_tokenizer.decode_batch([[at] for at in range(len(tokenizer))])
    return [text.removeprefix("##").strip() for text in texts]


def hidden_word(text: str) -> tuple[int, int]:
    """Where it starts and ends. It follows from the text alone, so every encoder gets the same."""
    found = LETTERS.search(text, zlib.crc32(text.encode()) % (len(text) or 1)) or LETTERS.search(
        text
    )
    start, end = found.span() if found else (0, len(text))
    return start, min(end, start + LONGEST_WORD)


def with_hidden_words(
    texts: Sequence[str], tokenizer: "PreTrainedTokenizerFast"
) -> tuple[TokenColumn, np.ndarray]:
    """The texts' tokens, and whether each is part of its text's hidden word."""
    firsts, lasts = [], []

    def each_text() -> Iterator[list[int]]:
        for text, own in zip(texts, encodings(texts, tokenizer, has_offsets=True), strict=True):
            start, end = hidden_word(text)
            # A character that the tokenizer drops, such as an accent, is in no token.
            tokens = [at for at in map(own.char_to_token, range(start, end)) if at is not None]
            firsts.append(min(tokens, default=0))
            lasts.append(max(tokens, default=0))
            yield own.ids

    column = TokenColumn.of(each_text()).filled(tokenizer)
    is_read = np.zeros(len(column.ids), dtype=bool)
    counts = np.subtract(lasts, firsts) + 1
    is_read[spans(column.offsets[:-1] + firsts, counts)] = True
    return column, is_read


def _sizes(texts: Sequence[str]) -> np.ndarray:
    return np.fromiter((len(text.encode()) for text in texts), np.int64)


def _windows(sizes: np.ndarray, max_length: int) -> np.ndarray:
    return np.maximum(np.rint(sizes / (_BYTES_IN_A_TOKEN * max_length)), 1).astype(np.int64)


class MaskedTexts(Examples):
    """A long text gives about as many windows as cover it. Each starts at a random token."""

    split: MaskedSplit
    takes_whole_rows = False

    def __init__(self, split: MaskedSplit, settings: ExampleSettings) -> None:
        super().__init__(split, settings)
        self.rows = self.rows.repeat(_windows(split.sizes, settings.max_length))

    @classmethod
    def per_row(cls, targets: np.ndarray, texts: Sequence[str], max_length: int) -> np.ndarray:
        return _windows(_sizes(texts), max_length)

    def draw(self, step: int, numbers: np.ndarray) -> Drawn:
        split, rows, random = self.split, self.rows[numbers], self.random("masks", step)
        offsets = split.columns[0].offsets
        whole = offsets[rows + 1] - offsets[rows]
        lengths = np.minimum(whole, split.single.room(self.settings.max_length))
        texts = split.framed(offsets[rows] + random.integers(whole - lengths + 1), lengths)
        share = cast("MaskedLm", self.settings.loss).mask_share
        counts = np.maximum(np.rint(share * lengths), 1).astype(int)
        tokens = spans(texts.starts + split.single.places[0], lengths)
        shuffled = np.argsort(np.arange(len(lengths)).repeat(lengths) + random.random(len(tokens)))
        chosen = tokens[shuffled[spans(lengths.cumsum() - lengths, counts)]]
        ids, luck = texts.ids.copy(), random.random(len(chosen))
        ids[chosen[luck < _MASKED]] = split.mask_id
        replaced = chosen[luck > 1 - _REPLACED]
        ids[replaced] = random.integers(len(split.pieces), size=len(replaced))
        texts = replace(texts, is_read=np.bincount(chosen, minlength=len(ids)) > 0)
        masked = replace(texts, ids=ids)

        def part(places: np.ndarray) -> tuple[Inputs, np.ndarray]:
            own = texts.take(places)
            return masked.take(self.repeated(places)), own.ids[own.is_read]

        return Drawn(len(chosen), part)
