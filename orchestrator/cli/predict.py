"""`mtsweep predict`: a row of predictions for each row of a file."""

import argparse
import re
from pathlib import Path

from mtmodel.common.errors import InputError, listed
from mtmodel.common.storage import Location
from mtmodel.inference.predictor import Predictor
from mtmodel.tables.files import address_of
from mtmodel.tables.grid import MissingColumn
from mtmodel.tables.options import Column
from mtmodel.tables.table import Table, read_table
from mtmodel.tasks.kinds import KINDS
from mtmodel.tasks.rows import joined
from orchestrator.cli.model_input import (
    as_columns,
    data_file,
    open_model,
    require_same_layout,
    text_columns,
)
from orchestrator.run.csv_text import csv_bytes, is_formula
from orchestrator.views.formats import counted, place

_NOT_CSV = (".tsv", ".xlsx", ".xls", ".json", ".jsonl", ".parquet", ".gz", ".zip")
_HEADINGS = re.compile(r"(text|sentence|question|comment|review|premise)[ _]?\d?", re.IGNORECASE)


def run(options: argparse.Namespace) -> int:
    file, out = data_file(options), Location.of(options.out)
    is_special = Path(str(out)).exists() and not Path(str(out)).is_file()
    if str(out) == address_of(file.file, Path()) or is_special or out.children():
        raise InputError(f"-o {options.out} is the input file, or no plain file. Name a new one.")
    if Path(out.name).suffix.lower() in _NOT_CSV:
        raise InputError(f"-o {options.out}: predictions are written as CSV. End the name in .csv.")
    model, tasks = open_model(options)
    texts = {task: text_columns(options, model, task) for task in tasks}
    wanted = list(dict.fromkeys(each for own in texts.values() for text in own for each in text))
    named_id = as_columns([options.id]) if options.id else []
    if len({type(each) for each in wanted + named_id}) > 1:
        raise InputError("name all columns, or number all of them: give both --text and --id.")
    likely_ids: list[Column | None] = [model.description.columns[task].id for task in tasks]
    ids = [each for each in [*likely_ids, "id"] if type(each) is type(wanted[0])]
    if options.text and isinstance(wanted[0], int):  # the train file's places mean nothing here
        ids = []
    try:
        table = read_table(
            file, Path(), wanted + named_id, optional=[e for e in ids if e is not None]
        )
    except MissingColumn as error:
        raise InputError(f"{error} Name this file's columns with --text.") from error
    for task in tasks:
        require_same_layout(options, model, task, table.width)
    may_be_header = isinstance(wanted[0], int) and file.skip_lines is None and table.lines
    if may_be_header and _HEADINGS.fullmatch(table.columns[wanted[0]][0]):
        raise InputError(
            f"{table.name}:{table.lines[0]}: this looks like a header. Name the columns with "
            "--text; if it is a row, add --skip-lines 0."
        )
    id_column = next((each for each in [*named_id, *ids] if each in table.columns), None)
    columns: dict[str, list[object]] = {}
    if id_column is None:
        columns["row"] = [*range(1, len(table.lines) + 1)]
    else:
        columns[id_column if isinstance(id_column, str) else "id"] = [*table.columns[id_column]]
    for task in tasks:
        columns |= _predicted(model, task, table, texts[task], f".{task}" * (len(tasks) > 1))
    out.write_bytes(csv_bytes(list(columns), zip(*columns.values(), strict=True)))
    if id_column is not None and (guarded := sum(map(is_formula, table.columns[id_column]))):
        print(
            f"A ' stands before {counted(guarded, 'id')} that a spreadsheet would run as a formula."
        )
    for remark in table.remarks:
        print(f"{table.name}: {remark}.")
    print(f"{counted(len(table.lines), 'row')} ({table.dialect}) predicted into {place(out)}.")
    return 0


def _predicted(
    model: Predictor, task: str, table: Table, text: list[list[Column]], suffix: str
) -> dict[str, list[object]]:
    rows = list(zip(*(joined(table, columns) for columns in text), strict=True))
    usable = [row for row, texts in enumerate(rows) if all(texts)]
    if empty := [line for line, texts in zip(table.lines, rows, strict=True) if not all(texts)]:
        print(
            f"{task}: {counted(len(empty), 'row')} with no text left empty (line {listed(empty)})."
        )
    given = [rows[row] if len(text) == 2 else rows[row][0] for row in usable]
    config = model.config_of(task)
    classes, kind = config.labels.classes, KINDS[config.kind]
    separator = model.description.columns[task].label_separator
    cells: list[list[object]] = [[None] * (1 + len(classes)) for _ in rows]
    for row, each in zip(usable, model.predict(task, given), strict=True):
        label = kind.as_cell(each.label, separator)
        cells[row] = [label, *(round(chance, 6) for chance in each.probabilities.values())]
    header = [f"prediction{suffix}", *(f"probability{suffix}.{name}" for name in classes)]
    return {name: [row[at] for row in cells] for at, name in enumerate(header)}
