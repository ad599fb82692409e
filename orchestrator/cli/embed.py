"""`mtsweep embed`: a vector for each row of a file."""

import argparse
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mtmodel.common.errors import InputError
from mtmodel.common.storage import Location
from mtmodel.config.plugins import load_plugins
from mtmodel.inference.predictor import Predictor
from mtmodel.tables.files import address_of
from mtmodel.tables.options import Column, Layout
from mtmodel.tasks.kinds import KINDS
from orchestrator.cli.destination import Destination
from orchestrator.cli.input_file import InputFile, batches, open_input
from orchestrator.cli.model_input import as_columns
from orchestrator.run.models import find_model
from orchestrator.views.formats import counted
from orchestrator.views.terminal.console import make_console, say
from orchestrator.views.terminal.row_progress import RowProgress

_COLUMN = "embedding"
_MARK = {b"written_by": b"mtsweep embed"}
_ROWS_AT_ONCE = 2**14


def run(options: argparse.Namespace) -> int:
    if not options.out.lower().endswith(".parquet"):
        raise InputError(f"-o {options.out}: end the name in .parquet.")
    if len(options.task or ()) > 1:
        raise InputError("--task: name one task, as each has vectors of its own.")
    out = Destination(options.out, address_of(options.file, Path()))
    if not options.force:
        _require_replaceable(Location.of(options.out))
    load_plugins(options.plugin)
    model = Predictor(find_model(options.model), options.device, options.precision)
    job = _Job(model, options.task[0] if options.task else None, options.normalize)
    like, columns, layout = _text_columns(options, model)
    source = open_input(options, model, like, columns, layout)
    if source.id_name == _COLUMN:
        raise InputError(f"--id {_COLUMN}: the vectors have that name. Rename it.")
    console = make_console(sys.stderr)
    with (
        out.opened() as file,
        RowProgress(console, source.rows, console.is_interactive, "Embedding") as progress,
    ):
        job.write(source, columns, file, progress)
    if job.empty:
        say(f"{counted(job.empty, 'row')} with no text got a vector of zeros.")
    if job.cut:
        limit = model.description.config.max_length
        say(f"max_length {limit} cut the text of {counted(job.cut, 'row')}, as in training.")
    for remark in source.last.remarks:
        say(f"{source.last.name}: {remark}.")
    rows = counted(source.rows, "row")
    say(f"{rows} ({source.last.dialect}) embedded into {out}, with {job.width} numbers each.")
    return 0


class _Job:
    """Embeds batch after batch, and counts what the user should know."""

    def __init__(self, model: Predictor, task: str | None, normalize: bool) -> None:
        self._model, self._task, self._normalize = model, task, normalize
        self.width = model.embed([], task).shape[1]
        self.cut = self.empty = 0
        self._done = 0.0

    def write(
        self, source: InputFile, columns: list[Column], file: IO[bytes], progress: RowProgress
    ) -> None:
        def count(done: float, cut: int) -> None:
            self._done, self.cut = self._done + done, self.cut + cut
            progress.update(self._done)

        id_type = pa.int64() if source.id_column is None else pa.string()
        types = {source.id_name: id_type, _COLUMN: pa.list_(pa.float32(), self.width)}
        schema, written = pa.schema(types, _MARK), 0
        with pq.ParquetWriter(file, schema, use_dictionary=False) as writer:
            for table in batches(source.chunks, _ROWS_AT_ONCE):
                texts = table.joined(columns)
                vectors = self._model.embed(
                    texts, self._task, normalize=self._normalize, on_progress=count
                )
                is_empty = np.array([not text for text in texts])
                vectors[is_empty] = 0  # not null, which would keep the column from being a matrix
                self.empty += int(is_empty.sum())
                lists = pa.FixedSizeListArray.from_arrays(vectors.ravel(), self.width)
                writer.write_table(pa.table([source.ids_of(table, written), lists], schema=schema))
                written += len(texts)


def _text_columns(
    options: argparse.Namespace, model: Predictor
) -> tuple[list[str], list[Column], Layout]:
    """The tasks whose train files this one should be like, its text's columns, and its layout."""
    tasks, trained = options.task or model.tasks, model.description.columns
    if options.text:
        return tasks, as_columns(options.text), "rows"
    if options.file.lower().endswith(".txt"):
        return [], [0], "lines"
    for task in tasks:
        if len(trained[task].text) == 1 and KINDS[model.config_of(task).kind].layout == "rows":
            return [task], trained[task].text[0], "rows"
    return [], ["text"], "rows"


def _require_replaceable(out: Location) -> None:
    if not out.is_file():
        return
    with out.reading() as path, suppress(ValueError):
        schema = pq.read_schema(path) if path.stat().st_size else None
        if schema is None or (schema.names[1:] == [_COLUMN] and schema.metadata == _MARK):
            return
    raise InputError(
        f"-o {out} exists, and holds more than earlier vectors. Name a new file, or add --force "
        "to replace it."
    )
