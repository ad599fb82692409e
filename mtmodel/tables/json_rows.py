"""JSON and JSON Lines as grids."""

import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any

from mtmodel.common.errors import InputError
from mtmodel.tables.files import TextFile
from mtmodel.tables.grid import Grid

# Numbers keep their spelling, as the cells of a CSV file do.
_JSON = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=lambda name: None)


def json_grid(file: TextFile, has_lists: bool) -> Grid:
    """The ending does not tell one document from one on each line. Only the latter streams.

    `has_lists` is for rows with lists in their cells, of which a lone one looks like columns.
    """
    if _has_a_document_on_each_line(file):
        return _grid("JSON Lines", _line_documents(file), _line_documents(file), file.address)
    documents, dialect = list(_documents("".join(file.lines()), file.address)), "JSON Lines"
    if len(documents) == 1 and (records := _records_in(documents[0][1], has_lists)) is not None:
        documents, dialect = list(enumerate(records, start=1)), "JSON"
    return _grid(dialect, documents, documents, file.address)


def _grid(
    dialect: str, keyed: Iterable[tuple[int, Any]], again: Iterable[tuple[int, Any]], address: str
) -> Grid:
    """Any row may bring a new key, so the rows are gone through twice."""
    header: dict[str, None] = {}
    for line, record in keyed:
        if not isinstance(record, dict):
            raise InputError(f'{address}:{line}: each row is one object, such as {{"text": ...}}.')
        header |= dict.fromkeys(record)
    rows = ((line, [record.get(key) for key in header]) for line, record in again)
    return Grid(dialect, itertools.chain([(1, [*header])], rows), has_header=True)


def _has_a_document_on_each_line(file: TextFile) -> bool:
    first = list(itertools.islice(filter(str.strip, file.lines()), 2))
    try:
        return len(first) == 2 and bool([*_documents(first[0], file.address)])
    except InputError:
        return False


def _line_documents(file: TextFile) -> Iterator[tuple[int, Any]]:
    for line, text in enumerate(file.lines(), start=1):
        yield from _documents(text.rstrip(), file.address, line)


def _documents(text: str, address: str, first_line: int = 1) -> Iterator[tuple[int, Any]]:
    line, start, end = first_line, 0, 0
    while True:
        while end < len(text) and text[end].isspace():
            end += 1
        if end == len(text):
            return
        line, start = line + text.count("\n", start, end), end
        try:
            document, end = _JSON.raw_decode(text, start)
        except (json.JSONDecodeError, RecursionError) as error:
            if text[start] == "[" and isinstance(error, json.JSONDecodeError):
                line = first_line + error.lineno - 1
            raise InputError(
                f"{address}:{line}: not valid JSON: {getattr(error, 'msg', 'too deep')}. Write a "
                "list of objects, or one a line."
            ) from error
        yield line, document


def _records_in(document: Any, has_lists: bool) -> list[Any] | None:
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
        if has_lists and not any(isinstance(cell, list) for each in values for cell in each):
            return None
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    return None
