"""CSV and TSV. The ending tells neither the separator nor what quotes mean; the content does."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from mtmodel.common.errors import InputError
from mtmodel.tables.files import TextFile
from mtmodel.tables.grid import (
    MAX_CELL_CHARACTERS,
    ROWS_TO_LOOK_AT,
    Grid,
    Row,
    count_named,
    is_filled,
)
from mtmodel.tables.options import SEPARATORS, Column, Reading

_NAMES = {character: name for name, character in SEPARATORS.items()}
_ROW_LIKE = 0.8  # of a text's lines
_BY_CHANCE = 0.05  # of the texts with line breaks: so many may look like two rows


def separated_grid(text: TextFile, reading: Reading, columns: Sequence[Column]) -> Grid:
    file = _File(text, reading.skip_lines or 0)
    separator = reading.separator or _find_separator(file, columns)
    is_quoted = reading.quoting == "csv" if reading.quoting else _is_quoted(file, separator)
    quotes = "CSV quoting" if is_quoted else "quotes are text"
    dialect = f"{name_of(separator)}-separated, {quotes}"
    return Grid(dialect, file.rows(separator, is_quoted), separator)


def name_of(separator: str) -> str:
    return _NAMES.get(separator, repr(separator))


@dataclass(frozen=True)
class _File:
    text: TextFile
    skip_lines: int

    @property
    def address(self) -> str:
        return self.text.address

    def lines(self) -> Iterator[str]:
        return itertools.islice(self.text.lines(), self.skip_lines, None)

    def rows(self, separator: str, is_quoted: bool, strict: bool = True) -> Iterator[Row]:
        csv.field_size_limit(MAX_CELL_CHARACTERS)
        reader = csv.reader(
            self.lines(),
            delimiter=separator,
            quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
            skipinitialspace=separator not in "\t ",
            strict=strict,
        )
        line = self.skip_lines + 1
        try:
            for cells in reader:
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
            for _, cells in itertools.islice(filter(is_filled, rows), ROWS_TO_LOOK_AT):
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
    if not any('"' in line for line in file.lines()):
        return True
    if separator == "\t" and not _could_be_csv(file):
        return False
    _refuse_swallowed_rows(file, separator)
    return True


def _could_be_csv(file: _File) -> bool:
    """With tabs, quotes are quoting only if a CSV writer could have written all of them."""
    doubles_quotes = any('""' in line for line in file.lines())
    try:
        for _, cells in file.rows("\t", is_quoted=True):
            for cell in cells:
                if not doubles_quotes and ('"' in cell or ("\n" in cell and "\t" in cell)):
                    return False
    except InputError:
        return False
    return True


def _refuse_swallowed_rows(file: _File, separator: str) -> None:
    """Two stray quotes make one text of the rows between them, and that is valid CSV."""
    # In prose a space follows a comma. Between cells none does, unless the file has that style.
    bare = re.escape(separator) + "(?! )" * (separator != "\t")
    if not any(re.search(bare, line) for line in itertools.islice(file.lines(), ROWS_TO_LOOK_AT)):
        bare = re.escape(separator)
    is_wide = _evenness(file.first_rows(separator)) >= 0.5
    texts, suspects, first = 0, 0, 0
    for line, cells in file.rows(separator, is_quoted=True):
        for place, cell in enumerate(cells):
            if "\n" not in cell or (is_wide and len(cells) == 1):  # or a title
                continue
            texts += 1
            if _holds_rows(cells, place, separator, bare):
                if cell.count("\n") > 1:
                    raise _swallowed(file, line)
                suspects, first = suspects + 1, first or line
    if suspects > _BY_CHANCE * texts:
        raise _swallowed(file, first)


def _holds_rows(cells: Sequence[str], place: int, separator: str, bare: str) -> bool:
    """Whether the lines of this cell have the separators that rows in their place would have."""
    lines = cells[place].split("\n")
    needed = [len(cells) - 1 - place, *[len(cells) - 1] * (len(lines) - 2), place]
    is_prose = not any(re.search(bare, line.strip(separator)) for line in lines)
    found = []
    for line, least in zip(lines, needed, strict=True):
        # "Dear Ann," and an indented line are no rows, unless rows have such empty cells.
        line = line.lstrip(separator) if is_prose and cells[0] else line
        line = line.rstrip(separator) if is_prose and cells[-1] else line
        is_evidence = least or len(cells) == 1  # a line that needs no separator proves nothing
        if is_evidence and (line.strip() or least < len(cells) - 1):
            found.append(len(re.findall(bare, line)) >= least)
    return bool(found) and sum(found) >= _ROW_LIKE * len(found)


def _swallowed(file: _File, line: int) -> InputError:
    return InputError(
        f"{file.address}:{line}: a quote opens a text that seems to hold further rows. If quotes "
        "are text, give the file `quoting: none`; if this is one text, `quoting: csv`."
    )
