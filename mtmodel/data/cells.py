"""Label cells as people write them: 1 and 1.0, decimal commas, several labels in one cell."""

import itertools
import json
import math
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from mtmodel.data.grid import plain
from mtmodel.data.spec import TaskSpec
from mtmodel.data.tables import Table
from mtmodel.errors import InputError, excerpt

_WHOLE_WITH_ZEROS = re.compile(r"(-?\d+)(\.0+|,00?)")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+")
_MARKS = {"1": True, "true": True, "yes": True, "x": True, "0": False, "false": False, "no": False}
_ROWS_TO_TELL_A_HEADER = 10


@dataclass(frozen=True)
class LabelCells:
    file: str
    lines: list[int]
    cells: list[tuple[str, ...] | None]  # a row's labels; None where it has not been labelled

    def where(self, kept: list[bool]) -> "LabelCells":
        lines, cells = itertools.compress(self.lines, kept), itertools.compress(self.cells, kept)
        return LabelCells(self.file, list(lines), list(cells))


@lru_cache(maxsize=4096)
def class_key(label: str) -> str:
    """The same for 1 and 1.0, and for true and Excel's TRUE; but 007 is not 7, nor 1.10 1.1."""
    label = plain(label)
    if whole := _WHOLE_WITH_ZEROS.fullmatch(label):
        return whole[1]
    return label.lower() if label.lower() in ("true", "false") else label


def label_cells(spec: TaskSpec, table: Table, may_start_with_header: bool) -> LabelCells:
    column = table.columns[spec.label[0]]
    if may_start_with_header and isinstance(spec.label[0], int):
        _refuse_header(column, table)
    cells: list[tuple[str, ...] | None]
    if len(spec.label) > 1:
        cells = [_marked(spec, table, row) for row in range(len(column))]
    else:
        is_multilabel = spec.kind == "multilabel"
        distinct = {
            cell: _split(cell, spec.label_separator) if is_multilabel else (cell,) if cell else None
            for cell in set(column)
        }
        cells = [distinct[cell] for cell in column]
    return LabelCells(table.name, table.lines, cells)


def _refuse_header(column: list[str], table: Table) -> None:
    """Read as a row, a header would become a class of its own."""
    if len(column) < _ROWS_TO_TELL_A_HEADER or not column[0][:1].isalpha():
        return
    others = {cell for cell in column[1:] if cell}
    is_alone = not any(column[0] in other for other in others)
    if is_alone and (
        len(others) < len(column) / 4 or not any(cell[0].isalpha() for cell in others)
    ):
        raise InputError(
            f"{table.name}:{table.lines[0]}: no other row has the label {excerpt(column[0])}, so "
            "this looks like a header. Name the columns; if it is a row, add `skip_lines: 0`."
        )


def _split(cell: str, separator: str | None) -> tuple[str, ...]:
    """An empty cell is a row to which no label applies."""
    pattern = re.escape(separator) if separator else "[,;|]"
    if cell[:1] + cell[-1:] != "[]":
        return tuple(filter(None, map(str.strip, re.split(pattern, cell))))
    with suppress(ValueError, RecursionError):
        return tuple(filter(None, (str(each).strip() for each in json.loads(cell))))
    return tuple(filter(None, (each.strip(" '\"") for each in re.split(pattern, cell[1:-1]))))


def _marked(spec: TaskSpec, table: Table, row: int) -> tuple[str, ...]:
    labels = []
    for column in spec.label:
        cell = table.columns[column][row]
        is_marked = _MARKS.get(class_key(cell).lower()) if cell else False
        if is_marked is None:
            raise InputError(
                f"{table.name}:{table.lines[row]}: column {column} has {excerpt(cell)}. With a "
                "column for each label, a cell is 1 or 0."
            )
        labels += [str(column)] * is_marked
    return tuple(labels)


def as_numbers(labels: LabelCells, decimal: str | None) -> np.ndarray:
    cells = [cell[0].replace("\N{MINUS SIGN}", "-") for cell in labels.cells if cell]
    decimal = decimal or _find_decimal(cells, labels)
    thousands = "," if decimal == "." else "."
    grouped = re.compile(rf"[+-]?\d{{1,3}}([{thousands}]\d{{3}})+([{decimal}]\d*)?")
    values = []
    for line, cell in zip(labels.lines, cells, strict=True):
        digits = cell.replace(thousands, "") if grouped.fullmatch(cell) else cell
        try:
            is_odd = thousands in digits or "_" in digits
            value = math.nan if is_odd else float(digits.replace(decimal, "."))
        except ValueError:
            value = math.nan
        if not abs(value) < 1e30:
            raise InputError(
                f"{labels.file}:{line}: the label {excerpt(cell)} is not a number such as "
                f"3{decimal}5. Mend it, or leave the cell empty to skip the row."
            )
        values.append(value)
    return np.array(values)


def _find_decimal(cells: list[str], labels: LabelCells) -> str:
    with_comma = [at for at, cell in enumerate(cells) if "," in cell]
    if not with_comma:
        return "."
    is_clear = not all(_MAYBE_THOUSANDS.fullmatch(cells[at]) for at in with_comma)
    if is_clear and not any("." in cell for cell in cells):
        return ","
    first = with_comma[0]
    raise InputError(
        f"{labels.file}:{labels.lines[first]}: the comma in {excerpt(cells[first])} could "
        "mark decimals or thousands. Give the task `decimal: ','` or `decimal: '.'`."
    )
