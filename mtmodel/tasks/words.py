"""Words: where they lie in running text, and their tokens."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import regex

from mtmodel.nn.sequences import spans
from mtmodel.tasks.tokens import TokenColumn, token_column

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"  # in these scripts, a character counts as a word
_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}_]--[{_UNSPACED}]]"
# An address; letters, with a mark that belongs to them or with decimals; or any other character.
_WORD = regex.compile(
    rf"""https?://\S*[^\s.,;:!?)"']
    |(?:(?<!\w)[@\#]|(?<=\w)['\N{{RIGHT SINGLE QUOTATION MARK}}])?{_LETTER}+(?:(?<=\d)[.,]\d+)*
    |(?=\S)\X""",
    regex.V1 | regex.VERBOSE,
)
LETTERS = regex.compile(rf"(?<!{_LETTER}){_LETTER}+|[{_UNSPACED}]", regex.V1)


def word_places(text: str) -> list[tuple[int, int]]:
    """Each word's first character, and the one after its last."""
    return [found.span() for found in _WORD.finditer(text)]


def word_tokens(
    sentences: Sequence[Sequence[str]], tokenizer: "PreTrainedTokenizerFast"
) -> tuple[TokenColumn, np.ndarray]:
    """The sentences' tokens, and whether each is the first of a word. Every word has one."""
    known: dict[str, int] = {}
    words = (known.setdefault(word, len(known)) for word in itertools.chain(*sentences))
    numbers = np.fromiter(words, np.int64)
    # After a space, as RoBERTa's kin have other tokens for the middle of a word.
    pieces = token_column([f" {word}" for word in known], tokenizer).filled(tokenizer)
    lengths = pieces.lengths[numbers]
    starts = np.append(0, lengths.cumsum())
    is_first = np.zeros(starts[-1], dtype=bool)
    is_first[starts[:-1]] = True
    offsets = starts[np.cumsum([0, *map(len, sentences)])]
    return TokenColumn(pieces.ids[spans(pieces.offsets[numbers], lengths)], offsets), is_first
