"""Predictions as CSV, JSON Lines or Parquet, written a batch of rows at a time."""

import csv
import io
import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from mtmodel.common.printable import printable
from mtmodel.tasks.kind import Prediction
from orchestrator.run.csv_text import csv_lines, guarded

_OWN_COLUMN = re.compile(r"(prediction|words|spans)(\.[^.]+)?|probability\..*", re.DOTALL)
_MOST_HEADER_BYTES = 2**24
_ROW_GROUP_BYTES = 2**24  # a Parquet writer keeps notes on every group until it is closed
_SPAN = {"label": "string", "text": "string", "start": "int64", "end": "int64", "probability": "f8"}
_ARROW_TYPES = {
    str: pa.string(),
    int: pa.int64(),
    float: pa.float64(),
    list: pa.list_(pa.string()),
    dict: pa.list_(pa.struct({key: pa.type_for_alias(own) for key, own in _SPAN.items()})),
}
_DETAILS = {"words": list, "spans": dict}

Row = tuple[str | int, *tuple[Prediction | None, ...]]  # its id, and each task's prediction


@dataclass(frozen=True)
class TaskColumns:
    suffix: str
    label_type: type
    classes: list[str]
    as_cell: Callable[[Any], object]  # a label as one cell of CSV
    details: list[str]

    @property
    def types(self) -> dict[str, type]:
        probabilities = {f"probability{self.suffix}.{name}": float for name in self.classes}
        details = {name + self.suffix: _DETAILS[name] for name in self.details}
        return {f"prediction{self.suffix}": self.label_type} | probabilities | details


class Writer:
    guarded_cells = 0  # those that differ from their value

    def __init__(
        self, file: IO[bytes], id_column: tuple[str, type], tasks: Sequence[TaskColumns]
    ) -> None:
        self._file, self._tasks = file, tasks
        self._types = dict([id_column, *(each for task in tasks for each in task.types.items())])
        self._begin()

    @staticmethod
    def columns_of(path: Path) -> list[str]:
        """Of an existing file. It raises ValueError if that has another format."""
        raise NotImplementedError

    def write(self, rows: Sequence[Row]) -> None:
        raise NotImplementedError

    def close(self) -> None:
        pass

    def _begin(self) -> None:
        pass

    def _exact_cells(self, rows: Sequence[Row]) -> Iterator[list[object]]:
        for key, *predictions in rows:
            cells: list[object] = [key]
            for task, each in zip(self._tasks, predictions, strict=True):
                if each:
                    cells += [each.label, *each.probabilities.values()]
                    cells += each.details.values() if task.details else ()
                else:
                    cells += [None] * (1 + len(task.classes) + len(task.details))
            yield cells


class CsvWriter(Writer):
    @staticmethod
    def columns_of(path: Path) -> list[str]:
        with path.open("rb") as file:
            start = file.read(_MOST_HEADER_BYTES).decode(errors="replace")
        try:
            return next(csv.reader(io.StringIO(start)))
        except csv.Error as error:
            raise ValueError(error) from error

    def _begin(self) -> None:
        self._write_lines([[*map(self._guarded, self._types)]])

    def write(self, rows: Sequence[Row]) -> None:
        lines = []
        for key, *predictions in rows:
            cells = [self._guarded(key)]
            for task, each in zip(self._tasks, predictions, strict=True):
                if each:
                    cells.append(self._guarded(task.as_cell(each.label)))
                    cells += [round(chance, 6) for chance in each.probabilities.values()]
                    for own in each.details.values() if task.details else ():
                        cells.append(json.dumps(own, ensure_ascii=False))
                else:
                    cells += [None] * (1 + len(task.classes) + len(task.details))
            lines.append(cells)
        self._write_lines(lines)

    def _guarded(self, cell: object) -> object:
        safe = guarded(cell)
        self.guarded_cells += safe is not cell
        return safe

    def _write_lines(self, lines: list[list[object]]) -> None:
        text = csv_lines(lines)
        self._file.write((printable(text) if self._file.isatty() else text).encode())


class JsonLinesWriter(Writer):
    @staticmethod
    def columns_of(path: Path) -> list[str]:
        with path.open("rb") as file:
            first = json.loads(file.readline(_MOST_HEADER_BYTES))
        return [*first] if isinstance(first, dict) else []

    def write(self, rows: Sequence[Row]) -> None:
        for cells in self._exact_cells(rows):
            self._file.write(f"{json.dumps(dict(zip(self._types, cells, strict=True)))}\n".encode())


class ParquetWriter(Writer):
    @staticmethod
    def columns_of(path: Path) -> list[str]:
        return list(pq.read_schema(path).names)

    def _begin(self) -> None:
        self._schema = pa.schema({name: _ARROW_TYPES[own] for name, own in self._types.items()})
        self._writer = pq.ParquetWriter(self._file, self._schema, use_dictionary=False)
        self._group: list[Any] = []

    def write(self, rows: Sequence[Row]) -> None:
        columns = zip(*self._exact_cells(rows), strict=True)
        self._group.append(pa.record_batch([*columns], schema=self._schema))
        if sum(batch.nbytes for batch in self._group) >= _ROW_GROUP_BYTES:
            self._write_group()

    def close(self) -> None:
        with self._writer:
            self._write_group()

    def _write_group(self) -> None:
        if self._group:
            self._writer.write_table(pa.Table.from_batches(self._group))
        self._group = []


WRITERS = {".csv": CsvWriter, ".jsonl": JsonLinesWriter, ".parquet": ParquetWriter}


def holds_predictions(path: Path, writer: type[Writer], id_names: Collection[str]) -> bool:
    """Whether it has `predict`'s columns and no others, so that replacing it loses no data."""
    if not path.stat().st_size:
        return True
    try:
        first, *others = writer.columns_of(path)
    except ValueError:
        return False
    is_own = bool(others) and all(map(_OWN_COLUMN.fullmatch, others))
    # `text,prediction` may well be the user's.
    is_id = len(others) > 1 or first.casefold() in {name.casefold() for name in id_names}
    return is_own and others[0].startswith("prediction") and is_id
