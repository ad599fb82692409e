"""A workbook's sheet as a grid."""

import itertools
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO

from mtmodel.common.errors import InputError, describe, suggest
from mtmodel.tables.files import require_size
from mtmodel.tables.grid import ROWS_TO_LOOK_AT, Grid, Row, count_filled, count_named, is_filled
from mtmodel.tables.options import Column, Reading

_NOTES_SHARE = 0.2  # of the table's rows; a sheet with no more holds notes


class ErrorValue(str):
    """Such as #NAME?, which has replaced what was typed."""


def xlsx_grid(file: BinaryIO, address: str, reading: Reading, columns: Sequence[Column]) -> Grid:
    import openpyxl

    try:
        require_size(sum(part.file_size for part in zipfile.ZipFile(file).infolist()), address)
        with warnings.catch_warnings(action="ignore"):  # of styles that it does not know
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
    except InputError:
        raise
    except Exception as error:
        raise _not_a_workbook(address, error) from error
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if reading.sheet is None:
        rows = {title: _rows(sheet, address, reading) for title, sheet in sheets.items()}
        chosen = _likely_sheets(rows, columns)
    else:
        chosen = [title for title in sheets if title.casefold() == reading.sheet.casefold()]
    if not chosen:
        raise InputError(f"{address}: no sheet '{reading.sheet}'. {suggest(reading.sheet, sheets)}")
    if len(chosen) > 1:
        raise InputError(f"{address}: any of {', '.join(chosen)} could be meant. Name a `sheet`.")
    return Grid(f"xlsx, sheet {chosen[0]}", _rows(sheets[chosen[0]], address, reading))


def _likely_sheets(sheets: Mapping[str, Iterator[Row]], columns: Sequence[Column]) -> list[str]:
    """Those that name the most columns, or else those that hold a table."""
    names = [column for column in columns if isinstance(column, str)]
    least_cells = 1 if list(columns) == [0] else 2
    named, sizes = {}, {}
    for title, rows in sheets.items():
        first = [cells for _, cells in itertools.islice(filter(is_filled, rows), ROWS_TO_LOOK_AT)]
        named[title] = max((count_named(cells, names) for cells in first), default=-1)
        sizes[title] = sum(count_filled(cells) >= least_cells for cells in first)
    if max(named.values()) > 0 or not any(sizes.values()):
        return [title for title in sheets if named[title] == max(named.values())]
    largest = max(sizes.values())
    return [
        title for title in sheets if sizes[title] > min(largest - 1, _NOTES_SHARE * largest + 1)
    ]


def _rows(sheet: Any, address: str, reading: Reading) -> Iterator[Row]:
    from openpyxl.utils.escape import unescape

    def value_of(cell: Any) -> Any:
        if cell.data_type == "e":
            return ErrorValue(cell.value)
        return unescape(cell.value) if isinstance(cell.value, str) else cell.value

    sheet.reset_dimensions()  # some programs state too few rows
    try:
        for line, row in enumerate(sheet.iter_rows(), start=1):
            if line > (reading.skip_lines or 0):
                yield line, [value_of(cell) for cell in row]
    except Exception as error:
        raise _not_a_workbook(address, error) from error


def _not_a_workbook(address: str, error: Exception) -> InputError:
    return InputError(
        f"{address} cannot be read as xlsx ({describe(error)}). Save it again, with no password."
    )
