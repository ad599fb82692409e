"""Chosen columns of a data file, as text."""

import dataclasses
import itertools
import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mtmodel.common.errors import InputError, excerpt, listed
from mtmodel.tables.files import address_of
from mtmodel.tables.formats import whole_grid
from mtmodel.tables.grid import (
    MAX_CELL_CHARACTERS,
    PLAIN_TEXT,
    ROWS_TO_LOOK_AT,
    Grid,
    Row,
    count_named,
    find_header,
    is_filled,
    place_of,
    plain,
)
from mtmodel.tables.options import Column, DataFile, Layout
from mtmodel.tables.shifts import RowLayout, refuse_shifted_labels
from mtmodel.tables.words import are_words, listed_words
from mtmodel.tables.xlsx import ErrorValue

CHUNK_ROWS = 2**15  # a text that repeats within a chunk is encoded once
CHUNK_CHARACTERS = 2**21
_LINES_LISTED = 6


@dataclass(frozen=True)
class Table:
    name: str
    dialect: str
    lines: list[int]  # where each row starts; in Parquet and JSON, its number
    columns: dict[Column, list[str]]
    remarks: list[str]  # on what was passed over
    width: int  # cells in the first row
    class_names: dict[Column, list[str]]  # of the columns whose numbers stand for names

    def where(self, kept: Sequence[bool]) -> "Table":
        columns = {name: [*itertools.compress(own, kept)] for name, own in self.columns.items()}
        lines = [*itertools.compress(self.lines, kept)]
        return dataclasses.replace(self, lines=lines, columns=columns)

    def joined(self, columns: Sequence[Column]) -> list[str]:
        """One text for each row."""
        if len(columns) == 1:
            return self.columns[columns[0]]
        parts = zip(*(self.columns[column] for column in columns), strict=True)
        return [" ".join(filter(None, cells)) for cells in parts]


def open_grid(file: DataFile, address: str, columns: Sequence[Column]) -> Grid:
    """Without blank rows, but in the formats that have a fixed header."""
    grid = whole_grid(file, address, columns)
    return grid if grid.has_header else dataclasses.replace(grid, rows=filter(is_filled, grid.rows))


def read_table(
    file: DataFile,
    folder: Path,
    columns: Sequence[Column],
    labels: Collection[Column] = (),
    optional: Sequence[Column] = (),
    layout: Layout = "rows",
) -> Table:
    """`labels` are those of the `columns` that hold labels. `optional` ones may be missing."""
    reader = _Reader(file, folder, columns, labels, optional, layout)
    grid, table = reader.grid, reader.new_table()
    place = max((reader.places[label] for label in labels), default=0)
    may_shift = len(labels) == 1 and place > 0 and grid.separator and file.quoting is None
    after = []
    for line, cells in reader.rows(keeps_all=False):
        reader.append(table, line, cells)
        if may_shift:
            after.append(cells[place + 1].strip() if len(cells) > place + 1 else "")
    if may_shift:
        (label,) = labels
        refuse_shifted_labels(table.name, grid, table.lines, table.columns[label], after)
    if grid.dialect == PLAIN_TEXT:  # a blank line is no row here
        table = table.where([*map(bool, table.columns[columns[0]])])
    return dataclasses.replace(table, remarks=reader.remarks())


def read_chunks(
    file: DataFile,
    folder: Path,
    columns: Sequence[Column],
    optional: Sequence[Column] = (),
    layout: Layout = "rows",
) -> Iterator[Table]:
    """A file to predict for, in flat memory, with a row for each of its rows, empty ones too.

    There is at least one chunk, and only the last has `remarks`. A bad row raises when it is
    reached, so go through the file once to check and count it before spending compute on it.
    """
    reader = _Reader(file, folder, columns, (), optional, layout)
    table, characters = reader.new_table(), 0
    for line, cells in reader.rows(keeps_all=True):
        if len(table.lines) >= CHUNK_ROWS or characters >= CHUNK_CHARACTERS:
            yield table
            table, characters = reader.new_table(), 0
        reader.append(table, line, cells)
        characters += sum(len(column[-1]) for column in table.columns.values())
    yield dataclasses.replace(table, remarks=reader.remarks())


class _Reader:
    """Finds a file's header and columns, and then checks its rows one by one."""

    def __init__(
        self,
        file: DataFile,
        folder: Path,
        columns: Sequence[Column],
        labels: Collection[Column],
        optional: Sequence[Column],
        layout: Layout,
    ) -> None:
        """Under the layout `words`, the first column has them, and is left exactly as it is."""
        self._words = columns[0] if layout == "words" else None
        self._address, self._labels = address_of(file.file, folder), labels
        self.grid = grid = whole_grid(file, self._address, columns, optional, layout)
        self._body, ahead = itertools.tee(grid.rows)
        first = [*itertools.islice(filter(self._is_row, ahead), ROWS_TO_LOOK_AT)]
        if not first or not first[0][1]:
            raise InputError(f"{self._address} is empty.")
        self._is_named = is_named = isinstance(columns[0], str)
        at = find_header(first, columns) if is_named and not grid.has_header else 0
        line, header = first[at]
        where = f"{self._address}:{line}"
        present = [
            each
            for each in optional
            if (count_named([each], header) if isinstance(each, str) else each < len(header))
        ]
        self.places = {each: place_of(each, header, where) for each in [*columns, *present]}
        if is_named or grid.has_header:
            next(row for row in self._body if row is first[at])
        elif file.skip_lines is None and _is_numbering(header):
            raise InputError(
                f"{where}: this looks like pandas' header. Add `skip_lines: 1`, or 0 if not."
            )
        # More cells may mean a separator within a text, which would shift the labels after it.
        start = min(self.places[column] for column in columns)
        labels_come_first = all(self.places[label] == start for label in labels)
        widths = Counter(len(cells) for _, cells in first[at + is_named :] or first)
        self._layout = RowLayout(
            self._address,
            grid,
            header=first[at],
            usual=widths.most_common(1)[0][0],
            last=max(self.places.values()),
            takes_more=grid.separator == "\t" and not is_named and labels_come_first,
            is_trusted=file.quoting is not None,
        )
        self._passed_over: dict[str, list[int]] = {}
        for line, _ in first[:at]:
            self._note("passed over what stands above the header", line)

    def new_table(self) -> Table:
        known = self.grid.class_names
        names = {column: known[place] for column, place in self.places.items() if place in known}
        columns: dict[Column, list[str]] = {column: [] for column in self.places}
        width = len(self._layout.header[1])
        return Table(self._address, self.grid.dialect, [], columns, [], width, names)

    def rows(self, keeps_all: bool) -> Iterator[Row]:
        """Each with a cell at all the places. `keeps_all` is for blank rows and header repeats."""
        grid, layout, header = self.grid, self._layout, self._layout.header[1]
        drops_repeats = self._is_named and not grid.has_header and not keeps_all
        for line, cells in self._with_gaps() if keeps_all else filter(self._is_row, self._body):
            if drops_repeats and _repeats(cells, header):
                self._note("passed over repeats of the header", line)
                continue
            if not cells or (not grid.separator and (self._is_named or layout.last < len(header))):
                cells = [*cells, *[""] * (layout.last + 1)]  # a sheet leaves out a row's empty end
            elif layout.has_more(line, cells):
                self._note("ignored the cells that some rows have more than the first", line)
            yield line, cells

    def append(self, table: Table, line: int, cells: Sequence[Any]) -> None:
        table.lines.append(line)
        for column, place in self.places.items():
            cell = cells[place]
            text, keeps_lists = cell, column == self._words or column in self._labels
            if not self.grid.separator:
                text = cell_text(cell, keeps_lists, f"{self._address}:{line}")
            text = text.strip()
            if column == self._words and type(cell) is str and text:
                text = cell  # as it is, since a span's offsets refer to it
            elif text[:1] == "[" and not keeps_lists and are_words(words := listed_words(text)):
                text = " ".join(words or ()).strip()  # pandas writes a list so
            table.columns[column].append(text)

    def remarks(self) -> list[str]:
        return [f"{remark} (line {listed(lines)})" for remark, lines in self._passed_over.items()]

    def _note(self, remark: str, line: int) -> None:
        if len(lines := self._passed_over.setdefault(remark, [])) < _LINES_LISTED:
            lines.append(line)

    def _is_row(self, row: Row) -> bool:
        return self.grid.has_header or is_filled(row)

    def _with_gaps(self) -> Iterable[Row]:
        """A blank line between rows is a row in a sheet, and in a file of one column."""
        is_sheet, is_narrow = not self.grid.separator, len(self._layout.header[1]) == 1
        gap = None
        for row in self._body:
            line, cells = row
            is_row = self._is_row(row)
            if is_row or (not is_sheet and len(cells) >= 2 - is_narrow):  # such as "" or ,,
                yield from ((blank, []) for blank in range(gap or line, line))
                yield row if is_row else (line, [])
                gap = None
            elif is_sheet or is_narrow:
                gap = gap or line


def _is_numbering(cells: Sequence[Any]) -> bool:
    names = [plain(cell) for cell in cells if plain(cell)]
    return len(names) > 1 and names == [str(number) for number in range(len(names))]


def _repeats(cells: Sequence[Any], header: Sequence[Any]) -> bool:
    pairs = itertools.zip_longest(cells, header)
    return all(plain(cell).casefold() == plain(name).casefold() for cell, name in pairs)


def cell_text(cell: object, is_label: bool, where: str) -> str:
    if cell is None or cell != cell:  # pandas writes a missing value as NaN
        return ""
    if isinstance(cell, ErrorValue):
        return "#N/A" if is_label else ""
    if isinstance(cell, list) and is_label:
        if {*map(type, cell)} <= {str}:  # checked as one text, as a sentence has many words
            cell_text("".join(cell), False, where)
            return json.dumps(cell, ensure_ascii=False)
        return json.dumps([cell_text(each, False, where) for each in cell], ensure_ascii=False)
    if isinstance(cell, dict) and is_label:
        marks = {name: cell_text(each, False, where) for name, each in cell.items()}
        return json.dumps(marks, ensure_ascii=False)
    if isinstance(cell, list) and are_words(cell):
        cell = " ".join(cell)
    if isinstance(cell, list | tuple | dict | bytes):
        raise InputError(f"{where}: {excerpt(cell)} is not one text or number. Flatten the column.")
    text = str(cell).lower() if isinstance(cell, bool) else str(cell)
    if len(text) > MAX_CELL_CHARACTERS:
        raise InputError(
            f"{where}: a cell is over the limit of {MAX_CELL_CHARACTERS:,} characters. Shorten it."
        )
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{where}: half of a \\u surrogate pair. Mend or remove it.") from error
    return text.replace("\r\n", "\n")
