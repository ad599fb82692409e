"""The dev rows as a run folder keeps them, so that it can be read without the data files."""

import io
import json
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mtmodel.common.errors import DamagedFile
from mtmodel.common.storage import Location
from mtmodel.tasks.kinds import KINDS
from mtmodel.tasks.task import Task

_TEXTS = ("text", "text_pair")


@dataclass(frozen=True)
class DevRows:
    kind: str
    texts: list[list[str]]
    lines: np.ndarray
    targets: np.ndarray
    blocks: np.ndarray
    classes: list[str]  # with those that the train rows lack; none for a regression
    folds: np.ndarray | None  # under cross-validation, the one that scores each row
    files: list[str] | None  # the name of each row's file, if the rows are from several

    @staticmethod
    def of(task: Task) -> "DevRows":
        dev = task.dev
        classes = [*task.labels.classes, *dev.unseen]
        names = {file: PurePath(file).name for file in set(dev.files)}
        is_plain = len(set(names.values())) == len(names)
        files = [names[e] if is_plain else e for e in dev.files] if len(names) > 1 else None
        return DevRows(
            task.spec.kind,
            dev.texts,
            dev.lines,
            dev.targets,
            dev.blocks,
            classes,
            task.folds,
            files,
        )

    @staticmethod
    def read(file: Location) -> "DevRows":
        try:
            table = pq.read_table(pa.BufferReader(file.read_bytes()))
        except pa.ArrowInvalid as error:
            raise DamagedFile(file) from error
        targets = table["target"].to_numpy()
        notes = table.schema.metadata
        classes = json.loads(notes[b"classes"])
        return DevRows(
            notes.get(b"kind", b"").decode() or _format_1_kind(classes, targets),
            [table[name].to_pylist() for name in _TEXTS if name in table.column_names],
            table["line"].to_numpy(),
            np.stack(targets) if targets.dtype == object else targets,
            table["block"].to_numpy(),
            classes,
            table["fold"].to_numpy() if "fold" in table.column_names else None,
            table["file"].to_pylist() if "file" in table.column_names else None,
        )

    def write(self, file: Location) -> None:
        columns = {
            "line": self.lines,
            **dict(zip(_TEXTS, self.texts, strict=False)),
            "target": list(self.targets) if self.targets.ndim > 1 else self.targets,
            "block": self.blocks,
        }
        more = {"fold": self.folds, "file": self.files}
        columns |= {name: values for name, values in more.items() if values is not None}
        content = io.BytesIO()
        table = pa.table(columns, metadata={"kind": self.kind, "classes": json.dumps(self.classes)})
        pq.write_table(table, content, compression="zstd")
        file.write_bytes(content.getvalue())

    def at(self, rows: np.ndarray) -> "DevRows":
        def picked(column: list[str]) -> list[str]:
            return [column[row] for row in rows.tolist()]

        return replace(
            self,
            texts=list(map(picked, self.texts)),
            lines=self.lines[rows],
            targets=self.targets[rows],
            blocks=self.blocks[rows],
            folds=None if self.folds is None else self.folds[rows],
            files=self.files and picked(self.files),
        )

    def place(self, row: int) -> str:
        return f"{self.files[row]}:{self.lines[row]}" if self.files else str(self.lines[row])

    def spelt(self, values: np.ndarray) -> list[Any]:
        """Targets or predictions, in the labels' own spelling."""
        return KINDS[self.kind].spell(self.classes, values)


def _format_1_kind(classes: list[str], targets: np.ndarray) -> str:
    """Those files did not name their task's kind."""
    return (
        "multilabel" if targets.dtype == object else "classification" if classes else "regression"
    )
