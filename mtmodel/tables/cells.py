"""Label cells as people write them: 1 and 1.0, decimal commas, several labels in one cell."""

import itertools
import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from mtmodel.common.errors import InputError, excerpt
from mtmodel.tables.grid import plain
from mtmodel.tables.options import Column
from mtmodel.tables.table import Table

_WHOLE_WITH_ZEROS = re.compile(r"(-?\d+)(\.0+|,00?)")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+")
_MARKS = {"1": True, "true": True, "yes": True, "x": True, "0": False, "false": False, "no": False}
_MISSING = ("na", "n/a", "#n/a", "nan", "null", "none", "<na>")
NUMBER = re.compile(r"[+-]?[\d.,]+(e[+-]?\d+)?", re.IGNORECASE)
_QUOTED = re.compile(r"'([^']*)'|\"([^\"]*)\"")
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


def natural_order(key: str) -> tuple[bool, float, str]:
    """A sort key for class keys: numbers by their value, and then words."""
    is_number = key.removeprefix("-").replace(".", "", 1).isdecimal()
    return not is_number, float(key) if is_number else 0.0, key.casefold()


def single_labels(table: Table, column: Column) -> LabelCells:
    parsed = _one(set(table.columns[column]))
    return LabelCells(table.name, table.lines, [parsed[cell] for cell in table.columns[column]])


def label_sets(table: Table, columns: Sequence[Column], separator: str | None) -> LabelCells:
    """From one column of lists, or from a column of 1 and 0 for each label."""
    if len(columns) > 1:
        rows = range(len(table.lines))
        return LabelCells(table.name, table.lines, [_marked(table, columns, row) for row in rows])
    parsed = _several(set(table.columns[columns[0]]), separator)
    return LabelCells(table.name, table.lines, [parsed[cell] for cell in table.columns[columns[0]]])


def refuse_header(table: Table, label: int) -> None:
    """Read as a row, a header would become a class of its own."""
    column = table.columns[label]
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


def _one(cells: set[str]) -> dict[str, tuple[str, ...] | None]:
    """Among numbers, NA is how R and Excel write a missing one; among words it is a label."""
    missing = {cell for cell in cells if cell.lower() in _MISSING}
    are_numbers = all(NUMBER.fullmatch(cell) for cell in cells - missing if cell)
    return {
        cell: None if not cell or (are_numbers and cell in missing) else (cell,) for cell in cells
    }


def _several(cells: set[str], separator: str | None) -> dict[str, tuple[str, ...] | None]:
    """An empty cell is a row to which no label applies, unless the file says that with []."""
    lists = {cell: _listed(cell, separator) for cell in cells if _is_list(cell)}
    widths, values = {len(each) for each in lists.values()}, {*itertools.chain(*lists.values())}
    if len(widths) == 1 and widths != {1} and {*map(class_key, values)} == {"0", "1"}:  # multi-hot
        lists = {
            cell: tuple(str(at) for at, mark in enumerate(marks) if class_key(mark) == "1")
            for cell, marks in lists.items()
        }
    return {
        cell: lists.get(cell, _split(cell, separator)) if cell or not lists else None
        for cell in cells
    }


def _is_list(cell: str) -> bool:
    return cell[:1] + cell[-1:] in ("[]", "{}") or cell == "set()"


def _listed(cell: str, separator: str | None) -> tuple[str, ...]:
    """A list as JSON, Python or NumPy writes it."""
    with suppress(ValueError, RecursionError):
        return tuple(filter(None, (str(each).strip() for each in json.loads(cell))))
    if quoted := _QUOTED.findall(cell):
        return tuple(filter(None, ("".join(each).strip() for each in quoted)))
    inner = "" if cell == "set()" else cell[1:-1]
    return _split(inner, separator) if "," in inner or separator else tuple(inner.split())


def _split(cell: str, separator: str | None) -> tuple[str, ...]:
    pattern = re.escape(separator) if separator else "[,;|]"
    return tuple(filter(None, map(str.strip, re.split(pattern, cell))))


def _marked(table: Table, columns: Sequence[Column], row: int) -> tuple[str, ...]:
    labels = []
    for column in columns:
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
    decimal = decimal or find_decimal(labels) or "."
    values = []
    for line, cell in zip(labels.lines, cells, strict=True):
        where = f"{labels.file}:{line}"
        try:
            value = float(_with_point(cell, decimal, where))
        except ValueError:
            value = math.nan
        if not abs(value) < 1e30 or "_" in cell:
            raise InputError(
                f"{where}: the label {excerpt(cell)} is not a number such as 3{decimal}5. Mend it, "
                "or leave the cell empty to skip the row."
            )
        values.append(value)
    return np.array(values)


def _with_point(cell: str, decimal: str, where: str) -> str:
    whole, mark, fraction = cell.partition(decimal)
    is_grouped = _MAYBE_THOUSANDS.fullmatch(whole.replace(".", ","))
    if is_grouped and decimal == "," and not mark and whole.count(".") == 1:
        raise InputError(  # a sheet's and JSON's own numbers have a point in any country
            f"{where}: among decimal commas, the point in {excerpt(cell)} could mark decimals or "
            "thousands. Write the labels of all files the same way, without thousands marks."
        )
    return (re.sub("[.,]", "", whole) if is_grouped else whole) + "." * bool(mark) + fraction


def find_decimal(labels: LabelCells) -> str | None:
    """None if no label has a comma."""
    cells = [cell[0] for cell in labels.cells if cell]
    with_comma = [at for at, cell in enumerate(cells) if "," in cell]
    if not with_comma:
        return None
    is_clear = not all(_MAYBE_THOUSANDS.fullmatch(cells[at]) for at in with_comma)
    if is_clear and not any("." in cell for cell in cells):
        return ","
    first = with_comma[0]
    raise InputError(
        f"{labels.file}:{labels.lines[first]}: the comma in {excerpt(cells[first])} could "
        "mark decimals or thousands. Give the task `decimal: ','` or `decimal: '.'`."
    )
