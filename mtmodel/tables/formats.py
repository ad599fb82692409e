"""A file as a grid, in the format that its name gives."""

import dataclasses
import io
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from mtmodel.common.errors import InputError
from mtmodel.tables.files import TextFile, ending_of, local_file
from mtmodel.tables.grid import Grid, Row
from mtmodel.tables.in_memory import TABLES
from mtmodel.tables.json_rows import json_grid
from mtmodel.tables.options import Column, Reading
from mtmodel.tables.parquet import parquet_grid
from mtmodel.tables.separated import separated_grid
from mtmodel.tables.xlsx import xlsx_grid

_PARQUET = (".parquet", ".pq")
_XLSX = (".xlsx", ".xlsm")
_JSON = (".json", ".jsonl", ".ndjson")
_UNREAD = (".xls", ".ods", ".numbers", ".zip", ".bz2", ".xz", ".zst", ".arrow", ".pkl")
ENDINGS = (*_PARQUET, *_XLSX, *_JSON, ".csv", ".tsv", ".txt")  # any other is read as CSV too


def whole_grid(reading: Reading, address: str, columns: Sequence[Column]) -> Grid:
    """With its blank rows. The file is held until its rows are read or let go."""
    if address in TABLES:
        return parquet_grid(io.BytesIO(TABLES[address]), address, columns)
    ending = ending_of(address)
    if ending in _UNREAD:
        raise InputError(f"{address}: save it as CSV, TSV, JSON, JSON Lines, Parquet or xlsx.")
    with ExitStack() as stack:
        path = stack.enter_context(local_file(address))
        text = TextFile(path, address, reading.encoding)
        if ending in _PARQUET:
            grid = parquet_grid(path, address, columns)
        elif ending in _XLSX:
            grid = xlsx_grid(stack.enter_context(path.open("rb")), address, reading, columns)
        elif ending in _JSON:
            grid = json_grid(text)
        else:
            grid = separated_grid(text, reading, columns)
        return dataclasses.replace(grid, rows=_holding(stack.pop_all(), grid.rows))


def _holding(stack: ExitStack, rows: Iterator[Row]) -> Iterator[Row]:
    with stack:
        yield from rows
