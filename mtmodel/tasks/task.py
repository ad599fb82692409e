"""A task's train, dev and test rows, read and checked."""

import dataclasses
import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mtmodel.common.errors import InputError, excerpt
from mtmodel.nn.labels import Labels
from mtmodel.tables.cells import class_key
from mtmodel.tasks.classes import ClassCounts
from mtmodel.tasks.examples import Examples
from mtmodel.tasks.kind import Kind
from mtmodel.tasks.kinds import KINDS
from mtmodel.tasks.metrics import Metric
from mtmodel.tasks.overlap import has_input_in
from mtmodel.tasks.rows import (
    LabelledRows,
    NoLabelledRows,
    RowKey,
    Source,
    read_all_rows,
    read_rows,
    usable_rows,
)
from mtmodel.tasks.spec import TaskSpec
from mtmodel.tasks.splitting import as_dev, blocks_of, cut, shared_key
from mtmodel.tasks.tokens import TaskTokens

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

FEW_DEV_ROWS = 625  # below it, the standard error of an accuracy can be over 0.02
_MOST_OVERLAP = 0.05  # of a dev or test file's rows
_UNLABELLED_TEST = " If the file is not labelled, remove `test`, and give it to `mtsweep predict`."
_MOST_UNSEEN = 0.1  # of a split's rows; more is a slip in the files, not a rare class

# How many examples the train rows give, and how many of those each fold keeps out of training.
ExampleCounts = tuple[int, tuple[int, ...]]


@dataclass(frozen=True)
class Split:
    kind: Kind
    texts: list[list[str]]  # one column, or two for pairs
    targets: np.ndarray
    files: list[str]  # of each row, as a split may have several
    lines: np.ndarray
    blocks: np.ndarray  # rows of one text or group are in one block
    unseen: Counter[str]  # labels that no train row has
    source: Source
    hashes: np.ndarray  # of each text
    keys: np.ndarray  # equal for rows that belong together
    overlap: int = 0  # rows that are scored although their input is in train too

    def __len__(self) -> int:
        return len(self.targets)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the rows as read, so that saving a file another way changes nothing."""
        content = hashlib.sha256(f"{self.targets.shape}".encode() + self.targets.tobytes())
        for column in self.texts:
            for start in range(0, len(column), 8192):
                content.update(json.dumps(column[start : start + 8192]).encode())
        return content.hexdigest()

    def validation_error(self) -> str | None:
        """Why a score on these rows would mean nothing, if it would."""
        if reason := self.kind.why_unscorable(self.targets):
            return (
                f"{self.source.name}: {reason}, so a score would mean nothing. Check `label`, or "
                "add rows with other labels."
            )
        if self.unseen.total() > max(_MOST_UNSEEN * len(self), 1):
            return (
                f"{self.source.name}: {self.unseen.total():,} of {len(self):,} rows have a label "
                f"that no train row has: {excerpt(list(self.unseen))}. Spell them the same in both."
            )
        return None


@dataclass(frozen=True)
class Task:
    spec: TaskSpec
    labels: Labels
    train: Split
    dev: Split
    test: Split | None
    is_pooled: bool = False  # `train` and `dev` are the same rows, and only `folds` parts them
    folds: np.ndarray | None = None  # under cross-validation, the fold that scores each dev row

    @property
    def kind(self) -> Kind:
        return KINDS[self.spec.kind]

    @property
    def metric(self) -> Metric:
        return self.kind.metrics[self.spec.metric_name]

    @property
    def is_pair(self) -> bool:
        return len(self.train.texts) == 2

    @property
    def splits(self) -> dict[str, Split]:
        splits = {"train": self.train, "dev": None if self.is_pooled else self.dev}
        return {name: split for name, split in (splits | {"test": self.test}).items() if split}

    @property
    def held_out(self) -> tuple[int, ...]:
        """How many of the train rows each fold keeps out of training."""
        return self.examples_in(Examples, 0)[1]

    def examples_in(self, examples: type[Examples], max_length: int) -> ExampleCounts:
        if (key := (examples, max_length)) not in self._example_counts:
            counts = examples.per_row(self.train.targets, self.train.texts[0], max_length)
            held_out = []
            if self.is_pooled and self.folds is not None:
                held_out = np.bincount(self.folds, counts).astype(int).tolist()
            self._example_counts[key] = int(counts.sum()), tuple(held_out)
        return self._example_counts[key]

    @cached_property
    def _example_counts(self) -> dict[object, ExampleCounts]:
        return {}

    @cached_property
    def fingerprint(self) -> str:
        """Of all that training and choosing see, which is not the test rows."""
        parts = self.spec.kind + self.train.fingerprint + self.dev.fingerprint
        folds = b"" if self.folds is None else self.folds.tobytes()
        return hashlib.sha256(parts.encode() + folds).hexdigest()

    @cached_property
    def class_counts(self) -> ClassCounts:
        classes, train = self.labels.classes, self.train
        counts = np.array([*self.kind.summary(classes, train.targets).get("labels", {}).values()])
        return ClassCounts(train.source.name, len(train), [*map(class_key, classes)], counts)

    @property
    def needs_folds(self) -> bool:
        """Whether its dev rows, or a ranking's queries, are too few to pick a winner on."""
        scored = len(np.unique(self.dev.keys)) if self.kind.scores_groups else len(self.dev)
        return not self.kind.is_auxiliary and self.folds is None and scored < FEW_DEV_ROWS

    def absent_classes(self, split: Split) -> list[str]:
        """Those of the train rows that no row of this split has."""
        summary = self.kind.summary([*self.labels.classes, *split.unseen], split.targets)
        return [name for name, count in summary.get("labels", {}).items() if not count]

    def test_rows_in_dev(self) -> int:
        """By their input. A dev part that was cut from the train file already counts as train."""
        if not (self.test and self.spec.dev) or self.is_pooled:
            return 0
        return int(has_input_in(self.test.hashes, self.dev.hashes).sum())

    def validation_errors(self) -> list[str]:
        errors = [
            found + _UNLABELLED_TEST * (split is self.test)
            for split in self.splits.values()
            # Relevant pairs alone are enough to train a ranker on.
            if (split is not self.train or self.is_pooled or not self.kind.scores_groups)
            and (found := split.validation_error())
        ]
        given = [self.dev if self.spec.dev else None, self.test]
        return errors + [
            f"{split.source.name}: {split.overlap:,} of its {len(split):,} rows have an input that "
            "is in train too, which would flatter the score. Give the task `overlap: drop` to "
            "score without those rows, or `overlap: keep`."
            for split in given
            if split and not self.spec.overlap and split.overlap > _MOST_OVERLAP * len(split)
        ]


def require_usable(tasks: Iterable[Task]) -> None:
    if validation_errors := [each for task in tasks for each in task.validation_errors()]:
        raise InputError("\n".join(dict.fromkeys(validation_errors)))


def load_task(
    name: str, specs: Mapping[str, TaskSpec], folder: Path, pool_below: float = 0
) -> Task:
    """`specs` is the whole task set, as tasks that share a file share its split.

    With fewer dev rows than `pool_below`, the train and dev rows are pooled, for folds.py to part.
    """
    spec, key = specs[name], shared_key(name, specs, folder)
    if spec.dev:
        train = read_rows(spec, spec.train, folder, dataclasses.replace(key, links=()))
        dev = as_dev(*read_all_rows(spec, spec.dev, folder, key))
        if len(dev.keys) < pool_below:
            train = dev = train.followed_by(dev)
    else:
        rows, links = read_all_rows(spec, spec.train, folder, key)
        if spec.dev_share * len(rows.keys) < pool_below:
            train = dev = usable_rows(rows)
        else:
            train, dev = cut(rows, links, spec, key)
    is_pooled = train is dev
    try:
        test = spec.test and read_rows(spec, spec.test, folder, RowKey.for_scoring(spec))
    except NoLabelledRows as error:
        raise InputError(f"{error}{_UNLABELLED_TEST}") from error
    # A test row is no fairer for having fallen into the train file's dev part.
    train_file = train.hashes if spec.dev else np.hstack([train.hashes, dev.hashes])
    kind = KINDS[spec.kind]
    spec = spec.model_copy(update=kind.train_file_keys(spec, train.labels))
    labels = kind.find_labels(spec, train.labels)
    remarks = [*train.source.remarks, *kind.train_remarks(spec, labels, train.labels)]
    train = dataclasses.replace(train, source=dataclasses.replace(train.source, remarks=remarks))
    train_split = as_split(train, spec, labels)
    return Task(
        spec,
        labels,
        train_split,
        train_split if is_pooled else _held_out(dev, train.hashes, spec, labels),
        _held_out(test, train_file, spec, labels) if test else None,
        is_pooled,
    )


def as_split(rows: LabelledRows, spec: TaskSpec, labels: Labels) -> Split:
    # With the first text, as two files may well give one number to different groups.
    kind, groups = KINDS[spec.kind], rows.groups + np.uint64(2) * rows.hashes[0]
    targets, unseen = kind.targets(spec, labels, rows.labels, groups)
    files, lines, blocks = rows.labels.files, np.array(rows.labels.lines), blocks_of(rows.keys)
    return Split(
        kind, rows.texts, targets, files, lines, blocks, unseen, rows.source, rows.hashes, rows.keys
    )


def _held_out(rows: LabelledRows, train: np.ndarray, spec: TaskSpec, labels: Labels) -> Split:
    in_train = has_input_in(rows.hashes, train)
    count = int(in_train.sum())
    if spec.overlap != "drop" or not count:
        return dataclasses.replace(as_split(rows, spec, labels), overlap=count)
    if in_train.all():
        raise InputError(
            f"{rows.source.name}: every row's input is in train too, so `overlap: drop` leaves "
            "none. Give other rows; with no `dev` file, the train file is split."
        )
    remark = f"dropped {count:,} of {len(in_train):,} rows, as their input is in train"
    source = dataclasses.replace(rows.source, remarks=[*rows.source.remarks, remark])
    return as_split(rows.where(~in_train, source), spec, labels)


def tokenise(task: Task, tokenizer: "PreTrainedTokenizerFast") -> TaskTokens:
    train = dev = task.kind.tokenise(task.train.texts, tokenizer, task.train.targets)
    if not task.is_pooled:
        dev = task.kind.tokenise(task.dev.texts, tokenizer, task.dev.targets)
    return TaskTokens(train, dev, task.dev.blocks, task.folds, task.is_pooled)
