"""What a task's labels are, and their form as numbers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation

import numpy as np

from mtmodel.data.spec import Kind
from mtmodel.errors import InputError, excerpt

MAX_CLASSES = 1000

Cells = Sequence[tuple[int, str]]  # each label with its line


@dataclass(frozen=True)
class Labels:
    """Class names in the order of their numbers, or for regression the train file's range."""

    classes: tuple[str, ...] = ()
    low: float = 0.0
    high: float = 1.0

    @property
    def is_regression(self) -> bool:
        return not self.classes

    def encode(self, cells: Cells, file: str) -> np.ndarray:
        if self.is_regression:
            return _numbers(cells, file)
        numbers = {_class_key(name): number for number, name in enumerate(self.classes)}
        for line, cell in cells:
            if _class_key(cell) not in numbers:
                raise InputError(
                    f"{file}:{line}: the label {excerpt(cell)} is not in the train file, which "
                    f"has {excerpt(list(self.classes))}. Spell it the same in both."
                )
        return np.array([numbers[_class_key(cell)] for _, cell in cells], dtype=np.float64)


def find_labels(kind: Kind, cells: Cells, file: str) -> Labels:
    """The labels that a train file defines."""
    if kind == "regression":
        values = _numbers(cells, file)
        return Labels(low=float(values.min()), high=float(values.max()))
    spellings: dict[Decimal | str, str] = {}
    for _, cell in cells:
        spellings.setdefault(_class_key(cell), cell)
    if len(spellings) > MAX_CLASSES:
        raise InputError(
            f"{file}: {len(spellings):,} different labels, and the limit is {MAX_CLASSES:,} "
            "classes. Check `label`, or use `kind: regression`."
        )
    order = sorted(spellings, key=lambda key: (isinstance(key, str), key))
    return Labels(classes=tuple(spellings[key] for key in order))


def _class_key(cell: str) -> Decimal | str:
    """The same key for 1 and 1.0."""
    try:
        number = Decimal(cell)
    except InvalidOperation:
        return cell
    return number if number.is_finite() else cell


def _numbers(cells: Cells, file: str) -> np.ndarray:
    values = []
    for line, cell in cells:
        try:
            value = float(cell)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise InputError(
                f"{file}:{line}: the label {excerpt(cell)} is not a number such as 3.5. "
                "Mend it, or leave the cell empty to skip the row."
            )
        values.append(value)
    return np.array(values)
