"""The dev rows as a run folder keeps them, so that it can be read without the data files."""

import io
import json
from dataclasses import dataclass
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

    @staticmethod
    def of(task: Task) -> "DevRows":
        dev = task.dev
        classes = [*task.labels.classes, *dev.unseen]
        return DevRows(task.spec.kind, dev.texts, dev.lines, dev.targets, dev.blocks, classes)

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
        )

    def write(self, file: Location) -> None:
        columns = {
            "line": self.lines,
            **dict(zip(_TEXTS, self.texts, strict=False)),
            "target": list(self.targets) if self.targets.ndim > 1 else self.targets,
            "block": self.blocks,
        }
        content = io.BytesIO()
        table = pa.table(columns, metadata={"kind": self.kind, "classes": json.dumps(self.classes)})
        pq.write_table(table, content, compression="zstd")
        file.write_bytes(content.getvalue())

    def spelt(self, values: np.ndarray) -> list[Any]:
        """Targets or predictions, in the labels' own spelling."""
        return KINDS[self.kind].spell(self.classes, values)


def _format_1_kind(classes: list[str], targets: np.ndarray) -> str:
    """Those files did not name their task's kind."""
    return (
        "multilabel" if targets.dtype == object else "classification" if classes else "regression"
    )
