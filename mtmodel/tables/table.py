"""Chosen columns of a data file, as text."""

import itertools
import json
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mtmodel.common.errors import InputError, excerpt, listed
from mtmodel.tables.files import address_of, as_text, ending_of, read_content
from mtmodel.tables.grid import (
    MAX_CELL_CHARACTERS,
    ROWS_TO_LOOK_AT,
    Grid,
    MissingColumn,
    Row,
    count_named,
    find_header,
    place_of,
    plain,
)
from mtmodel.tables.options import Column, DataFile
from mtmodel.tables.separated import name_of, separated_grid
from mtmodel.tables.structured import json_grid, parquet_grid, xlsx_grid

_OTHER_FORMATS = (".xls", ".ods", ".numbers", ".zip", ".bz2", ".xz", ".zst", ".arrow", ".pkl")


@dataclass(frozen=True)
class Table:
    name: str
    dialect: str
    lines: list[int]  # where each row starts; in Parquet and JSON, its number
    columns: dict[Column, list[str]]
    remarks: list[str]  # on what was passed over
    width: int  # cells in the first row


def open_grid(file: DataFile, address: str, columns: Sequence[Column]) -> Grid:
    ending = ending_of(address)
    if ending in _OTHER_FORMATS:
        raise InputError(f"{address}: save it as CSV, TSV, JSON, JSON Lines, Parquet or xlsx.")
    content = read_content(address)
    if ending in (".parquet", ".pq"):
        return parquet_grid(content, address, columns)
    if ending in (".xlsx", ".xlsm"):
        return xlsx_grid(content, address, file, columns)
    text = as_text(content, file.encoding, address)
    if ending in (".json", ".jsonl", ".ndjson"):
        return json_grid(text, address)
    return separated_grid(text, address, file, columns)


def read_table(
    file: DataFile,
    folder: Path,
    columns: Sequence[Column],
    labels: Collection[Column] = (),
    optional: Sequence[Column] = (),
) -> Table:
    """`labels` are those of the `columns` that hold labels. `optional` ones may be missing."""
    address = address_of(file.file, folder)
    grid = open_grid(file, address, [*columns, *optional])
    first = list(itertools.islice(grid.rows, ROWS_TO_LOOK_AT))
    if not first or not first[0][1]:
        raise InputError(f"{address} is empty.")
    is_named = isinstance(columns[0], str)
    at = find_header(first, columns) if is_named and not grid.has_header else 0
    header_line, header = first[at]
    present = [
        each
        for each in optional
        if (count_named([each], header) if isinstance(each, str) else each < len(header))
    ]
    where = f"{address}:{header_line}"
    places = {each: place_of(each, header, where) for each in [*columns, *present]}
    body = first[at + (is_named or grid.has_header) :]
    if not is_named and file.skip_lines is None and _is_numbering(header) and not grid.has_header:
        raise InputError(
            f"{where}: this looks like pandas' header. Add `skip_lines: 1`, or 0 if not."
        )
    # More cells may mean a separator within a text, which would shift the labels after it.
    labels_come_first = all(places[label] == min(places[c] for c in columns) for label in labels)
    layout = _RowLayout(
        header=first[at],
        usual=Counter(len(cells) for _, cells in body or first).most_common(1)[0][0],
        last=max(places.values()),
        takes_more=grid.separator == "\t" and not is_named and labels_come_first,
    )

    table = Table(address, grid.dialect, [], {each: [] for each in places}, [], len(header))
    longer, repeats = [], []
    for line, cells in itertools.chain(body, grid.rows):
        if is_named and not grid.has_header and _repeats(cells, header):
            repeats.append(line)
            continue
        if grid.separator is None and (is_named or layout.last < len(header)):
            cells = [*cells, *[None] * layout.last]  # a sheet leaves out a row's empty end
        elif layout.has_more(cells, f"{address}:{line}", grid):
            longer.append(line)
        table.lines.append(line)
        for column, place in places.items():
            cell = cells[place]
            text = cell if grid.separator else _as_text(cell, column in labels, f"{address}:{line}")
            table.columns[column].append(text.strip())
    if grid.separator and file.quoting is None:
        _refuse_swallowed_rows(table, labels, grid.separator)
    for lines, remark in (
        ([line for line, _ in first[:at]], "passed over what stands above the header"),
        (repeats, "passed over repeats of the header"),
        (longer, "ignored the cells that some rows have more than the first"),
    ):
        if lines:
            table.remarks.append(f"{remark} (line {listed(lines)})")
    return table


def _is_numbering(cells: Sequence[Any]) -> bool:
    names = [plain(cell) for cell in cells if plain(cell)]
    return len(names) > 1 and names == [str(number) for number in range(len(names))]


def _repeats(cells: Sequence[Any], header: Sequence[Any]) -> bool:
    pairs = itertools.zip_longest(cells, header)
    return all(plain(cell).casefold() == plain(name).casefold() for cell, name in pairs)


@dataclass(frozen=True)
class _RowLayout:
    """What a text file's rows look like, so that one whose cells have shifted stands out."""

    header: Row  # or the first row
    usual: int  # cells in a row
    last: int  # of the places that are read
    takes_more: bool

    def has_more(self, cells: Sequence[Any], where: str, grid: Grid) -> bool:
        """Whether it has extra cells that do no harm. Any other unevenness is an error."""
        (line, header), count = self.header, len(cells)
        if count == len(header) > self.last:
            return False
        if count <= self.last >= len(header):
            raise MissingColumn(
                f"{where}: no column {self.last}; they go from 0 to {count - 1}. Check the numbers "
                "and `separator`, or pass over title lines with `skip_lines`."
            )
        filled, named = _last_filled(cells), _last_filled(header)
        if count > self.last and self.takes_more:
            return filled >= len(header)
        is_padded = count > len(header) and filled <= self.last
        is_trimmed = named < count < len(header)
        if (
            count > self.last
            and filled < len(header)
            and (count == self.usual or is_padded or is_trimmed)
        ):
            return False
        hint = ", and `quoting: csv`" * grid.dialect.endswith("are text")
        raise InputError(
            f"{where}: {count} cells where line {line} has {len(header)}. Mend or remove the row; "
            f"a text with a {name_of(grid.separator or ',')} or a line break in it needs double "
            f"quotes around it{hint}."
        )


def _last_filled(cells: Sequence[Any]) -> int:
    return max((at for at, cell in enumerate(cells) if cell and str(cell).strip()), default=-1)


def _refuse_swallowed_rows(table: Table, labels: Collection[Column], separator: str) -> None:
    """Two stray quotes make one text of the rows between them, with their labels in it."""
    known = {cell for column in labels for cell in table.columns[column] if cell}
    for column in table.columns.values():
        for line, text in zip(table.lines, column, strict=True):
            if "\n" in text and separator in text:
                first, second, *_ = (each.split(separator) for each in text.split("\n"))
                if known & {*first[1:], *second[:-1]}:
                    raise InputError(
                        f"{table.name}:{line}: a quote opens a text that seems to hold further "
                        "rows. Mend it, or say what quotes are with `quoting: none` or csv."
                    )


def _as_text(cell: object, is_label: bool, where: str) -> str:
    if cell is None or cell != cell:  # pandas writes a missing value as NaN
        return ""
    if isinstance(cell, list) and is_label:
        return json.dumps([_as_text(each, False, where) for each in cell], ensure_ascii=False)
    if isinstance(cell, list | dict | bytes):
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
