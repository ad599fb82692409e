"""Chosen columns of a data file, as text."""

import itertools
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mtmodel.data.files import address_of, as_text, ending_of, read_content
from mtmodel.data.grid import (
    MAX_CELL_CHARACTERS,
    ROWS_TO_LOOK_AT,
    Grid,
    MissingColumn,
    count_named,
    find_header,
    place_of,
)
from mtmodel.data.separated import name_of, separated_grid
from mtmodel.data.spec import Column, DataFile
from mtmodel.data.structured import json_grid, parquet_grid, xlsx_grid
from mtmodel.errors import InputError, excerpt, listed

_OTHER_FORMATS = (".xls", ".ods", ".numbers", ".zip", ".bz2", ".xz", ".zst", ".arrow", ".pkl")


@dataclass(frozen=True)
class Table:
    name: str
    dialect: str
    lines: list[int]  # where each row starts; in Parquet and JSON, its number
    columns: dict[Column, list[str]]
    remarks: list[str]  # on what was passed over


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
        each for each in optional if (count_named([each], header) if is_named else each is not None)
    ]
    where = f"{address}:{header_line}"
    places = {each: place_of(each, header, where) for each in [*columns, *present]}
    last = max(places.values())
    # More cells may mean a separator within a text, which would shift the labels after it.
    labels_come_first = all(places[label] == min(places[c] for c in columns) for label in labels)
    takes_more = grid.separator == "\t" and not is_named and labels_come_first
    width = len(header) if not is_named else max(last, _last_filled(header)) + 1

    table = Table(address, grid.dialect, [], {each: [] for each in places}, [])
    longer, repeats = [], []
    is_text = grid.separator is not None
    for line, cells in itertools.chain(first[at + (is_named or grid.has_header) :], grid.rows):
        if is_named and cells == header and not grid.has_header:
            repeats.append(line)
            continue
        if len(cells) <= last and not is_text and (is_named or last < len(header)):
            cells = [*cells, *[None] * last]  # a sheet leaves out a row's empty end
        has_more = is_text and len(cells) > width and _last_filled(cells) >= len(header)
        if len(cells) <= last or (has_more and not takes_more):
            raise _uneven(f"{address}:{line}", len(cells), last, (header_line, header), grid)
        if has_more:
            longer.append(line)
        table.lines.append(line)
        for column, place in places.items():
            cell = cells[place]
            text = cell if is_text else _as_text(cell, column in labels, f"{address}:{line}")
            table.columns[column].append(text.strip())
    for lines, remark in (
        ([line for line, _ in first[:at]], "passed over what stands above the header"),
        (repeats, "passed over repeats of the header"),
        (longer, "ignored the cells that some rows have more than the first"),
    ):
        if lines:
            table.remarks.append(f"{remark} (line {listed(lines)})")
    return table


def _last_filled(cells: Sequence[Any]) -> int:
    return max((at for at, cell in enumerate(cells) if cell and str(cell).strip()), default=-1)


def _uneven(where: str, cells: int, last: int, header: tuple[int, Any], grid: Grid) -> InputError:
    if cells <= last and last >= len(header[1]):
        return MissingColumn(
            f"{where}: no column {last}; they go from 0 to {cells - 1}. Check the numbers and "
            "`separator`, or pass over title lines with `skip_lines`."
        )
    return InputError(
        f"{where}: {cells} cells where line {header[0]} has {len(header[1])}. Mend or remove the "
        f"row; a text with a {name_of(grid.separator or ',')} or a line break in it needs double "
        "quotes around it."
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
