"""Label cells as people write them: 1 and 1.0, decimal commas, #N/A."""

import dataclasses
import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from mtmodel.common.errors import InputError, excerpt
from mtmodel.tables.grid import plain
from mtmodel.tables.options import Column
from mtmodel.tables.table import Table

_WHOLE_WITH_ZEROS = re.compile(r"(-?\d+)(\.0+|,00?)")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+")
_MISSING = ("na", "n/a", "nan", "null", "none")
# As Excel, Google Sheets and LibreOffice write them, in English and in western European languages.
_ERROR_VALUE = re.compile(
    r"#(N/A|NA|NV|N/D|N/B|N/V|GETTING_DATA|[¡¿]?(DIV/0|DEEL/0|VALUE|WERT|VALEUR|VALORE?|WAARDE|REF"
    r"|BEZUG|RIF|VERW|NAME|NOM|NOMBRE|NOME|NAAM|N[UÚ]M|ZAHL|GETAL|NULL?O?|SPILL|CALC|FIELD|BLOCKED"
    r"|CONNECT|BUSY|UNKNOWN|ERROR)[!?])|Err:\d{3}|<NA>|#n/a"
)
NUMBER = re.compile(r"[+-]?[\d.,]+(e[+-]?\d+)?", re.IGNORECASE)
_ROWS_TO_TELL_A_HEADER = 10

Cell = tuple[str, ...] | None  # a row's labels; None where it has not been labelled


@dataclass(frozen=True)
class LabelCells:
    file: str  # or what all the files are called together
    files: list[str]  # of each row
    lines: list[int]
    cells: list[Cell]
    declared: tuple[str, ...] = ()  # the classes in their order, where the file lists them

    @staticmethod
    def of(table: Table, cells: list[Cell]) -> "LabelCells":
        return LabelCells(table.name, [table.name] * len(cells), table.lines, cells)

    @staticmethod
    def joined(name: str, shards: Sequence["LabelCells"]) -> "LabelCells":
        files = {bool(each.declared): each.file for each in shards}
        if len(files) > 1:
            raise InputError(
                f"{files[True]} has names for its classes, and {files[False]} has none, so their "
                "labels cannot be matched. Save both the same way."
            )
        return LabelCells(
            name,
            [file for each in shards for file in each.files],
            [line for each in shards for line in each.lines],
            [cell for each in shards for cell in each.cells],
            tuple(dict.fromkeys(label for each in shards for label in each.declared)),
        )

    def place(self, row: int) -> str:
        return f"{self.files[row]}:{self.lines[row]}"

    def where(self, kept: list[bool]) -> "LabelCells":
        return dataclasses.replace(
            self,
            files=[*itertools.compress(self.files, kept)],
            lines=[*itertools.compress(self.lines, kept)],
            cells=[*itertools.compress(self.cells, kept)],
        )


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


def is_error_value(cell: str) -> bool:
    return bool(_ERROR_VALUE.fullmatch(cell))


def is_missing_value(cell: str) -> bool:
    """Among numbers, NA is how R and pandas write a missing one; among words it is a label."""
    return cell.lower() in _MISSING or is_error_value(cell)


def single_labels(table: Table, column: Column, skipped: Sequence[str]) -> LabelCells:
    """A row with one of the `skipped` values is not labelled."""
    keys = {*map(class_key, skipped), *(["-1"] if column in table.class_names else [])}
    values = {cell for cell in {*table.columns[column]} if cell and class_key(cell) not in keys}
    known = {cell for cell in values if not is_missing_value(cell)}
    if not all(map(NUMBER.fullmatch, known)):
        known = {cell for cell in values if not is_error_value(cell)}
    parsed = {cell: (cell,) for cell in known}
    return LabelCells.of(table, [*map(parsed.get, table.columns[column])])


def named_classes(
    labels: LabelCells, names: Sequence[str] | None, skipped: Sequence[str]
) -> LabelCells:
    """With the names that the file has for its numbers, among which -1 means no label."""
    if not names:
        return labels
    by_label = {name: name for name in names} | {str(at): name for at, name in enumerate(names)}
    keys = {*map(class_key, skipped)}
    named: dict[Cell, Cell] = {None: None}
    for row, cell in enumerate(labels.cells):
        if cell is None or cell in named:
            continue
        own = [by_label.get(class_key(label), by_label.get(label)) for label in cell]
        if "-1" in map(class_key, cell) or not keys.isdisjoint(map(class_key, filter(None, own))):
            named[cell] = None
        elif all(own):
            named[cell] = tuple(filter(None, own))
        else:
            raise InputError(
                f"{labels.place(row)}: the file has names for the classes 0 to {len(names) - 1}, "
                f"and none for {excerpt(cell[0] if len(cell) == 1 else cell)}. Mend it, or list "
                "it in the task's `skip_labels`."
            )
    cells = [named[cell] for cell in labels.cells]
    return dataclasses.replace(labels, cells=cells, declared=tuple(names))


def refuse_header(table: Table, label: int) -> None:
    """Read as a row, a header would become a class of its own."""
    column = table.columns[label]
    if len(column) < _ROWS_TO_TELL_A_HEADER or not column[0][:1].isalpha():
        return
    others = {cell for cell in column[1:] if cell and not is_missing_value(cell)}
    is_alone = not any(column[0] in other for other in others)
    if is_alone and (
        len(others) < len(column) / 4 or not any(cell[0].isalpha() for cell in others)
    ):
        raise InputError(
            f"{table.name}:{table.lines[0]}: no other row has the label {excerpt(column[0])}, so "
            "this looks like a header. Name the columns; if it is a row, add `skip_lines: 0`."
        )


def as_numbers(labels: LabelCells, decimal: str | None) -> np.ndarray:
    cells = [cell[0].replace("\N{MINUS SIGN}", "-") for cell in labels.cells if cell]
    decimal = decimal or find_decimal(labels) or "."
    values = []
    for row, cell in enumerate(cells):
        where = labels.place(row)
        try:
            value = float(_with_point(cell, decimal, where))
        except ValueError:
            value = math.nan
        if not abs(value) < 1e30 or "_" in cell:
            raise InputError(
                f"{where}: the label {excerpt(cell)} is not a number such as 3{decimal}5. Mend it, "
                "or list it in the task's `skip_labels`."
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
        f"{labels.place(first)}: the comma in {excerpt(cells[first])} could "
        "mark decimals or thousands. Give the task `decimal: ','` or `decimal: '.'`."
    )
