"""JSON, JSON Lines, Parquet and xlsx, as grids."""

import io
import itertools
import json
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mtmodel.common.errors import InputError, describe, suggest
from mtmodel.tables.files import require_size
from mtmodel.tables.grid import ROWS_TO_LOOK_AT, Grid, Row, count_named
from mtmodel.tables.options import Column, Reading

# Numbers keep their spelling, as the cells of a CSV file do.
_JSON = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=lambda name: None)


def json_grid(text: str, address: str) -> Grid:
    """The ending does not tell one document from one on each line."""
    documents = list(_documents(text, address))
    if len(documents) == 1 and (records := _records_in(documents[0][1])) is not None:
        dialect, documents = "JSON", list(enumerate(records, start=1))
    else:
        dialect = "JSON Lines"
    for line, record in documents:
        if not isinstance(record, dict):
            raise InputError(f'{address}:{line}: each row is one object, such as {{"text": ...}}.')
    header = list(dict.fromkeys(key for _, record in documents for key in record))
    rows = ((line, [record.get(key) for key in header]) for line, record in documents)
    return Grid(dialect, itertools.chain([(1, header)], rows), has_header=True)


def _documents(text: str, address: str) -> Iterator[tuple[int, Any]]:
    line, start, end = 1, 0, 0
    while True:
        while end < len(text) and text[end].isspace():
            end += 1
        if end == len(text):
            return
        line, start = line + text.count("\n", start, end), end
        try:
            document, end = _JSON.raw_decode(text, start)
        except (json.JSONDecodeError, RecursionError) as error:
            is_one = text[start] == "[" and isinstance(error, json.JSONDecodeError)
            raise InputError(
                f"{address}:{getattr(error, 'lineno', line) if is_one else line}: not valid JSON: "
                f"{getattr(error, 'msg', 'too deep')}. Write a list of objects, or one a line."
            ) from error
        yield line, document


def _records_in(document: Any) -> list[Any] | None:
    """A list of objects, such a list under one key, or columns as pandas writes them."""
    if not isinstance(document, dict) or not document:
        return document if isinstance(document, list) else None
    values = list(document.values())
    lists = [each for each in values if isinstance(each, list) and each and type(each[0]) is dict]
    if len(lists) == 1:
        return lists[0]
    if all(isinstance(each, dict) for each in values):
        rows = dict.fromkeys(row for column in values for row in column)
        return [{key: column.get(row) for key, column in document.items()} for row in rows]
    if all(isinstance(each, list) and len(each) == len(values[0]) for each in values):
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    return None


def parquet_grid(content: bytes, address: str, columns: Sequence[Column]) -> Grid:
    def rows() -> Iterator[Row]:
        try:
            file = pq.ParquetFile(pa.BufferReader(content))
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            require_size(sum(group.total_byte_size for group in groups), address)
            names = file.schema_arrow.names
            yield 1, names
            is_named = any(isinstance(column, str) for column in columns)
            is_read = [not is_named or bool(count_named([name], columns)) for name in names]
            numbers = itertools.count(1)
            for batch in file.iter_batches(8192):
                cells = [
                    _values(column) if wanted else [None] * len(column)
                    for column, wanted in zip(batch.columns, is_read, strict=True)
                ]
                for row in zip(*cells, strict=True):
                    yield next(numbers), row
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"{address} cannot be read as Parquet: {error}") from error

    return Grid("Parquet", rows(), has_header=True)


def _values(column: Any) -> list[Any]:
    if pa.types.is_float32(column.type):  # by its shortest spelling, or 3.8 becomes 3.7999999523
        column = column.cast(pa.string()).cast(pa.float64())
    return list(column.to_pylist())


def xlsx_grid(content: bytes, address: str, reading: Reading, columns: Sequence[Column]) -> Grid:
    import openpyxl

    try:
        parts = zipfile.ZipFile(io.BytesIO(content)).infolist()
        require_size(sum(part.file_size for part in parts), address)
        with warnings.catch_warnings(action="ignore"):  # of styles that it does not know
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    except InputError:
        raise
    except Exception as error:
        raise _not_a_workbook(address, error) from error
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    names = [column for column in columns if isinstance(column, str)]

    def merit(title: str) -> int:
        first = itertools.islice(_sheet_rows(sheets[title], address, reading), ROWS_TO_LOOK_AT)
        return max((count_named(cells, names) for _, cells in first), default=-1)

    if reading.sheet is None:
        merits = {title: merit(title) for title in sheets}
        chosen = [title for title in sheets if merits[title] == max(merits.values())]
    else:
        chosen = [title for title in sheets if title.casefold() == reading.sheet.casefold()]
    if not chosen:
        raise InputError(f"{address}: no sheet '{reading.sheet}'. {suggest(reading.sheet, sheets)}")
    if len(chosen) > 1:
        raise InputError(f"{address}: any of {', '.join(chosen)} could be meant. Name a `sheet`.")
    return Grid(f"xlsx, sheet {chosen[0]}", _sheet_rows(sheets[chosen[0]], address, reading))


def _sheet_rows(sheet: Any, address: str, reading: Reading) -> Iterator[Row]:
    from openpyxl.utils.escape import unescape

    def value_of(cell: Any) -> Any:
        if cell.data_type == "e":  # such as #NAME?, which has replaced what was typed
            return None
        return unescape(cell.value) if isinstance(cell.value, str) else cell.value

    sheet.reset_dimensions()  # some programs state too few rows
    try:
        for line, row in enumerate(sheet.iter_rows(), start=1):
            is_used = any(str(cell.value).strip() for cell in row if cell.value is not None)
            if is_used and line > (reading.skip_lines or 0):
                yield line, [value_of(cell) for cell in row]
    except Exception as error:
        raise _not_a_workbook(address, error) from error


def _not_a_workbook(address: str, error: Exception) -> InputError:
    return InputError(
        f"{address} cannot be read as xlsx ({describe(error)}). Save it again, with no password."
    )
