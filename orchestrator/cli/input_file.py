"""The file that `predict` or `embed` works through."""

import argparse
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from mtmodel.common.errors import InputError
from mtmodel.inference.predictor import Predictor
from mtmodel.tables.grid import MissingColumn
from mtmodel.tables.options import Column, Layout
from mtmodel.tables.table import Table, read_chunks
from orchestrator.cli.model_input import as_columns, data_file, require_same_layout

_HEADINGS = re.compile(r"(text|sentence|question|comment|review|premise)[ _]?\d?", re.IGNORECASE)


@dataclass(frozen=True)
class InputFile:
    """The input, read once to its end: a bad row is refused before any is predicted."""

    chunks: Iterable[Table]
    rows: int
    last: Table
    id_column: Column | None
    layout: Layout

    @property
    def id_name(self) -> str:
        if self.id_column is None:
            return "row"
        return self.id_column if isinstance(self.id_column, str) else "id"

    def ids_of(self, table: Table, done: int) -> Sequence[str | int]:
        """Of a batch that follows so many rows."""
        numbers = range(done + 1, done + len(table.lines) + 1)
        return numbers if self.id_column is None else table.columns[self.id_column]


def open_input(
    options: argparse.Namespace,
    model: Predictor,
    tasks: Sequence[str],
    wanted: list[Column],
    layout: Layout,
) -> InputFile:
    """`tasks` are those whose train files this one should be like."""
    file = data_file(options)
    named_id = as_columns([options.id]) if options.id else []
    if len({type(each) for each in wanted + named_id}) > 1:
        raise InputError("name all columns, or number all of them: give both --text and --id.")
    likely_ids = [*(model.description.columns[task].id for task in tasks), "id"]
    ids = [each for each in likely_ids if each is not None and type(each) is type(wanted[0])]
    if options.text and isinstance(wanted[0], int):  # the train file's places mean nothing here
        ids = []
    chunks, again = (read_chunks(file, Path(), wanted + named_id, ids, layout) for _ in range(2))
    try:
        first = last = next(chunks)
    except MissingColumn as error:
        raise InputError(f"{error} Name this file's columns with --text.") from error
    for task in tasks:
        require_same_layout(options, model, task, first.width)
    may_be_header = isinstance(wanted[0], int) and file.skip_lines is None and first.lines
    if may_be_header and _HEADINGS.fullmatch(first.columns[wanted[0]][0]):
        raise InputError(
            f"{first.name}:{first.lines[0]}: this looks like a header. Name the columns with "
            "--text; if it is a row, add --skip-lines 0."
        )
    rows = len(first.lines)
    for last in chunks:
        rows += len(last.lines)
    id_column = next((each for each in [*named_id, *ids] if each in first.columns), None)
    return InputFile([first] if last is first else again, rows, last, id_column, layout)


def batches(chunks: Iterable[Table], rows: int) -> Iterator[Table]:
    for chunk in chunks:
        for start in range(0, len(chunk.lines), rows):
            yield chunk.where([False] * start + [True] * rows)
