"""Span F1 and accuracy, from rows of tags' codes."""

from dataclasses import dataclass

import numpy as np

from mtmodel.tasks.breakdown import Breakdown, Confusion
from mtmodel.tasks.metrics import Metric, by_block, f1_of_each, most_common, ratio
from mtmodel.tasks.tags import NO_WORD, OUTSIDE, UNLABELLED, Spans, TagSet


@dataclass(frozen=True)
class _Marked:
    """The predicted or the true spans."""

    rows: np.ndarray
    types: np.ndarray
    partners: np.ndarray  # the type that the other side gives the same words, or -1

    @staticmethod
    def both(found: np.ndarray, wanted: np.ndarray) -> tuple["_Marked", "_Marked"]:
        is_word = wanted != NO_WORD
        lengths, true = is_word.sum(axis=1), wanted[is_word]
        predicted = np.where(true == UNLABELLED, OUTSIDE, found[is_word])
        first, second = Spans.of(predicted, lengths), Spans.of(true, lengths)
        rows = np.arange(len(wanted)).repeat(lengths)
        return (
            _Marked(rows[first.firsts], first.types, first.partners(second)),
            _Marked(rows[second.firsts], second.types, second.partners(first)),
        )


def _span_sums(found: np.ndarray, wanted: np.ndarray, blocks: np.ndarray, count: int) -> np.ndarray:
    predicted, true = _Marked.both(found, wanted)
    tallies = true.rows[true.partners == true.types], predicted.rows, true.rows
    return np.stack([np.bincount(blocks[e], minlength=count) for e in tallies], 1).astype(float)


def _word_sums(found: np.ndarray, wanted: np.ndarray, blocks: np.ndarray, count: int) -> np.ndarray:
    is_labelled = wanted >= OUTSIDE
    hits = (found == wanted) & is_labelled
    return by_block([hits.sum(axis=1), is_labelled.sum(axis=1)], blocks, count)


SPAN_F1 = Metric(
    _span_sums, lambda sums: f1_of_each(sums)[..., 0], guess=lambda rows: np.zeros_like(rows[0])
)
WORD_ACCURACY = Metric(
    _word_sums,
    lambda sums: ratio(sums[..., 0], sums[..., 1]),
    is_share=True,
    guess=lambda rows: np.full_like(rows[0], most_common(rows[rows >= OUTSIDE])),
)


def tag_breakdown(
    tags: TagSet, found: np.ndarray, wanted: np.ndarray, blocks: np.ndarray
) -> Breakdown:
    """By the type of span if the tags mark spans, and else by tag."""
    if tags.marks_spans:
        names, unit = tags.types, "spans"
        predicted, true = _Marked.both(found, wanted)
        meaning = (
            "The spans of each type, by the type predicted for just those words; (none) is for "
            "spans that were missed, made up, or given other bounds."
        )
    else:
        names, unit, is_labelled = list(tags.tags), "words", wanted >= OUTSIDE
        rows, (first, second) = (
            np.nonzero(is_labelled)[0],
            (tags.numbers(each[is_labelled]) for each in (found, wanted)),
        )
        predicted, true = _Marked(rows, first, second), _Marked(rows, second, first)
        meaning = "The words of each tag, by what was predicted for them."
    sums = np.zeros((3, int(blocks.max()) + 1, len(names)))
    np.add.at(sums[0], (blocks[true.rows], true.types), true.partners == true.types)
    for total, own in zip(sums[1:], (predicted, true), strict=True):
        np.add.at(total, (blocks[own.rows], own.types), 1)
    counts = np.zeros((len(names) + tags.marks_spans,) * 2, dtype=np.int64)
    np.add.at(counts, (true.types, true.partners), 1)
    np.add.at(counts[-1], (predicted.types[predicted.partners < 0]), 1)
    return Breakdown(names, sums, Confusion(counts, meaning), unit=unit)
