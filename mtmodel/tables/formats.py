"""A file as a grid, in the format that its name gives."""

import dataclasses
import io
import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from mtmodel.common.errors import InputError
from mtmodel.tables.conll import CONLL_ENDINGS, WordLines
from mtmodel.tables.files import TextFile, ending_of, local_file
from mtmodel.tables.grid import PLAIN_TEXT, Grid, Row, count_named
from mtmodel.tables.in_memory import TABLES
from mtmodel.tables.json_rows import json_grid
from mtmodel.tables.options import Column, Layout, Reading
from mtmodel.tables.parquet import parquet_grid
from mtmodel.tables.separated import separated_grid
from mtmodel.tables.xlsx import xlsx_grid

_PARQUET = (".parquet", ".pq")
_XLSX = (".xlsx", ".xlsm")
_JSON = (".json", ".jsonl", ".ndjson")
_UNREAD = (".xls", ".ods", ".numbers", ".zip", ".bz2", ".xz", ".zst", ".arrow", ".pkl")
_TABLES = (".csv", ".tsv")
# Any other is read as CSV too.
ENDINGS = (*_PARQUET, *_XLSX, *_JSON, *_TABLES, *CONLL_ENDINGS, ".txt")
PLAIN_COLUMN = "text"  # what the lines of a plain file go by, beside 0


def whole_grid(
    reading: Reading,
    address: str,
    columns: Sequence[Column],
    optional: Sequence[Column] = (),
    layout: Layout = "rows",
) -> Grid:
    """With its blank rows. The file is held until its rows are read or let go."""
    ending, wanted = ending_of(address), [*columns, *optional]
    if address in TABLES:
        return parquet_grid(io.BytesIO(TABLES[address]), address, wanted)
    if ending in _UNREAD:
        raise InputError(f"{address}: save it as CSV, TSV, JSON, JSON Lines, Parquet or xlsx.")
    with ExitStack() as stack:
        path = stack.enter_context(local_file(address))
        text = TextFile(path, address, reading.encoding)
        if ending in _PARQUET:
            grid = parquet_grid(path, address, wanted)
        elif ending in _XLSX:
            grid = xlsx_grid(stack.enter_context(path.open("rb")), address, reading, wanted)
        elif ending in _JSON:
            grid = json_grid(text, has_lists=layout == "words")
        elif _has_word_lines(text, reading, columns, layout):
            grid = WordLines.of(text, reading).grid()
        elif _is_plain(text, reading, columns, layout):
            lines = itertools.islice(enumerate(text.lines(), 1), reading.skip_lines, None)
            rows = ((number, [line.rstrip("\n")]) for number, line in lines)
            grid = Grid(PLAIN_TEXT, itertools.chain([(1, columns)], rows), has_header=True)
        else:
            grid = separated_grid(text, reading, wanted)
        return dataclasses.replace(grid, rows=_holding(stack.pop_all(), grid.rows))


def _has_word_lines(
    text: TextFile, reading: Reading, columns: Sequence[Column], layout: Layout
) -> bool:
    if ending_of(text.address) in CONLL_ENDINGS:
        return True
    if layout == "rows" or (ending_of(text.address) == ".csv" and not reading.separator):
        return False
    lines = WordLines.of(text, reading)
    return lines.is_conllu or (lines.is_conll and not _is_header(text, columns))


def _is_plain(text: TextFile, reading: Reading, columns: Sequence[Column], layout: Layout) -> bool:
    """Whether each line is one text, with whatever tabs, commas and quotes it has."""
    if layout == "rows" or len(columns) > 1 or reading.separator:
        return False
    if ending_of(text.address) in _TABLES or _is_header(text, columns):
        return False
    # A tagger reads such a file whatever its train file called the words.
    is_any_column = layout == "words" and "\t" not in next(text.lines(), "")
    return is_any_column or columns[0] in (0, PLAIN_COLUMN)


def _is_header(text: TextFile, columns: Sequence[Column]) -> bool:
    cells = next(text.lines(), "").replace(",", "\t").split("\t")
    return isinstance(columns[0], str) and bool(count_named(cells, columns))


def _holding(stack: ExitStack, rows: Iterator[Row]) -> Iterator[Row]:
    with stack:
        yield from rows
