"""A tag for each word. A target is a row of the tags' codes, padded to the longest sentence."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from mtmodel.common.errors import InputError, excerpt
from mtmodel.nn.labels import Labels
from mtmodel.tables.cells import LabelCells
from mtmodel.tables.table import Table
from mtmodel.tables.words import words_of
from mtmodel.tasks.breakdown import Breakdown
from mtmodel.tasks.calibration import calibrate
from mtmodel.tasks.classes import ClassCounts, class_numbers, find_classes, row_weights
from mtmodel.tasks.examples import Drawn, Examples, ExampleSettings, Inputs
from mtmodel.tasks.keys import TaskKeys
from mtmodel.tasks.kind import KINDS, Kind, Prediction, Predictions, Reader
from mtmodel.tasks.metrics import Metric, is_constant
from mtmodel.tasks.tag_cells import require_room, tag_cells, with_sentences
from mtmodel.tasks.tag_metrics import SPAN_F1, WORD_ACCURACY, tag_breakdown
from mtmodel.tasks.tags import NO_WORD, OUTSIDE, UNLABELLED, Spans, TagSet, best_tags, find_scheme
from mtmodel.tasks.tokens import Frame, TokenSplit
from mtmodel.tasks.windows import WindowedSplit
from mtmodel.tasks.words import word_places, word_tokens

if TYPE_CHECKING:
    from torch import Tensor
    from transformers import PreTrainedTokenizerFast

    from mtmodel.nn.losses import Loss

_MOST_WORDS_SHOWN = 30


@dataclass(frozen=True)
class Tagged(Prediction):
    """Its label has a tag for each word."""

    words: list[str]
    spans: list[dict[str, Any]]  # label, text, start, end, probability


class _Sentences(Examples):
    takes_whole_rows = False

    def __init__(self, split: WindowedSplit, settings: ExampleSettings) -> None:
        is_read, codes = split.is_read.copy(), split.targets[split.targets != NO_WORD]
        is_read[is_read] = codes != UNLABELLED
        super().__init__(replace(split, is_read=is_read), settings)
        self._tags = TagSet.of(settings.loss.labels.classes)

    def draw(self, step: int, numbers: np.ndarray) -> Drawn:
        def part(places: np.ndarray) -> tuple[Inputs, np.ndarray]:
            codes = self.split.targets[rows := numbers[places]]
            inputs = self.split.sequences(self.repeated(rows), False, self.settings.max_length)
            return inputs, self._tags.numbers(codes[codes >= OUTSIDE])

        return Drawn(int((self.split.targets[numbers] >= OUTSIDE).sum()), part)


class Tagging(Kind):
    metrics: ClassVar[Mapping[str, Metric]] = {"span_f1": SPAN_F1, "accuracy": WORD_ACCURACY}
    shown_if_chosen = ("span_f1",)
    keys = ("class_weights", "tag_names")
    texts = range(1, 2)
    layout = "words"
    ignores = ("pooling",)

    def prepared(self, spec: TaskKeys, table: Table) -> Table:
        return with_sentences(table, spec.text[0][0])

    def read_labels(self, spec: TaskKeys, table: Table) -> LabelCells:
        names = table.class_names.get(spec.label[0]) or spec.tag_names or ()
        return tag_cells(table, spec.text[0][0], spec.label[0], names, spec.skip_labels)

    def train_file_keys(self, spec: TaskKeys, train: LabelCells) -> dict[str, Any]:
        tags = TagSet.of([*find_classes(_labelled(train)).values()])
        if tags.marks_spans and tags.strays and spec.metric != "accuracy":
            stray = tags.strays[0]
            row = next(at for at, cell in enumerate(train.cells) if stray in (cell or ()))
            raise InputError(
                f"{train.place(row)}: this sentence has the tag {excerpt(stray)}, where the others "
                "are O or start with B- or I-. Mend it, list it in the task's `skip_labels`, or "
                "use `metric: accuracy`."
            )
        return {
            "metric": spec.metric or ("span_f1" if tags.marks_spans else "accuracy"),
            "tag_names": spec.tag_names or list(train.declared) or None,
        }

    def find_labels(self, spec: TaskKeys, train: LabelCells) -> Labels:
        spellings = find_classes(_labelled(train))
        labels = Labels(tuple(spellings.values()))
        tags, targets = TagSet.of(labels.classes), self.targets(spec, labels, train, np.zeros(0))[0]
        if (tags.marks_spans and not tags.strays) or spec.metric == "span_f1":
            is_word = targets != NO_WORD
            labels = replace(labels, scheme=find_scheme(targets[is_word], is_word.sum(axis=1)))
        counts = np.array([*self.summary(labels.classes, targets)["labels"].values()])
        return self.with_label_keys(spec, labels, ClassCounts(train.file, 0, [*spellings], counts))

    def with_label_keys(self, spec: TaskKeys, labels: Labels, train: ClassCounts) -> Labels:
        words = replace(train, rows=int(train.counts.sum()))
        return replace(labels, weights=row_weights(spec.class_weights, words))

    def targets(
        self, spec: TaskKeys, labels: Labels, cells: LabelCells, groups: np.ndarray
    ) -> tuple[np.ndarray, Counter[str]]:
        require_room(cells)
        numbers, unseen = class_numbers(_labelled(cells), labels.classes)
        tags = TagSet.of([*labels.classes, *unseen])
        is_labelled = np.fromiter(map(bool, itertools.chain(*filter(None, cells.cells))), bool)
        codes = np.full(len(is_labelled), UNLABELLED, np.int16)
        codes[is_labelled] = tags.codes[numbers]
        targets = _in_rows(codes, np.array([len(cell or ()) for cell in cells.cells]))
        others = zip(unseen, tags.codes[len(labels.classes) :], strict=True)
        return targets, Counter({tag: int((targets == c).any(axis=1).sum()) for tag, c in others})

    def train_remarks(self, spec: TaskKeys, labels: Labels, train: LabelCells) -> list[str]:
        if all(map(str.isdecimal, labels.classes)):
            return ["its tags are numbers, which mark no spans; `tag_names` gives them names"]
        return []

    def why_unscorable(self, targets: np.ndarray) -> str | None:
        return "every word has the same tag" if self.is_constant(targets) else None

    def is_constant(self, values: np.ndarray) -> bool:
        return is_constant(values[values >= OUTSIDE])

    def tokenise(
        self, texts: list[list[str]], tokenizer: "PreTrainedTokenizerFast", targets: np.ndarray
    ) -> TokenSplit:
        return _tokens([*map(words_of, texts[0])], tokenizer, targets)

    def default_loss(self, labels: Labels, is_similarity: bool) -> str:
        return "ce"

    def examples(self, loss: "Loss") -> type[Examples]:
        return _Sentences

    def decode(self, loss: "Loss", outputs: "Tensor", split: TokenSplit) -> Predictions:
        numbers = _best(loss, outputs, split.output_counts)
        codes = np.full_like(split.targets, NO_WORD)
        codes[split.targets != NO_WORD] = TagSet.of(loss.labels.classes).codes[numbers]
        return Predictions(codes)

    def decode_dev(
        self, loss: "Loss", outputs: "Tensor", metric: str, split: TokenSplit, blocks: np.ndarray
    ) -> Predictions:
        codes, tags = split.targets[split.targets != NO_WORD], TagSet.of(loss.labels.classes)
        is_known = np.isin(codes, tags.codes)
        calibrate(loss, outputs[np.flatnonzero(is_known)], tags.numbers(codes[is_known]))
        return self.decode(loss, outputs, split)

    def predict(self, given: Sequence[Sequence[Any]], reader: Reader) -> list[Prediction]:
        """Offsets are those of a raw text, or of a list of words with a space between them."""
        texts = [each if isinstance(each, str) else " ".join(each) for each in given[0]]
        places = [word_places(e) if isinstance(e, str) else _end_to_end(e) for e in given[0]]
        words = [[text[a:b] for a, b in own] for text, own in zip(texts, places, strict=True)]
        split, labels = _tokens(words, reader.tokenizer, np.zeros(len(words))), reader.loss.labels
        lengths, outputs = split.output_counts, reader.outputs(split)
        numbers = _best(reader.loss, outputs, lengths)
        chances = reader.loss.calibrated_probabilities(outputs)[np.arange(len(numbers)), numbers]
        tags, starts = TagSet.of(labels.classes), (lengths.cumsum() - lengths).tolist()
        spelt, sure = [labels.classes[at] for at in numbers.tolist()], chances.tolist()
        found = [
            Tagged(spelt[start : start + len(own)], {}, own, [])
            for start, own in zip(starts, words, strict=True)
        ]
        spans, names = Spans.of(tags.codes[numbers], lengths), tags.types
        if not labels.scheme:  # each word is a span of its own
            each_word = np.flatnonzero(tags.codes[numbers] != OUTSIDE)
            spans, names = Spans(each_word, each_word, numbers[each_word]), [*labels.classes]
        rows = np.arange(len(words)).repeat(lengths)[spans.firsts]
        for row, first, last, at in np.column_stack([rows, *vars(spans).values()]).tolist():
            start, end = places[row][first - starts[row]][0], places[row][last - starts[row]][1]
            span = {"label": names[at], "text": texts[row][start:end], "start": start, "end": end}
            found[row].spans.append(span | {"probability": min(sure[first : last + 1])})
        return [*found]

    def spell(self, classes: Sequence[str], values: np.ndarray) -> list[Any]:
        names = dict(zip(TagSet.of(classes).codes.tolist(), classes, strict=True))
        return [[names.get(code) for code in row[row != NO_WORD].tolist()] for row in values]

    def as_cell(self, label: Any, separator: str | None) -> object:
        return " ".join(label)

    def contrast(self, text: str, label: Any, prediction: Any) -> tuple[Any, Any]:
        rows = zip(words_of(text), label, prediction, strict=True)
        wrong = [row for row in rows if row[1] not in (None, row[2])][:_MOST_WORDS_SHOWN]
        true, predicted = (" ".join(f"{row[0]}/{row[at]}" for row in wrong) for at in (1, 2))
        return true, predicted

    def summary(self, classes: Sequence[str], targets: np.ndarray) -> dict[str, Any]:
        tags, is_word = TagSet.of(classes), targets != NO_WORD
        counts = np.bincount(tags.numbers(targets[targets >= OUTSIDE]), minlength=len(classes))
        counted = {"words": int(is_word.sum())}
        if tags.marks_spans:
            counted["spans"] = len(Spans.of(targets[is_word], is_word.sum(axis=1)).types)
        if unlabelled := int((targets == UNLABELLED).sum()):
            counted["unlabelled words"] = unlabelled
        return {"labels": dict(zip(classes, counts.tolist(), strict=True)), "counts": counted}

    def error_sizes(self, predictions: Predictions, targets: np.ndarray) -> np.ndarray:
        return np.asarray(((predictions.values != targets) & (targets >= OUTSIDE)).sum(axis=1))

    def breakdown(
        self, classes: Sequence[str], values: np.ndarray, targets: np.ndarray, blocks: np.ndarray
    ) -> Breakdown:
        return tag_breakdown(TagSet.of(classes), values, targets, blocks)


def _labelled(labels: LabelCells) -> LabelCells:
    return replace(labels, cells=[cell and tuple(filter(None, cell)) for cell in labels.cells])


def _in_rows(codes: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    rows = np.full((len(lengths), lengths.max()), NO_WORD, codes.dtype)
    rows[np.arange(rows.shape[1]) < lengths[:, None]] = codes
    return rows


def _tokens(
    sentences: Sequence[Sequence[str]], tokenizer: "PreTrainedTokenizerFast", targets: np.ndarray
) -> WindowedSplit:
    """A word's first token stands for it."""
    column, is_first = word_tokens(sentences, tokenizer)
    return WindowedSplit((column,), targets, *Frame.both(tokenizer), is_first)


def _best(loss: "Loss", outputs: "Tensor", lengths: np.ndarray) -> np.ndarray:
    """The number of each word's tag. No temperature would change which tags are likeliest."""
    chances, labels = loss.probabilities(outputs).numpy(), loss.labels
    return best_tags(np.log(chances + 1e-300), lengths, TagSet.of(labels.classes), labels.scheme)


def _end_to_end(words: Sequence[str]) -> list[tuple[int, int]]:
    places, start = [], 0
    for word in words:
        places.append((start, start + len(word)))
        start += len(word) + 1
    return places


KINDS.register("tagging")(Tagging())
