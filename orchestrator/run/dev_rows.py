"""The dev rows as a run folder keeps them, so that it can be read without the data files."""

import io
import json
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mtmodel.common.storage import Location

if TYPE_CHECKING:
    from mtmodel.tasks.task import Task

_TEXTS = ("text", "text_pair")


@dataclass(frozen=True)
class DevRows:
    texts: list[list[str]]
    lines: np.ndarray
    targets: np.ndarray
    blocks: np.ndarray
    classes: list[str]  # with those that the train rows lack; none for a regression

    @staticmethod
    def of(task: "Task") -> "DevRows":
        dev = task.dev
        classes = [*task.labels.classes, *dev.unseen]
        return DevRows(dev.texts, dev.lines, dev.targets, dev.blocks, classes)

    @staticmethod
    def read(file: Location) -> "DevRows":
        table = pq.read_table(pa.BufferReader(file.read_bytes()))
        targets = table["target"].to_numpy()
        return DevRows(
            [table[name].to_pylist() for name in _TEXTS if name in table.column_names],
            table["line"].to_numpy(),
            np.stack(targets) if targets.dtype == object else targets,
            table["block"].to_numpy(),
            json.loads(table.schema.metadata[b"classes"]),
        )

    def write(self, file: Location) -> None:
        columns = {
            "line": self.lines,
            **dict(zip(_TEXTS, self.texts, strict=False)),
            "target": list(self.targets) if self.targets.ndim > 1 else self.targets,
            "block": self.blocks,
        }
        content = io.BytesIO()
        table = pa.table(columns, metadata={"classes": json.dumps(self.classes)})
        pq.write_table(table, content, compression="zstd")
        file.write_bytes(content.getvalue())

    def spelt(self, values: np.ndarray) -> list[str] | list[list[str]] | list[float]:
        """Targets or predictions, in the labels' own spelling."""
        if not self.classes:
            return list(values.tolist())
        if values.ndim > 1:
            return [[self.classes[at] for at in np.flatnonzero(row)] for row in values]
        return [self.classes[int(value)] for value in values]
