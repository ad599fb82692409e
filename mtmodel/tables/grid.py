"""Rows of cells, whatever the file's format, and where named columns lie in them."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from mtmodel.common.errors import InputError, suggest
from mtmodel.tables.options import Column

MAX_CELL_CHARACTERS = 131_072
ROWS_TO_LOOK_AT = 50  # for a header, or for a separator
PLAIN_TEXT = "a text on each line"  # a dialect

Row = tuple[int, Sequence[Any]]  # the line it starts on, or its number, and its cells


class BadHeader(InputError):
    pass


class MissingColumn(BadHeader):
    pass


@dataclass(frozen=True)
class Grid:
    dialect: str
    rows: Iterator[Row]
    separator: str | None = None  # of a text file, where a row's length can betray a slip
    has_header: bool = False  # the format itself names the columns, in the first row
    class_names: dict[int, list[str]] = field(default_factory=dict)  # by a column's place


def is_filled(row: Row) -> bool:
    return any(cell is not None and str(cell).strip() for cell in row[1])


def count_filled(cells: Sequence[Any]) -> int:
    return sum(bool(plain(cell)) for cell in cells)


def plain(name: object) -> str:
    """A header cell or a label, without what editors add unseen."""
    text = unicodedata.normalize("NFC", "" if name is None else str(name))
    return " ".join(text.replace("\ufeff", "").replace("\u200b", "").split())


def count_named(cells: Sequence[Any], columns: Sequence[Column]) -> int:
    names = {plain(cell).casefold() for cell in cells}
    return sum(plain(column).casefold() in names for column in columns)


def find_header(rows: Sequence[Row], columns: Sequence[Column]) -> int:
    """The first row that names the most columns; title rows may stand above it."""

    def merit(index: int) -> tuple[int, int]:
        cells = rows[index][1]
        named = count_named(cells, columns)
        return named, 0 if named else count_filled(cells)

    return max(range(len(rows)), key=merit)


def place_of(column: Column, header: Sequence[Any], where: str) -> int:
    if isinstance(column, int):
        return column
    names = [plain(cell) for cell in header]
    places = [at for at, name in enumerate(names) if name == plain(column)] or [
        at for at, name in enumerate(names) if name.casefold() == plain(column).casefold()
    ]
    if not places:
        hint = suggest(column, (name[:40] for name in names[:20] if name))
        raise MissingColumn(
            f"{where}: no column '{column}' in the header. {hint} In a file with no header, "
            "columns go by number from 0."
        )
    if len(places) > 1:
        raise BadHeader(f"{where}: two columns are called '{column}'. Rename one.")
    return places[0]
