"""A task whose train rows are its train and dev rows together, for a refit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mtmodel.tables.cells import class_key
from mtmodel.tasks.classes import spelt_like
from mtmodel.tasks.overlap import has_input_in
from mtmodel.tasks.rows import LabelledRows, read_rows
from mtmodel.tasks.spec import TaskSpec
from mtmodel.tasks.splitting import shared_key
from mtmodel.tasks.task import Split, Task, as_split


@dataclass(frozen=True)
class Joined:
    task: Task  # it has no dev rows of its own, so `dev` is `train`
    left_out: dict[str, int]  # how many dev rows, by why


def join_dev(
    name: str, tasks: Mapping[str, Task], specs: Mapping[str, TaskSpec], folder: Path
) -> Joined:
    """The rows are in the order of their files. It keeps its classes, and so its head's shape."""
    task = tasks[name]
    rows, is_dev, is_repeat = _all_rows(task, name, specs, folder)
    in_test = np.zeros(len(is_dev), dtype=bool)
    for other in tasks.values():
        in_test |= has_input_in(rows.hashes, other.test.hashes) if other.test else False
    reasons = {
        "their input is in train": is_repeat,
        "their input is in a test file": in_test,
        "they have a label that the model lacks": _has_unseen_label(rows, task.dev),
    }
    is_kept, left_out = np.ones(len(is_dev), dtype=bool), {}
    for reason, applies in reasons.items():
        if (is_out := applies & is_dev & is_kept).any():
            left_out[reason], is_kept = int(is_out.sum()), is_kept & ~is_out
    rows = rows.where(is_kept, rows.source)
    labels = task.kind.find_labels(task.spec, rows.labels)
    if len(labels.classes) != len(task.labels.classes):  # a class had only rows that are left out
        labels = task.labels
    train = as_split(rows, task.spec, labels)
    test = task.test and replace(
        task.test, overlap=int(has_input_in(task.test.hashes, train.hashes).sum())
    )
    return Joined(Task(task.spec, labels, train, train, test, is_pooled=True), left_out)


def _all_rows(
    task: Task, name: str, specs: Mapping[str, TaskSpec], folder: Path
) -> tuple[LabelledRows, np.ndarray, np.ndarray]:
    """Also, for each, whether it comes from dev, and whether train has it already."""
    spec, key = specs[name], replace(shared_key(name, specs, folder), links=())
    train = read_rows(spec, spec.train, folder, key)
    if not spec.dev:
        is_dev = ~has_input_in(train.hashes, task.train.hashes) | _has_unseen_label(train, task.dev)
        return train, is_dev, np.zeros_like(is_dev)
    dev = read_rows(spec, spec.dev, folder, key)
    is_repeat = has_input_in(dev.hashes, train.hashes)
    if task.is_pooled or spec.overlap != "drop":  # equal texts stay, but no line is taken twice
        taken = set(_places(train))
        is_repeat &= np.array([place in taken for place in _places(dev)])
    if not task.is_pooled:  # the two files may name their classes in different ways
        labels = spelt_like(dev.labels, task.labels.classes)
        dev = replace(dev, labels=replace(labels, declared=train.labels.declared))
    before = np.zeros(len(train.keys), dtype=bool)
    is_dev = np.append(before, np.ones_like(is_repeat))
    return train.followed_by(dev), is_dev, np.append(before, is_repeat)


def _places(rows: LabelledRows) -> Sequence[tuple[str, int]]:
    return list(zip(rows.labels.files, rows.labels.lines, strict=True))


def _has_unseen_label(rows: LabelledRows, dev: Split) -> np.ndarray:
    unseen = {*map(class_key, dev.unseen)}
    if not unseen:
        return np.zeros(len(rows.keys), dtype=bool)
    cells = rows.labels.cells
    return np.array([not unseen.isdisjoint(map(class_key, cell or ())) for cell in cells])
