"""Named classes and their numbers, for every task kind that has classes."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from mtmodel.common.errors import InputError, excerpt, suggest
from mtmodel.tables.cells import LabelCells, class_key, natural_order

MAX_CLASSES = 1000


def find_classes(labels: LabelCells) -> dict[str, str]:
    """Each class's key with its first spelling, in the file's own order or the natural one."""
    spellings = _spellings(labels, {})
    if not spellings:
        raise InputError(f"{labels.file}: no row has a label. Check `label`.")
    declared = [key for key in map(class_key, labels.declared) if key in spellings]
    return {key: spellings[key] for key in declared or sorted(spellings, key=natural_order)}


def class_numbers(labels: LabelCells, classes: Sequence[str]) -> tuple[np.ndarray, Counter[str]]:
    """The number of every label of every row, and a count of those that are not among `classes`.

    Those get the numbers after the classes', so that their rows count, and count as wrong.
    """
    known = {class_key(name): name for name in classes}
    labels = spelt_like(labels, classes)
    spellings = _spellings(labels, known)
    numbers, names = {key: at for at, key in enumerate(spellings)}, list(spellings.values())
    every = [*itertools.chain(*filter(None, labels.cells))]
    by_name = {name: numbers[class_key(name)] for name in {*every}}
    found = np.fromiter(map(by_name.__getitem__, every), int)
    return found, Counter(names[at] for at in sorted(found[found >= len(classes)].tolist()))


@dataclasses.dataclass(frozen=True)
class ClassCounts:
    """What class weights need to know of the train rows."""

    file: str
    rows: int
    keys: list[str]
    counts: np.ndarray  # the rows of each class

    @staticmethod
    def of(labels: LabelCells, keys: list[str]) -> "ClassCounts":
        found = Counter(key for cell in labels.cells for key in {*map(class_key, cell or ())})
        return ClassCounts(labels.file, len(labels.cells), keys, np.array([found[k] for k in keys]))


def row_weights(setting: str | dict[str, float] | None, train: ClassCounts) -> tuple[float, ...]:
    """Their mean over the rows is 1, so that the task keeps its weight among the others."""
    if setting is None:
        return ()
    counts, rows = train.counts, train.rows
    weights = given_weights(setting, train) if isinstance(setting, dict) else rows / counts
    return tuple((weights * rows / (weights @ counts)).tolist())


def given_weights(weights: Mapping[str, float], train: ClassCounts) -> np.ndarray:
    where = f"{train.file}: `class_weights`"
    given = {known_class(name, train.keys, where): weight for name, weight in weights.items()}
    return np.array([given.get(key, 1.0) for key in train.keys])


def known_class(name: str, keys: Sequence[str], where: str) -> str:
    if class_key(name) not in keys:
        raise InputError(f"{where}: no row has the label {excerpt(name)}. {suggest(name, keys)}")
    return class_key(name)


def spelt_like(labels: LabelCells, classes: Sequence[str]) -> LabelCells:
    """The file's own numbers in place of its names, where the trained classes are numbers."""
    known = {*map(class_key, classes)}
    has_other_names = labels.declared and known.isdisjoint(map(class_key, labels.declared))
    if not (has_other_names and known and all(map(str.isdecimal, known))):
        return labels
    numbers = {name: str(at) for at, name in enumerate(labels.declared)}
    cells = [cell and tuple(numbers[name] for name in cell) for cell in labels.cells]
    return dataclasses.replace(labels, cells=cells)


def _spellings(labels: LabelCells, known: dict[str, str]) -> dict[str, str]:
    spellings = dict(known)
    by_folded = {key.casefold(): name for key, name in known.items()}
    seen: set[str] = set()
    for row, cell in enumerate(labels.cells):
        for name in () if not cell or seen.issuperset(cell) else cell:
            seen.add(name)
            if (key := class_key(name)) in spellings:
                continue
            if key.casefold() in by_folded:
                raise InputError(
                    f"{labels.place(row)}: the labels {excerpt(name)} and "
                    f"{excerpt(by_folded[key.casefold()])} differ only in case. Spell them the "
                    "same, or rename one."
                )
            spellings[key] = by_folded[key.casefold()] = name
            if len(spellings) > MAX_CLASSES:
                raise InputError(
                    f"{labels.place(row)}: one label too many; the limit is {MAX_CLASSES:,} "
                    "classes. Check `label`, or use `kind: regression`."
                )
    return spellings
