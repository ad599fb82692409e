"""CSV and TSV. The ending tells neither the separator nor what quotes mean; the content does."""

import csv
import io
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from mtmodel.common.errors import InputError
from mtmodel.tables.grid import MAX_CELL_CHARACTERS, ROWS_TO_LOOK_AT, Grid, Row, count_named
from mtmodel.tables.options import SEPARATORS, Column, Reading

_NAMES = {character: name for name, character in SEPARATORS.items()}


def separated_grid(text: str, address: str, reading: Reading, columns: Sequence[Column]) -> Grid:
    file = _File(text.encode(), address, reading.skip_lines or 0)
    separator = reading.separator or _find_separator(file, columns)
    is_quoted = reading.quoting == "csv" if reading.quoting else _is_quoted(file, separator)
    quotes = "CSV quoting" if is_quoted else "quotes are text"
    dialect = f"{name_of(separator)}-separated, {quotes}"
    return Grid(dialect, file.rows(separator, is_quoted), separator)


def name_of(separator: str) -> str:
    return _NAMES.get(separator, repr(separator))


@dataclass(frozen=True)
class _File:
    content: bytes
    address: str
    skip_lines: int

    def rows(self, separator: str, is_quoted: bool, strict: bool = True) -> Iterator[Row]:
        csv.field_size_limit(MAX_CELL_CHARACTERS)
        lines = io.TextIOWrapper(io.BytesIO(self.content), encoding="utf-8")
        reader = csv.reader(
            itertools.islice(lines, self.skip_lines, None),
            delimiter=separator,
            quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
            skipinitialspace=separator not in "\t ",
            strict=strict,
        )
        line = self.skip_lines + 1
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield line, cells
                line = self.skip_lines + reader.line_num + 1
        except csv.Error as error:
            if "limit" in str(error):
                raise InputError(
                    f"{self.address}:{line}: a cell is over the limit of {MAX_CELL_CHARACTERS:,} "
                    "characters. Shorten it, or close the quote that it opens."
                ) from error
            raise InputError(
                f"{self.address}:{line}: {error}. Close the row's quotes and double those within "
                "a text, or give the file `quoting: none` if its quotes are text."
            ) from error

    def first_rows(self, separator: str) -> list[Sequence[str]]:
        found = []
        with suppress(InputError):  # it comes again if this is the separator
            rows = self.rows(separator, separator != "\t", strict=False)
            for _, cells in itertools.islice(rows, ROWS_TO_LOOK_AT):
                found.append(cells)
        return found


def _find_separator(file: _File, columns: Sequence[Column]) -> str:
    tried = {separator: file.first_rows(separator) for separator in _NAMES}
    named = {
        separator: max((count_named(cells, columns) for cells in rows), default=0)
        for separator, rows in tried.items()
    }
    is_by_name = any(isinstance(column, str) for column in columns)
    if is_by_name and any(named.values()):
        return max(named, key=named.__getitem__)
    evenness = {separator: _evenness(rows) for separator, rows in tried.items()}
    best = max(evenness, key=evenness.__getitem__)
    if evenness["\t"] >= 0.5 or not evenness[best]:  # texts have the others, but seldom tabs
        return "\t"
    if list(columns) == [0] and evenness[best] < 1:  # one text on each line, some with commas
        return "\t"
    rivals = [each for each in evenness if evenness[each] == evenness[best]]
    if len(rivals) > 1 and columns and not is_by_name:
        raise InputError(
            f"{file.address}: its cells could be separated by {' or '.join(map(name_of, rivals))}. "
            "Say which with `separator`."
        )
    return best


def _evenness(rows: Sequence[Sequence[str]]) -> float:
    """The share of the rows that have the same number of cells, above one."""
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    return max(widths.values()) / len(rows) if widths else 0.0


def _is_quoted(file: _File, separator: str) -> bool:
    """With tabs, quotes are quoting only if a CSV writer could have written all of them."""
    if separator != "\t" or b'"' not in file.content:
        return True
    doubles_quotes = b'""' in file.content
    try:
        for _, cells in file.rows(separator, is_quoted=True):
            for cell in cells:
                swallows_rows = "\n" in cell and "\t" in cell
                if not doubles_quotes and (swallows_rows or '"' in cell):
                    return False
    except InputError:
        return False
    return True
