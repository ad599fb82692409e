"""An export's outputs beside our own, on dev rows and on texts made of the vocabulary."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor

from mtmodel.inference.formats.source import Source
from mtmodel.tables.words import words_of
from mtmodel.tasks.kinds import KINDS
from mtmodel.tasks.tokens import TokenSplit

TOLERANCE = 1e-4
_DEV_ROWS = 64
_WORDS_IN_PROBES = (1, 2, 3, 5, 8, 13, 21)
_AWKWARD = "Déjà vu, ISN'T it?  3.5% 東京"


@dataclass(frozen=True)
class Agreement:
    rows: int
    difference: float  # the largest, in the task's unit


def check_rows(source: Source) -> list[Any]:
    """As `predict` takes them."""
    tokenizer, random = source.tokenizer, np.random.default_rng(0)
    ids = random.integers(len(tokenizer), size=(2000, 1)).tolist()
    words = [each.strip() for each in tokenizer.backend_tokenizer.decode_batch(ids)]
    words = [each for each in words if each.isalnum()] or ["a"]
    sizes = *_WORDS_IN_PROBES, source.max_length, 2 * source.max_length
    probes = [*(" ".join(random.choice(words, size)) for size in sizes), _AWKWARD]
    columns = [probes, probes[::-1]] if source.config.pair else [probes]
    if source.dev:
        picked = random.permutation(len(source.dev.targets))[:_DEV_ROWS].tolist()
        for column, texts in zip(columns, source.dev.texts, strict=True):
            column += [texts[row].strip() for row in picked]
    if source.reads_tokens:
        return [row for text in columns[0] if (row := _in_one_window(source, text))]
    return [*zip(*columns, strict=True)] if source.config.pair else columns[0]


def _in_one_window(source: Source, text: str) -> list[str] | str:
    """Its first words, or those with a mask. `predict` would go on in a second window."""
    encode = source.tokenizer.backend_tokenizer.encode
    words = [each for each in words_of(text) if encode(each, add_special_tokens=False).ids]
    words = words[: source.max_length]
    while words:
        masked = [*words[: len(words) // 2], source.tokenizer.mask_token, *words[len(words) // 2 :]]
        row = " ".join(masked) if source.labels.is_vocabulary else " " + " ".join(words)
        if len(encode(row).ids) <= source.max_length:
            return row if source.labels.is_vocabulary else words
        words = words[: len(words) // 2]
    return ""


def agreement(source: Source, rows: Sequence[Any], found: np.ndarray) -> Agreement:
    wanted = _own_outputs(source, rows)
    if source.labels.is_vocabulary:  # we keep the likeliest token alone
        ids, wanted = wanted[:, 0].astype(int), wanted[:, 1:].repeat(2, axis=1)
        found = np.column_stack([found[np.arange(len(ids)), ids], found.max(axis=1)])
    if found.shape != wanted.shape:
        return Agreement(len(rows), np.inf)
    unit = np.maximum(np.abs(wanted), 1) if source.labels.is_ranked else source.unit
    return Agreement(len(rows), float((np.abs(found - wanted) / unit).max()))


def _own_outputs(source: Source, rows: Sequence[Any]) -> np.ndarray:
    if not source.reads_tokens:
        found = source.predictor.predict(source.task, rows)
        if source.gives_value:
            return np.array([[each.label] for each in found])
        return np.array([[*each.probabilities.values()] for each in found])
    reader, seen = source.predictor.reader(source.task), []

    def record(split: TokenSplit) -> Tensor:
        seen.append(reader.outputs(split))
        return seen[-1]

    KINDS[source.config.kind].predict([rows], replace(reader, outputs=record))
    (outputs,) = seen
    if source.labels.is_vocabulary:
        return outputs.numpy()
    return reader.loss.calibrated_probabilities(outputs).numpy()
