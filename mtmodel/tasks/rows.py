"""A file's usable rows for one task, with their labels still as text."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mtmodel.common.errors import InputError
from mtmodel.tables.cells import LabelCells, refuse_header
from mtmodel.tables.options import Column, DataFile
from mtmodel.tables.table import Table, read_table
from mtmodel.tasks.kinds import KINDS
from mtmodel.tasks.overlap import hash_of, text_hashes
from mtmodel.tasks.spec import TaskSpec


@dataclass(frozen=True)
class Source:
    """How a file was read."""

    name: str
    dialect: str
    skipped_lines: list[int]  # rows with an empty text or label
    remarks: list[str]
    width: int  # cells in its first row


@dataclass(frozen=True)
class RowKey:
    """The columns that say which rows belong together, and so on one side of any split."""

    texts: tuple[Column, ...]
    group: Column | None = None

    @property
    def columns(self) -> list[Column]:
        return [*self.texts, *([] if self.group is None else [self.group])]


@dataclass(frozen=True)
class LabelledRows:
    texts: list[list[str]]  # one column, or two for pairs
    labels: LabelCells
    hashes: np.ndarray  # of each text
    keys: np.ndarray  # 64-bit hashes, equal for rows that belong together
    source: Source

    def where(self, is_kept: np.ndarray, source: Source) -> "LabelledRows":
        kept = is_kept.tolist()
        texts = [list(itertools.compress(column, kept)) for column in self.texts]
        labels = self.labels.where(kept)
        return LabelledRows(texts, labels, self.hashes[:, is_kept], self.keys[is_kept], source)


def read_rows(spec: TaskSpec, file: DataFile, folder: Path, key: RowKey) -> LabelledRows:
    columns = [*spec.text_columns, *spec.label, *key.columns]
    table = read_table(file, folder, list(dict.fromkeys(columns)), spec.label)
    texts = [joined(table, text) for text in spec.text]
    if spec.label and isinstance(spec.label[0], int) and file.skip_lines is None:
        refuse_header(table, spec.label[0])
    labels = KINDS[spec.kind].read_labels(spec, table)
    has_text = np.all([[bool(text) for text in column] for column in texts], axis=0)
    is_usable = has_text & np.array([cell is not None for cell in labels.cells], dtype=bool)
    if not is_usable.any():
        raise InputError(
            f"{table.name}: no row has both its text and a label. Check `text` and `label`."
        )
    skipped = list(itertools.compress(table.lines, (~is_usable).tolist()))
    source = Source(table.name, table.dialect, skipped, table.remarks, table.width)
    rows = LabelledRows(texts, labels, text_hashes(texts), _keys(table, key), source)
    return rows.where(is_usable, source)


def joined(table: Table, columns: Sequence[Column]) -> list[str]:
    if len(columns) == 1:
        return table.columns[columns[0]]
    parts = zip(*(table.columns[column] for column in columns), strict=True)
    return [" ".join(filter(None, cells)) for cells in parts]


def _keys(table: Table, key: RowKey) -> np.ndarray:
    texts = zip(*(table.columns[column] for column in key.texts), strict=True)
    groups = itertools.repeat("") if key.group is None else table.columns[key.group]
    hashes = (
        hash_of([group.removesuffix(".0")] if group else own)
        for own, group in zip(texts, groups, strict=False)
    )
    return np.fromiter(hashes, np.uint64, len(table.lines))
