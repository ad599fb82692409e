"""Chosen columns of a CSV, TSV, JSON Lines or Parquet file, as text."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mtmodel.data.spec import Column
from mtmodel.errors import InputError, excerpt, suggest

Row = tuple[int, list[str]]  # the line it starts on (in Parquet, its number) and its cells

_SEPARATORS = {"\t": "tab", ",": "comma", ";": "semicolon"}
_ENDINGS = (".csv", ".tsv", ".txt", ".jsonl", ".parquet")


@dataclass(frozen=True)
class Table:
    rows: list[Row]
    dialect: str


def read_table(path: Path, name: str, columns: Sequence[Column]) -> Table:
    """Read `columns`, in that order. `name` is the file as the user knows it."""
    ending = Path(name).suffix.lower()
    if ending not in _ENDINGS:
        raise InputError(f"{name}: save it as one of {', '.join(_ENDINGS)}.")
    try:
        if ending == ".parquet":
            return Table(_parquet_rows(path, name, columns), "Parquet")
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}:{line}: this is not UTF-8. Save the file as UTF-8.") from error
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{name} cannot be read: {error}") from error
    if not text.strip():
        raise InputError(f"{name} is empty.")
    if ending == ".jsonl":
        return Table(list(_json_rows(text, name, columns)), "JSON Lines")
    return _separated_table(text, name, columns)


def _parquet_rows(path: Path, name: str, columns: Sequence[Column]) -> list[Row]:
    table = pq.read_table(path)
    cells = [table[place].to_pylist() for place in _places(table.column_names, columns, name)]
    return [
        (number, [_as_text(cell, f"{name}:{number}") for cell in row])
        for number, row in enumerate(zip(*cells, strict=True), start=1)
    ]


def _json_rows(text: str, name: str, columns: Sequence[Column]) -> Iterator[Row]:
    for line, source in enumerate(text.split("\n"), start=1):
        if not source.strip():
            continue
        where = f"{name}:{line}"
        try:
            record = json.loads(source)
        except json.JSONDecodeError as error:
            raise InputError(f"{where}: {error.msg}. Each line is one JSON object.") from error
        if not isinstance(record, dict):
            raise InputError(f'{where}: each line is one JSON object, such as {{"text": ...}}.')
        cells = list(record.values())
        yield line, [_as_text(cells[at], where) for at in _places(list(record), columns, where)]


def _as_text(cell: object, where: str) -> str:
    if isinstance(cell, list | dict | bytes):
        raise InputError(f"{where}: {excerpt(cell)} is not one text or number. Flatten the column.")
    is_missing = cell is None or cell != cell  # pandas writes a missing value as NaN
    return "" if is_missing else str(cell)


def _separated_table(text: str, name: str, columns: Sequence[Column]) -> Table:
    # The ending does not tell: the course's .csv files hold tabs.
    first_line = text.lstrip("\n").partition("\n")[0]
    separator = "\t" if "\t" in first_line else max(_SEPARATORS, key=first_line.count)
    rows, quotes = _split(text, separator, name)
    if not rows:
        raise InputError(f"{name} is empty.")
    first_line_number, first_row = rows[0]
    places = _places(first_row, columns, f"{name}:{first_line_number}")
    has_header = isinstance(columns[0], str)
    chosen = []
    for line, cells in rows[has_header:]:
        if len(cells) <= max(places) or any(cell.strip() for cell in cells[len(first_row) :]):
            raise InputError(
                f"{name}:{line}: {len(cells)} cells where line {first_line_number} has "
                f"{len(first_row)}. Mend the row; a text with a {_SEPARATORS[separator]} in it "
                "needs double quotes around it."
            )
        chosen.append((line, [cells[place] for place in places]))
    return Table(chosen, f"{_SEPARATORS[separator]}-separated, {quotes}")


def _split(text: str, separator: str, name: str) -> tuple[list[Row], str]:
    """Rows by CSV's rules, unless these are tabs and the quotes cannot be quoting."""
    try:
        rows = _parse(text, separator, csv.QUOTE_MINIMAL, name)
    except InputError:
        if separator != "\t":
            raise
    else:
        swallows_rows = any("\t" in cell and "\n" in cell for _, row in rows for cell in row)
        if separator != "\t" or not swallows_rows:
            return rows, "CSV quoting"
    return _parse(text, separator, csv.QUOTE_NONE, name), "quotes are text"


def _parse(text: str, separator: str, quoting: Any, name: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, quoting=quoting, strict=True)
    rows, line = [], 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{name}:{line}: {error}. Close the row's quotes and double those within a text; "
            f"a cell holds at most {csv.field_size_limit():,} characters."
        ) from error
    return rows


def _places(header: Sequence[str], columns: Sequence[Column], where: str) -> list[int]:
    names = [cell.strip().casefold() for cell in header]
    places = []
    for column in columns:
        if isinstance(column, int):
            if column >= len(names):
                raise InputError(f"{where}: no column {column}; they go 0 to {len(names) - 1}.")
            places.append(column)
            continue
        wanted = column.strip().casefold()
        if wanted not in names:
            hint = suggest(column, (cell[:40] for cell in header[:20] if cell))
            raise InputError(f"{where}: no column '{column}' in the header. {hint}")
        if names.count(wanted) > 1:
            raise InputError(f"{where}: two columns are called '{column}'. Rename one.")
        places.append(names.index(wanted))
    return places
