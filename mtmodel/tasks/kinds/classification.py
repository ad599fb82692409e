"""One class for each row. A target is the class's number."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from mtmodel.common.errors import InputError
from mtmodel.nn.labels import Labels, Threshold
from mtmodel.tables.cells import LabelCells, class_key, named_classes
from mtmodel.tables.table import Table
from mtmodel.tasks.breakdown import Breakdown, Confusion, by_class
from mtmodel.tasks.classes import (
    ClassCounts,
    class_numbers,
    find_classes,
    known_class,
    row_weights,
)
from mtmodel.tasks.keys import TaskKeys
from mtmodel.tasks.kind import KINDS, Predictions
from mtmodel.tasks.metrics import Metric, f1_of_each, ratio, share_of
from mtmodel.tasks.thresholds import (
    ThresholdedKind,
    best_for_whole_rows,
    best_threshold,
    resolved_threshold,
)

_PLAINLY_POSITIVE = ("1", "+1", "true", "yes", "y", "pos", "positive")


def _confusion(found: np.ndarray, wanted: np.ndarray, blocks: np.ndarray, count: int) -> np.ndarray:
    """For each class: its rows that were hit, predicted, and true."""
    classes = int(max(found.max(initial=1), wanted.max(initial=1))) + 1
    cells = [blocks.astype(np.int64) * classes + each.astype(np.int64) for each in (found, wanted)]
    tallies = [cells[0][found == wanted], *cells]
    return np.hstack(
        [np.bincount(each, minlength=count * classes).reshape(count, -1) for each in tallies]
    ).astype(np.float64)


def _macro_f1(sums: np.ndarray) -> np.ndarray:
    """Over the classes that are true or predicted somewhere, as in scikit-learn."""
    _, predicted, true = np.split(sums, 3, axis=-1)
    return ratio(f1_of_each(sums).sum(axis=-1), (predicted + true > 0).sum(axis=-1))


def _matthews(sums: np.ndarray) -> np.ndarray:
    hits, predicted, true = np.split(sums, 3, axis=-1)
    rows = true.sum(axis=-1)
    spreads = [rows**2 - np.square(each).sum(axis=-1) for each in (predicted, true)]
    agreement = hits.sum(axis=-1) * rows - (predicted * true).sum(axis=-1)
    return ratio(agreement, np.sqrt(spreads[0] * spreads[1]))


class Classification(ThresholdedKind):
    metrics: ClassVar[Mapping[str, Metric]] = {
        "accuracy": share_of(np.equal),
        "f1": Metric(_confusion, lambda sums: f1_of_each(sums)[..., 1], guess=lambda _: 1),
        "macro_f1": Metric(_confusion, _macro_f1),
        "matthews": Metric(_confusion, _matthews, is_correlation=True),
    }
    shown_if_chosen = ("f1",)  # it is that of one class
    keys = ("positive", "class_weights", "threshold")

    def read_labels(self, spec: TaskKeys, table: Table) -> LabelCells:
        names = table.class_names.get(spec.label[0])
        return named_classes(super().read_labels(spec, table), names, spec.skip_labels)

    def find_labels(self, spec: TaskKeys, train: LabelCells) -> Labels:
        spellings = find_classes(train)
        positive = _positive(spec, list(spellings), train)
        keys = sorted(spellings, key=lambda key: key == positive)
        labels = Labels(
            classes=tuple(spellings[key] for key in keys),
            has_positive=positive is not None,
            is_declared=bool(train.declared),
        )
        return self.with_label_keys(spec, labels, ClassCounts.of(train, keys))

    def with_label_keys(self, spec: TaskKeys, labels: Labels, train: ClassCounts) -> Labels:
        weights = row_weights(spec.class_weights, train)
        return replace(
            labels, weights=weights, threshold=_threshold(spec, train, labels.has_positive)
        )

    def targets(
        self, spec: TaskKeys, labels: Labels, cells: LabelCells, groups: np.ndarray
    ) -> tuple[np.ndarray, Counter[str]]:
        numbers, unseen = class_numbers(cells, labels.classes)
        return numbers.astype(np.float64), unseen

    def default_loss(self, labels: Labels, is_similarity: bool) -> str:
        return "ce" if len(labels.classes) > 2 else super().default_loss(labels, is_similarity)

    def fit_thresholds(self, metric: str, chances: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        if metric == "accuracy":
            return np.array([best_for_whole_rows(chances, wanted)])
        rows, true = len(wanted), wanted.sum()

        def gain(hits: np.ndarray, predicted: np.ndarray) -> np.ndarray:
            sums = (
                rows - predicted - true + hits,
                hits,
                rows - predicted,
                predicted,
                rows - true,
                true,
            )
            return self.metrics[metric].value(np.stack(np.broadcast_arrays(*sums), axis=-1))

        return np.array([best_threshold(chances, wanted, gain)])

    def predictions(self, values: np.ndarray, probabilities: np.ndarray) -> Predictions:
        values = values.ravel().astype(np.int16)
        confidence = probabilities[np.arange(len(values)), values]
        return Predictions(values, (255 * confidence).round().astype(np.uint8), probabilities)

    def spell(self, classes: Sequence[str], values: np.ndarray) -> list[Any]:
        return [classes[int(value)] for value in values]

    def summary(self, classes: Sequence[str], targets: np.ndarray) -> dict[str, Any]:
        counts = np.bincount(targets.astype(int), minlength=len(classes))
        return {"labels": dict(zip(classes, counts.tolist(), strict=True))}

    def error_sizes(self, predictions: Predictions, targets: np.ndarray) -> np.ndarray:
        """The more confident a wrong prediction, the worse."""
        sure = 0 if predictions.confidence is None else predictions.confidence
        return np.asarray((predictions.values != targets) * (sure + 1.0))

    def breakdown(
        self, classes: Sequence[str], values: np.ndarray, targets: np.ndarray, blocks: np.ndarray
    ) -> Breakdown:
        count = len(classes)
        cells = targets.astype(np.int64) * count + values.astype(np.int64)
        counts = np.bincount(cells, minlength=count**2).reshape(count, count)
        return Breakdown(
            classes,
            by_class(_confusion(values, targets, blocks, int(blocks.max()) + 1), count),
            Confusion(counts, "The rows of each label, by what was predicted for them."),
        )


def _positive(spec: TaskKeys, keys: list[str], train: LabelCells) -> str | None:
    file = train.file
    if len(keys) > 2 and (spec.positive is not None or spec.metric == "f1"):
        raise InputError(
            f"{file} has {len(keys):,} classes, and `positive` and `metric: f1` are for two. "
            "Use `metric: macro_f1`."
        )
    if spec.positive is not None:
        return known_class(spec.positive, keys, f"{file}: `positive`")
    candidates = reversed(keys) if train.declared else keys[-1:]
    plain = next((key for key in candidates if key.casefold() in _PLAINLY_POSITIVE), None)
    if len(keys) == 2 and plain:
        return plain
    if len(keys) == 2 and keys[-1] in map(class_key, train.declared[1:2]):  # the file's class 1
        return keys[-1]
    if len(keys) == 2 and spec.metric == "f1":
        raise InputError(
            f"{file}: F1 is that of one class. Give the task `positive`: {' or '.join(keys)}."
        )
    return None


def _threshold(spec: TaskKeys, train: ClassCounts, has_positive: bool) -> Threshold:
    keys, file = train.keys, train.file
    if len(keys) > 2 and spec.threshold is not None:
        raise InputError(
            f"{file} has {len(keys):,} classes, and `threshold` is for two. Remove it."
        )
    is_fitted = len(keys) == 2 and spec.metric in ("f1", "macro_f1", "matthews")
    threshold = resolved_threshold(spec.threshold, is_fitted)
    if isinstance(threshold, float) and not has_positive:
        raise InputError(
            f"{file}: `threshold` is a probability of one class. Give the task `positive`: "
            f"{' or '.join(keys)}."
        )
    return threshold


KINDS.register("classification")(Classification())
