"""A task's train and dev rows, read and checked."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from mtmodel import hub
from mtmodel.data.labels import Cells, Labels, find_labels
from mtmodel.data.spec import TaskSpec
from mtmodel.data.tables import read_table
from mtmodel.errors import InputError
from mtmodel.hashing import digest


@dataclass(frozen=True)
class Source:
    """How a file was read."""

    name: str
    dialect: str
    skipped_lines: list[int]  # rows with an empty text or label


@dataclass(frozen=True)
class Split:
    texts: list[list[str]]  # one column, or two for pairs
    targets: np.ndarray
    source: Source

    def __len__(self) -> int:
        return len(self.targets)


@dataclass(frozen=True)
class Task:
    labels: Labels
    train: Split
    dev: Split

    @property
    def is_pair(self) -> bool:
        return len(self.train.texts) == 2

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the rows as read, so that saving a file another way changes nothing."""
        splits = [(split.texts, split.targets.tolist()) for split in (self.train, self.dev)]
        return digest([self.labels.is_regression, splits])


def load_task(spec: TaskSpec, folder: Path) -> Task:
    train_texts, train_cells, train_source = _read(spec, spec.train, folder)
    dev_texts, dev_cells, dev_source = _read(spec, spec.dev, folder)
    labels = find_labels(spec.kind, train_cells, train_source.name)
    train = Split(train_texts, labels.encode(train_cells, train_source.name), train_source)
    dev = Split(dev_texts, labels.encode(dev_cells, dev_source.name), dev_source)
    for split in (train, dev):
        if np.ptp(split.targets) == 0:
            raise InputError(
                f"{split.source.name}: every row has the same label, so a score would mean "
                "nothing. Check `label`, or add rows with other labels."
            )
    return Task(labels, train, dev)


def _read(spec: TaskSpec, location: str, folder: Path) -> tuple[list[list[str]], Cells, Source]:
    path, name = _locate(location, folder)
    table = read_table(path, name, spec.columns)
    texts: list[list[str]] = [[] for _ in spec.text]
    labels, skipped = [], []
    for line, row in table.rows:
        cells = (cell.strip() for cell in row)
        joined = [" ".join([next(cells) for _ in columns]).strip() for columns in spec.text]
        label = next(cells)
        if not label or not all(joined):
            skipped.append(line)
            continue
        for column, text in zip(texts, joined, strict=True):
            column.append(text)
        labels.append((line, label))
    if not labels:
        raise InputError(f"{name}: no row has both its text and a label. Check `text` and `label`.")
    return texts, labels, Source(name, table.dialect, skipped)


def _locate(location: str, folder: Path) -> tuple[Path, str]:
    if location.startswith("hf://"):
        return hub.download_data(location), location
    if "://" in location:
        raise InputError(f"{location}: a data file is local or at hf://. Download it first.")
    path = folder / Path(location).expanduser()
    if not path.is_file():
        raise InputError(f"{path} does not exist. Give the folder of the files with --data-dir.")
    return path, str(path)
