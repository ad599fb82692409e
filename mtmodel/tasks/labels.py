"""What a task's labels are, and their form as numbers."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from mtmodel.common.errors import InputError, excerpt, suggest
from mtmodel.tasks.cells import LabelCells, as_numbers, class_key
from mtmodel.tasks.spec import TaskSpec

MAX_CLASSES = 1000
_PLAINLY_POSITIVE = ("1", "+1", "true", "yes", "y", "pos", "positive")


@dataclass(frozen=True)
class Labels:
    """Class names in the order of their numbers, or for regression the train file's range."""

    classes: tuple[str, ...] = ()
    low: float = 0.0
    high: float = 1.0
    is_multilabel: bool = False
    has_positive: bool = False  # of two classes, the second is known to be the positive one
    weights: tuple[float, ...] = ()  # of each class, in the loss

    @property
    def is_regression(self) -> bool:
        return not self.classes

    @property
    def are_ordered(self) -> bool:
        """Classes that are numbers stand in their order; words say nothing of theirs."""
        return not any(_natural_order(class_key(name))[0] for name in self.classes)

    def encode(self, labels: LabelCells, decimal: str | None) -> tuple[np.ndarray, Counter[str]]:
        """The targets, and how often each label occurs that the train rows lack.

        Those get the numbers after the classes', so that their rows count, and count as wrong.
        """
        if self.is_regression:
            return as_numbers(labels, decimal), Counter()
        spellings = _spellings(labels, {class_key(name): name for name in self.classes})
        numbers = {key: number for number, key in enumerate(spellings)}
        rows = [row for row, cell in enumerate(labels.cells) for _ in cell or ()]
        found = np.array([numbers[class_key(name)] for cell in labels.cells for name in cell or ()])
        names = list(spellings.values())
        unseen = Counter(names[at] for at in sorted(found[found >= len(self.classes)].tolist()))
        if not self.is_multilabel:
            return found.astype(np.float64), unseen
        targets = np.zeros((len(labels.cells), len(numbers)), dtype=np.uint8)
        targets[rows, found.astype(int)] = 1
        return targets, unseen


def find_labels(spec: TaskSpec, labels: LabelCells) -> Labels:
    """The labels that the train rows define."""
    if spec.kind == "regression":
        values = as_numbers(labels, spec.decimal)
        return Labels(low=float(values.min()), high=float(values.max()))
    spellings = _spellings(labels, {})
    if not spellings:
        raise InputError(f"{labels.file}: no row has a label. Check `label`.")
    keys = sorted(spellings, key=_natural_order)
    positive = None if spec.kind == "multilabel" else _positive(spec, keys, labels.file)
    keys.sort(key=lambda key: key == positive)
    return Labels(
        classes=tuple(spellings[key] for key in keys),
        is_multilabel=spec.kind == "multilabel",
        has_positive=positive is not None,
        weights=_weights(spec, keys, labels),
    )


def _spellings(labels: LabelCells, known: dict[str, str]) -> dict[str, str]:
    """Each class's key with its first spelling."""
    spellings = dict(known)
    by_folded = {key.casefold(): name for key, name in known.items()}
    for line, cell in zip(labels.lines, labels.cells, strict=True):
        for name in cell or ():
            if (key := class_key(name)) in spellings:
                continue
            if key.casefold() in by_folded:
                raise InputError(
                    f"{labels.file}:{line}: the labels {excerpt(name)} and "
                    f"{excerpt(by_folded[key.casefold()])} differ only in case. Spell them the "
                    "same, or rename one."
                )
            spellings[key] = by_folded[key.casefold()] = name
            if len(spellings) > MAX_CLASSES:
                raise InputError(
                    f"{labels.file}:{line}: one label too many; the limit is {MAX_CLASSES:,} "
                    "classes. Check `label`, or use `kind: regression`."
                )
    return spellings


def _natural_order(key: str) -> tuple[bool, float, str]:
    is_number = key.removeprefix("-").replace(".", "", 1).isdecimal()
    return not is_number, float(key) if is_number else 0.0, key.casefold()


def _positive(spec: TaskSpec, keys: list[str], file: str) -> str | None:
    if len(keys) > 2 and (spec.positive is not None or spec.metric == "f1"):
        raise InputError(
            f"{file} has {len(keys):,} classes, and `positive` and `metric: f1` are for two. "
            "Use `metric: macro_f1`."
        )
    if spec.positive is not None:
        return _known(spec.positive, keys, f"{file}: `positive`")
    plain = [key for key in keys if key.casefold() in _PLAINLY_POSITIVE and key == keys[-1]]
    if len(keys) == 2 and not plain and spec.metric == "f1":
        raise InputError(
            f"{file}: F1 is that of one class. Give the task `positive`: {' or '.join(keys)}."
        )
    return plain[0] if len(keys) == 2 and plain else None


def _weights(spec: TaskSpec, keys: list[str], labels: LabelCells) -> tuple[float, ...]:
    if spec.class_weights is None:
        return ()
    tally = Counter(key for cell in labels.cells for key in {*map(class_key, cell or ())})
    counts, rows = np.array([tally[key] for key in keys]), len(labels.cells)
    if isinstance(spec.class_weights, dict):
        where = f"{labels.file}: `class_weights`"
        given = {_known(name, keys, where): each for name, each in spec.class_weights.items()}
        weights = np.array([given.get(key, 1.0) for key in keys])
    else:
        weights = (np.maximum(rows - counts, 1) if spec.kind == "multilabel" else rows) / counts
    if spec.kind != "multilabel":  # a mean of 1, so that the task keeps its weight among the others
        weights = weights * rows / (weights @ counts)
    return tuple(weights.tolist())


def _known(name: str, keys: list[str], where: str) -> str:
    if class_key(name) not in keys:
        raise InputError(f"{where}: no row has the label {excerpt(name)}. {suggest(name, keys)}")
    return class_key(name)
