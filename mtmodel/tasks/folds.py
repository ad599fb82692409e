"""Cross-validation: which fold scores each row. It follows from the rows' content alone."""

import dataclasses
import heapq
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from mtmodel.common.errors import InputError
from mtmodel.tasks.overlap import hash_of
from mtmodel.tasks.spec import TaskSpec
from mtmodel.tasks.splitting import blocks_of, chains_of, share_rows, tying_texts
from mtmodel.tasks.task import Task, load_task

PLENTY = 5000  # dev rows
_MOST_CHAINED = 0.5  # of the rows; the fold that scores them would train on too little
_LARGEST_BLOCK = 0.25  # of a fold's rows


def load_with_folds(
    names: Sequence[str], specs: Mapping[str, TaskSpec], folder: Path, count: int
) -> dict[str, Task]:
    """A task with plenty of dev rows keeps its train rows, and its dev rows alone are dealt out."""
    found: dict[str, Task] = {}
    for family in _families(specs, folder):
        if set(family).isdisjoint(names):
            continue
        tasks = [load_task(name, specs, folder, pool_below=PLENTY) for name in family]
        if any(task.is_pooled for task in tasks):  # else one would train on another's dev rows
            tasks = [
                task if task.is_pooled else load_task(name, specs, folder, pool_below=math.inf)
                for name, task in zip(family, tasks, strict=True)
            ]
        found |= zip(family, _with_folds(tasks, count), strict=True)
    return {name: found[name] for name in names}


def _families(specs: Mapping[str, TaskSpec], folder: Path) -> list[list[str]]:
    """Tasks that are connected by shared rows, in their train or their dev files."""
    families: list[set[str]] = []
    files = {name: [*spec.train, *(spec.dev or ())] for name, spec in specs.items()}
    for name in specs:
        own = {name, *(e for e in specs if share_rows(files[name], files[e], folder))}
        own = own.union(*(each for each in families if each & own))
        families = [*(each for each in families if not each & own), own]
    return list(map(sorted, families))


def _with_folds(tasks: Sequence[Task], count: int) -> list[Task]:
    """The tasks share their files, so a row that they both have gets the same fold in each."""
    ends = np.cumsum([len(task.dev) for task in tasks])
    keys = np.concatenate([task.dev.keys for task in tasks])
    links, ties = (np.hstack(each) for each in zip(*map(_links, tasks), strict=True))
    if len(tasks) > 1:  # they may read other texts from one row
        places = [
            place for task in tasks for place in zip(task.dev.files, task.dev.lines, strict=True)
        ]
        hashes = np.array([hash_of([f"{file}:{line}"]) for file, line in places], np.uint64)
        links, ties = np.vstack([links, hashes]), np.vstack([ties, np.ones(len(keys), bool)])
    chains = chains_of(links, ties)
    sizes, lowest = np.bincount(chains), np.full(chains.max() + 1, keys.max())
    np.minimum.at(lowest, chains, keys)
    if tasks[0].is_pooled and sizes.max() > _MOST_CHAINED * len(keys):
        raise InputError(
            f"{tasks[0].dev.source.name}: groups and shared texts chain "
            f"{sizes.max() / len(keys):.0%} of the rows together, so search.folds cannot part "
            "them. Remove search.folds or the repeated texts, or give the task as its `group` "
            "the column whose texts will be new in use."
        )
    strata = np.zeros(len(sizes), dtype=np.int64)
    for task, own in zip(tasks, np.split(chains, ends[:-1]), strict=True):
        labels, highest = np.unique(task.dev.targets, axis=0, return_inverse=True)[1], 0 * strata
        np.maximum.at(highest, own, labels)
        strata = np.unique(strata * len(keys) + highest, return_inverse=True)[1]
    folds = _deal(sizes, np.lexsort((lowest, strata, -sizes)), count)[chains]
    is_large = sizes[chains] > max(_LARGEST_BLOCK * len(keys) / count, 10)
    blocks = blocks_of(np.where(is_large, keys, lowest[chains]))
    parts = zip(tasks, np.split(folds, ends[:-1]), np.split(blocks, ends[:-1]), strict=True)
    return [_checked(task, own, own_blocks, count) for task, own, own_blocks in parts]


def _links(task: Task) -> tuple[np.ndarray, np.ndarray]:
    """Hashes of a row's group, whole input and two texts, and which of them tie it to others."""
    rows = task.dev
    texts, always = rows.hashes[[0, -1]], np.ones((2, len(rows)), dtype=bool)
    is_by_text = task.is_pair and task.is_pooled and task.spec.group is None
    ties = tying_texts(texts) if is_by_text else ~always
    ties[0] |= task.kind.scores_groups  # a query, whatever groups it is in
    return np.vstack([rows.keys, rows.hashes.sum(axis=0), texts]), np.vstack([always, ties])


def _deal(sizes: np.ndarray, order: np.ndarray, count: int) -> np.ndarray:
    """Each chain goes to the smallest fold so far, which spreads each label evenly too."""
    folds, loads = np.zeros(len(sizes), dtype=np.int8), [(0, fold) for fold in range(count)]
    for chain, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        load, fold = loads[0]
        folds[chain] = fold
        heapq.heapreplace(loads, (load + size, fold))
    return folds


def _checked(task: Task, folds: np.ndarray, blocks: np.ndarray, count: int) -> Task:
    dev = dataclasses.replace(task.dev, blocks=blocks)
    parts = [dev.targets[folds == each] for each in range(count)]
    is_scored = not dev.validation_error()
    if not all(map(len, parts)) or (is_scored and any(map(task.kind.why_unscorable, parts))):
        raise InputError(
            f"{dev.source.name}: too few different texts, groups or labels for {count} folds, as "
            "some fold would have no two labels to tell apart. Lower search.folds, or add rows."
        )
    return dataclasses.replace(task, dev=dev, folds=folds)
