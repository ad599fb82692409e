"""Any number of labels for each row. A target has a 1 or a 0 for each label."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from mtmodel.nn.labels import Labels
from mtmodel.tables.cells import LabelCells
from mtmodel.tables.label_sets import label_sets
from mtmodel.tables.table import Table
from mtmodel.tasks.breakdown import Breakdown, Confusion, by_class
from mtmodel.tasks.classes import (
    MAX_CLASSES,
    ClassCounts,
    class_numbers,
    find_classes,
    given_weights,
)
from mtmodel.tasks.keys import TaskKeys
from mtmodel.tasks.kind import KINDS, Predictions
from mtmodel.tasks.metrics import Metric, by_block, f1_of_each, ratio, share_of
from mtmodel.tasks.thresholds import (
    ThresholdedKind,
    best_for_f1,
    best_for_whole_rows,
    resolved_threshold,
)


def _widened(found: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The targets have a column more for each label that the train rows lack."""
    return np.pad(found, ((0, 0), (0, wanted.shape[1] - found.shape[1])))


def _confusion(found: np.ndarray, wanted: np.ndarray, blocks: np.ndarray, count: int) -> np.ndarray:
    found = _widened(found, wanted)
    return by_block(np.hstack([found & wanted, found, wanted]).T, blocks, count)


def _micro_f1(sums: np.ndarray) -> np.ndarray:
    hits, predicted, true = (each.sum(axis=-1) for each in np.split(sums, 3, axis=-1))
    return ratio(2 * hits, predicted + true)


def _commonest_labels(targets: np.ndarray) -> np.ndarray:
    """As many of them as give the best micro F1."""
    counts = targets.sum(axis=0, dtype=np.int64)
    order = np.argsort(-counts)
    predicted = len(targets) * np.arange(1, len(counts) + 1)
    last = np.argmax(counts[order].cumsum() / (predicted + counts.sum()))
    return np.asarray(np.argsort(order) <= last, targets.dtype)


def _mix_ups(found: np.ndarray, wanted: np.ndarray) -> Confusion:
    from scipy.sparse import csr_array  # a slow import, which workers can do without

    missed, extra = wanted > found, found > wanted
    missed, extra = (np.column_stack([each, ~each.any(axis=1)]) for each in (missed, extra))
    counts = (csr_array(missed, dtype=np.int64).T @ csr_array(extra, dtype=np.int64)).toarray()
    np.fill_diagonal(counts, [*(found & wanted).sum(axis=0), 0])
    return Confusion(
        counts,
        "The diagonal has each label's hits. The other cells count the rows where a label was "
        "missed and another was wrongly given; (none) is for rows with only one of these faults.",
    )


class Multilabel(ThresholdedKind):
    metrics: ClassVar[Mapping[str, Metric]] = {
        "f1": Metric(_confusion, _micro_f1, guess=_commonest_labels),
        "macro_f1": Metric(
            _confusion,
            lambda sums: f1_of_each(sums).mean(axis=-1),
            guess=lambda rows: rows.max(axis=0),
        ),
        "accuracy": share_of(lambda found, wanted: (_widened(found, wanted) == wanted).all(axis=1)),
    }
    keys = ("class_weights", "label_separator", "threshold")
    label_columns = range(1, MAX_CLASSES + 1)

    def read_labels(self, spec: TaskKeys, table: Table) -> LabelCells:
        return label_sets(table, spec.label, spec.label_separator, spec.skip_labels)

    def find_labels(self, spec: TaskKeys, train: LabelCells) -> Labels:
        spellings = find_classes(train)
        labels = Labels(tuple(spellings.values()), is_multilabel=True)
        return self.with_label_keys(spec, labels, ClassCounts.of(train, list(spellings)))

    def with_label_keys(self, spec: TaskKeys, labels: Labels, train: ClassCounts) -> Labels:
        weights = np.zeros(0)
        if isinstance(spec.class_weights, dict):
            weights = given_weights(spec.class_weights, train)
        elif spec.class_weights:
            weights = np.maximum(train.rows - train.counts, 1) / train.counts
        return replace(
            labels,
            weights=(*weights.tolist(),),
            threshold=resolved_threshold(spec.threshold, is_fitted_by_default=True),
        )

    def targets(
        self, spec: TaskKeys, labels: Labels, cells: LabelCells, groups: np.ndarray
    ) -> tuple[np.ndarray, Counter[str]]:
        numbers, unseen = class_numbers(cells, labels.classes)
        rows = [row for row, cell in enumerate(cells.cells) for _ in cell or ()]
        targets = np.zeros((len(cells.cells), len(labels.classes) + len(unseen)), dtype=np.uint8)
        targets[rows, numbers] = 1
        return targets, unseen

    def default_loss(self, labels: Labels, is_similarity: bool) -> str:
        return "bce"

    def fit_thresholds(self, metric: str, chances: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        if metric == "accuracy":
            return np.full(chances.shape[1], best_for_whole_rows(chances, wanted))
        return best_for_f1(chances, wanted, is_macro=metric == "macro_f1")

    def predictions(self, values: np.ndarray, probabilities: np.ndarray) -> Predictions:
        return Predictions(values.astype(np.uint8), probabilities=probabilities)

    def spell(self, classes: Sequence[str], values: np.ndarray) -> list[Any]:
        return [[classes[at] for at in np.flatnonzero(row).tolist()] for row in values]

    def as_cell(self, label: Any, separator: str | None) -> object:
        return (separator or ",").join(label)

    def summary(self, classes: Sequence[str], targets: np.ndarray) -> dict[str, Any]:
        return {
            "without_label": int((targets.sum(axis=1) == 0).sum()),
            "labels": dict(zip(classes, targets.sum(axis=0).tolist(), strict=True)),
        }

    def error_sizes(self, predictions: Predictions, targets: np.ndarray) -> np.ndarray:
        return np.asarray((_widened(predictions.values, targets) != targets).sum(axis=1), float)

    def breakdown(
        self, classes: Sequence[str], values: np.ndarray, targets: np.ndarray, blocks: np.ndarray
    ) -> Breakdown:
        sums = _confusion(values, targets, blocks, int(blocks.max()) + 1)
        mix_ups = _mix_ups(_widened(values, targets), targets)
        return Breakdown(classes, by_class(sums, len(classes)), mix_ups)


KINDS.register("multilabel")(Multilabel())
