"""A split's usable rows for one task, with their labels still as text."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mtmodel.common.errors import InputError, excerpt
from mtmodel.tables.cells import LabelCells, refuse_header
from mtmodel.tables.options import Column
from mtmodel.tables.shards import find_shards
from mtmodel.tables.table import Table, read_table
from mtmodel.tasks.keys import SplitFile, selection_key
from mtmodel.tasks.kinds import KINDS
from mtmodel.tasks.overlap import hash_of, text_hashes
from mtmodel.tasks.spec import TaskSpec


class NoLabelledRows(InputError):
    pass


@dataclass(frozen=True)
class Source:
    """How a split's files were read."""

    name: str
    dialect: str
    skipped: list[tuple[str, int]]  # the file and line of each row with no text or label
    remarks: list[str]
    width: int  # cells in its first row

    @property
    def skipped_lines(self) -> list[int]:
        return [line for _, line in self.skipped]


@dataclass(frozen=True)
class RowKey:
    """The columns that say which rows belong together, and so on one side of any split."""

    texts: tuple[Column, ...]
    group: Column | None = None
    links: tuple[tuple[Column, ...], ...] = ()  # texts of which one shared ties two rows

    @staticmethod
    def for_scoring(spec: TaskSpec) -> "RowKey":
        """Of a file that is not split, and so may lack a column that only splitting needs."""
        return RowKey(
            tuple(spec.text_columns), spec.group if KINDS[spec.kind].scores_groups else None
        )

    @property
    def columns(self) -> list[Column]:
        group = [] if self.group is None else [self.group]
        return [*self.texts, *group, *itertools.chain(*self.links)]


@dataclass(frozen=True)
class LabelledRows:
    texts: list[list[str]]  # one column, or two for pairs
    labels: LabelCells
    hashes: np.ndarray  # of each text
    keys: np.ndarray  # 64-bit hashes, equal for rows that belong together
    groups: np.ndarray  # the keys before shared texts joined any
    source: Source

    def where(self, is_kept: np.ndarray, source: Source) -> "LabelledRows":
        kept = is_kept.tolist()
        texts = [list(itertools.compress(column, kept)) for column in self.texts]
        labels = self.labels.where(kept)
        hashes = self.hashes[:, is_kept], self.keys[is_kept], self.groups[is_kept]
        return LabelledRows(texts, labels, *hashes, source)

    def followed_by(self, other: "LabelledRows") -> "LabelledRows":
        first, second = self.source, other.source
        source = Source(
            f"{first.name} and {second.name}",
            "; ".join(dict.fromkeys([first.dialect, second.dialect])),
            first.skipped + second.skipped,
            first.remarks + second.remarks,
            first.width,
        )
        return LabelledRows(
            [own + more for own, more in zip(self.texts, other.texts, strict=True)],
            LabelCells.joined(source.name, [self.labels, other.labels]),
            np.hstack([self.hashes, other.hashes]),
            np.hstack([self.keys, other.keys]),
            np.hstack([self.groups, other.groups]),
            source,
        )


def read_rows(
    spec: TaskSpec, files: Sequence[SplitFile], folder: Path, key: RowKey
) -> LabelledRows:
    return usable_rows(read_all_rows(spec, files, folder, key)[0])


def read_all_rows(
    spec: TaskSpec, files: Sequence[SplitFile], folder: Path, key: RowKey
) -> tuple[LabelledRows, np.ndarray]:
    """Also those with no text or label; and the hashes of their texts in the key's `links`."""
    tables, source = _read_shards(spec, files, folder, key)
    labels = LabelCells.joined(
        source.name, [KINDS[spec.kind].read_labels(spec, table) for table in tables]
    )

    def column(text: Sequence[Column]) -> list[str]:
        return [*itertools.chain(*(table.joined(text) for table in tables))]

    texts = [column(text) for text in spec.text]
    hashes, keys = text_hashes(texts), np.concatenate([_keys(table, key) for table in tables])
    is_own = [*map(list, key.links)] == spec.text
    links = hashes if is_own else text_hashes([column(text) for text in key.links])
    return LabelledRows(texts, labels, hashes, keys, keys, source), links


def usable_rows(rows: LabelledRows) -> LabelledRows:
    labels = rows.labels
    has_text = np.all([[bool(text) for text in column] for column in rows.texts], axis=0)
    is_usable = has_text & np.array([cell is not None for cell in labels.cells], dtype=bool)
    if not is_usable.any():
        raise NoLabelledRows(
            f"{rows.source.name}: no row has both its text and a label. Check `text` and `label`."
        )
    skipped = [(labels.files[row], labels.lines[row]) for row in np.flatnonzero(~is_usable)]
    return rows.where(is_usable, dataclasses.replace(rows.source, skipped=skipped))


def _read_shards(
    spec: TaskSpec, files: Sequence[SplitFile], folder: Path, key: RowKey
) -> tuple[list[Table], Source]:
    shards = [
        file.model_copy(update={"file": address})
        for file in files
        for address in find_shards(file.file, folder)
    ]
    if twice := [text for text, count in Counter(map(repr, shards)).items() if count > 1]:
        address = next(shard.file for shard in shards if repr(shard) == twice[0])
        raise InputError(f"{address} is in one split twice. Name it once.")
    tables, remarks, kind = [], [], KINDS[spec.kind]
    others = Counter[str]()
    for shard in shards:
        columns = [*spec.text_columns, *spec.label, *key.columns, *shard.where]
        table = read_table(shard, folder, [*dict.fromkeys(columns)], spec.label, layout=kind.layout)
        if spec.label and isinstance(spec.label[0], int) and shard.skip_lines is None:
            refuse_header(table, spec.label[0])
        remarks += [f"{Path(table.name).name}: " * (len(shards) > 1) + r for r in table.remarks]
        tables.append(kind.prepared(spec, _selected(table, shard, others)))
    name = _name_of(shards)
    if others and not any(table.lines for table in tables):
        raise InputError(f"{name}: no such row. Check `where`; rows have {excerpt([*others])}.")
    for value in _selected_values(spec):
        del others[value]
    if others and files is spec.train:
        remarks.append(f"no split takes {others.total():,} of its rows: {excerpt([*others])}")
    dialect = "; ".join(dict.fromkeys(table.dialect for table in tables))
    return tables, Source(name, dialect, [], remarks, tables[0].width)


def _name_of(shards: Sequence[SplitFile]) -> str:
    more, where = len(shards) - 1, shards[0].where
    chosen = " and ".join(f"{column} is {' or '.join(where[column])}" for column in where)
    return shards[0].file + f" and {more} more" * bool(more) + f" where {chosen}" * bool(where)


def _selected(table: Table, file: SplitFile, others: Counter[str]) -> Table:
    """`others` counts the values of the rows that `where` leaves out."""
    for column, values in file.where.items():
        names = {str(at): name for at, name in enumerate(table.class_names.get(column, ()))}
        keys = [selection_key(names.get(cell, cell)) for cell in table.columns[column]]
        wanted = {*map(selection_key, values)}
        others.update(key for key in keys if key not in wanted)
        table = table.where([key in wanted for key in keys])
    return table


def _selected_values(spec: TaskSpec) -> set[str]:
    files = [*spec.train, *(spec.dev or ()), *(spec.test or ())]
    return {selection_key(value) for file in files for own in file.where.values() for value in own}


def _keys(table: Table, key: RowKey) -> np.ndarray:
    texts = zip(*(table.columns[column] for column in key.texts), strict=True)
    groups = itertools.repeat("") if key.group is None else table.columns[key.group]
    hashes = (
        hash_of([group.removesuffix(".0")] if group else own)
        for own, group in zip(texts, groups, strict=False)
    )
    return np.fromiter(hashes, np.uint64, len(table.lines))
