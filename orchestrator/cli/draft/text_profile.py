"""How much text a task has, and in which language, judged with no tokenizer."""

import functools
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import regex
from py3langid.langid import MODEL_FILE, LanguageIdentifier

from mtmodel.tasks.folds import PLENTY

_SAMPLED = 1000  # rows
_IDENTIFIED = 300  # texts
_MOST_CHARACTERS = 8000  # of a text; the rest is taken to be like them
# On English, RoBERTa's and BERT's counts are within a tenth of this one's.
_TOKEN = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]|[\p{L}\p{M}]{1,7}|\p{N}{1,3}|\S")
_ENGLISH = ("en", "pcm", "zxx")  # informal English often passes for Pidgin; zxx is no language
_FOREIGN_SHARE = 0.1


@dataclass(frozen=True)
class TextProfile:
    train: int  # rows
    dev: int
    sample: list[list[str]]  # each row's texts

    @staticmethod
    def of(columns: Sequence[Sequence[str]], train: int, dev: int) -> "TextProfile":
        count = len(columns[0])
        rows = random.Random(0).sample(range(count), min(count, _SAMPLED))
        sample = [[column[row] for column in columns] for row in rows]
        return TextProfile(max(train, 1), dev, sample or [[""]])

    @property
    def rows(self) -> int:
        return self.train + self.dev

    def split(self, folds: int) -> tuple[int, int]:
        """The rows that one trial trains on, and those that it scores."""
        if folds == 1 or self.dev >= PLENTY:
            return self.train, self.dev // folds
        return self.rows - self.rows // folds, self.rows // folds

    @cached_property
    def tokens(self) -> np.ndarray:
        """Of each sampled row, with the special ones."""
        return np.array([sum(_count_tokens(text) + 2 for text in row) for row in self.sample])

    @cached_property
    def foreign_language(self) -> str | None:
        """The commonest but English, if it matters. Short texts tell theirs only together."""
        texts = [text[:300] for row in self.sample for text in row][:_IDENTIFIED]
        found = [*map(_identifier().classify, texts)]
        others = Counter(name for name, chance in found if name not in _ENGLISH and chance > 0.5)
        if others.total() >= _FOREIGN_SHARE * len(texts):
            return str(others.most_common(1)[0][0])
        name, chance = _identifier().classify(" ".join(texts))
        return name if name not in _ENGLISH and chance > 0.5 else None


def _count_tokens(text: str) -> float:
    return len(_TOKEN.findall(text[:_MOST_CHARACTERS])) * max(len(text) / _MOST_CHARACTERS, 1)


@functools.cache
def _identifier() -> LanguageIdentifier:
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
