"""`mtsweep predict`: a row of predictions for each row of a file."""

import argparse
import functools
import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, redirect_stdout
from pathlib import Path
from typing import Any

from mtmodel.common.errors import InputError, excerpt, listed
from mtmodel.inference.predictor import Predictor
from mtmodel.tables.files import address_of
from mtmodel.tables.grid import PLAIN_TEXT
from mtmodel.tables.options import Column, Layout
from mtmodel.tables.table import Table
from mtmodel.tables.words import listed_words
from mtmodel.tasks.kind import Prediction
from mtmodel.tasks.kinds import KINDS
from orchestrator.cli.destination import Destination
from orchestrator.cli.input_file import InputFile, batches, open_input
from orchestrator.cli.model_input import (
    open_model,
    text_columns,
)
from orchestrator.cli.prediction_files import TaskColumns
from orchestrator.views.formats import counted
from orchestrator.views.terminal.console import make_console, say
from orchestrator.views.terminal.row_progress import RowProgress

_CELLS_AT_ONCE = 2**18  # of the output
_LINES_LISTED = 6


def run(options: argparse.Namespace) -> int:
    out = Destination(options.out, address_of(options.file, Path()))
    with redirect_stdout(sys.stderr if out.is_stdout else sys.stdout):
        model, names = open_model(options)
        gc.freeze()  # or each batch's rows make the collector go through all of torch again
        try:
            _predict(options, model, names, out)
        finally:
            gc.unfreeze()
    return 0


def _predict(
    options: argparse.Namespace, model: Predictor, names: list[str], out: Destination
) -> None:
    tasks = [_Task(model, name, text_columns(options, model, name)) for name in names]
    source = _open_source(options, model, tasks)
    columns = [task.columns(f".{task.name}" * (len(tasks) > 1)) for task in tasks]
    if any(source.id_name in each.types for each in columns):
        raise InputError(f"--id {source.id_name}: the predictions have that name. Rename it.")
    if not options.force:
        trained_ids = (str(each.id) for each in model.description.columns.values())
        out.require_replaceable(["row", "id", source.id_name, *trained_ids])
    id_column = source.id_name, int if source.id_column is None else str
    at_once = max(1, _CELLS_AT_ONCE // sum(len(each.types) for each in columns))
    console = make_console(sys.stderr)
    with (
        out.opened() as file,
        RowProgress(console, source.rows, console.is_interactive and not file.isatty()) as progress,
        closing(out.writer(file, id_column, columns)) as writer,
    ):
        done = 0

        def show_progress() -> None:
            progress.update(sum(task.rows_done for task in tasks) / len(tasks))

        for table in batches(source.chunks, at_once):
            ids = source.ids_of(table, done)
            found = (task.predict(table, source.layout, show_progress) for task in tasks)
            writer.write([*zip(ids, *found, strict=True)])
            done += len(table.lines)
    for task in tasks:
        for remark in task.remarks():
            say(f"{task.name}: {remark}.")
    if writer.guarded_cells:
        say(
            f"A ' stands before {counted(writer.guarded_cells, 'cell')} that a spreadsheet would "
            "run as a formula. A .jsonl or .parquet file has the exact values."
        )
    for remark in source.last.remarks:
        say(f"{source.last.name}: {remark}.")
    say(f"{counted(done, 'row')} ({source.last.dialect}) predicted into {out}.")


class _Task:
    """Predicts one task for batch after batch, and counts what the user should know."""

    def __init__(self, model: Predictor, name: str, text: list[list[Column]]) -> None:
        self._model, self.name, self.text = model, name, text
        self.kind = KINDS[model.config_of(name).kind]
        self.rows_done = 0.0
        self._cut = self._empty = 0
        self._empty_lines: list[int] = []

    def columns(self, suffix: str) -> TaskColumns:
        model, kind = self._model, self.kind
        (example,) = model.predict(self.name, [("a", "a")] if len(self.text) == 2 else ["a"])
        separator = model.description.columns[self.name].label_separator
        as_cell = functools.partial(kind.as_cell, separator=separator)
        return TaskColumns(
            suffix, type(example.label), [*example.probabilities], as_cell, [*example.details]
        )

    def predict(
        self, table: Table, layout: Layout, on_progress: Callable[[], None]
    ) -> list[Prediction | None]:
        texts: list[list[Any]] = [table.joined(columns) for columns in self.text]
        if layout == "words":
            trained = self._model.description.columns[self.name]
            is_spaced = (
                trained.is_spaced and trained.text == self.text and table.dialect != PLAIN_TEXT
            )
            texts = [[self._from_words(cell, is_spaced) for cell in column] for column in texts]
        rows = list(zip(*texts, strict=True))
        empty = [line for line, texts in zip(table.lines, rows, strict=True) if not all(texts)]
        self._empty += len(empty)
        self._empty_lines = [*self._empty_lines, *empty][:_LINES_LISTED]
        end = self.rows_done + len(rows)

        def count(done: float, cut: int) -> None:
            self.rows_done, self._cut = self.rows_done + done, self._cut + cut
            on_progress()

        given = [texts if len(texts) == 2 else texts[0] for texts in rows if all(texts)]
        found = iter(self._model.predict(self.name, given, count))
        self.rows_done = end
        return [next(found) if all(texts) else None for texts in rows]

    def _from_words(self, cell: str, is_spaced: bool) -> str | list[str]:
        if (words := listed_words(cell)) is None:
            return cell.split() if is_spaced else cell
        return words if self.kind.layout == "words" else " ".join(words)

    def remarks(self) -> Iterator[str]:
        if self._empty:
            lines = listed(self._empty_lines)
            yield f"{counted(self._empty, 'row')} with no text left empty (line {lines})"
        if self._cut:
            limit = self._model.description.config.max_length
            yield f"max_length {limit} cut the text of {counted(self._cut, 'row')}, as in training"
        thresholds = self._model.thresholds(self.name)
        if len({*thresholds.values()}) > 1:
            yield "each label applies above a threshold of its own, which the model's README.md has"
        elif thresholds:
            what = excerpt(next(iter(thresholds))) if len(thresholds) == 1 else "a label"
            yield f"{what} is predicted above a probability of {max(thresholds.values()):.4g}"


def _open_source(options: argparse.Namespace, model: Predictor, tasks: list[_Task]) -> InputFile:
    wanted = list(dict.fromkeys(each for task in tasks for text in task.text for each in text))
    layouts = {task.kind.layout for task in tasks}
    layout: Layout = "words" if "words" in layouts else "lines" if layouts == {"lines"} else "rows"
    if layout == "words":  # their column comes first
        wanted.sort(
            key=lambda e: not any(t.kind.layout == "words" and [[e]] == t.text for t in tasks)
        )
    return open_input(options, model, [task.name for task in tasks], wanted, layout)
