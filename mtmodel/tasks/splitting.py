"""One split for a whole task set. A row's side follows from a hash of its group's content."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from mtmodel.common.errors import InputError
from mtmodel.tables.grid import plain
from mtmodel.tables.shards import find_shards
from mtmodel.tasks.keys import SplitFile, selection_key
from mtmodel.tasks.kinds import KINDS
from mtmodel.tasks.overlap import has_input_in, hash_of
from mtmodel.tasks.rows import LabelledRows, RowKey, usable_rows
from mtmodel.tasks.spec import TaskSpec

BLOCKS = 512  # of dev rows, for the statistics
_PROMPT_SHARE = 0.1  # of the rows; a text in so many is a fixed prompt, and ties none together
_ALL_PROMPTS_SHARE = 0.3  # below it, such texts are only a few large groups among many
_LARGEST_BLOCK = 0.25  # of a given dev file's rows
_FEW_ROWS = 10  # never a prompt or too large a group, however small the file
_MOST_CHAINED = 0.5  # of the rows; with more, the rest would be no fair sample
_MOST_LEAKED = 0.02  # of the dev rows; `mtsweep check` shows any
_NEVER_DEV = np.iinfo(np.uint64).max


def blocks_of(keys: np.ndarray) -> np.ndarray:
    """From the key's low bits; the split has used the high ones."""
    return (keys % np.uint64(BLOCKS)).astype(np.int16)


def fold_of(seed: int, folds: int) -> int:
    """Each trial has a seed of its own, and any `folds` seeds in a row make a round."""
    return seed % folds


def cut(
    rows: LabelledRows, links: np.ndarray, spec: TaskSpec, key: RowKey
) -> tuple[LabelledRows, LabelledRows]:
    """Train and dev. `rows` has the unusable ones too, as another task may use them."""
    keys, is_large = _linked_keys(rows.keys, links, spec.dev_share)
    if (chained := is_large.mean()) > _MOST_CHAINED:
        columns = " or ".join(dict.fromkeys(str(text[0]) for text in key.links))
        raise InputError(
            f"{rows.source.name}: shared texts chain {chained:.0%} of the rows together, so no "
            "dev part can have only new texts. Give the task a `dev` file, or as its `group` the "
            f"column whose texts will be new in use: {columns}."
        )
    if chained:
        remark = f"shared texts chain {is_large.sum():,} rows together, which all stay in train"
        source = dataclasses.replace(rows.source, remarks=[*rows.source.remarks, remark])
        rows, keys = dataclasses.replace(rows, source=source), np.where(is_large, _NEVER_DEV, keys)
    rows = usable_rows(dataclasses.replace(rows, keys=keys))
    in_dev = rows.keys / 2.0**64 < min(spec.dev_share / (1 - chained), 0.5)
    if min(in_dev.sum(), (~in_dev).sum()) < 2:
        raise InputError(
            f"{rows.source.name}: too few different texts or groups to split. Add rows, raise "
            "`dev_share`, or give a `dev` file."
        )
    if key.group is None and len(key.texts) > len(spec.text_columns):
        # Split by whole rows, for the other tasks' sake, which can part this one's equal texts.
        leaked = has_input_in(rows.hashes[:, in_dev], rows.hashes[:, ~in_dev]).mean()
        if leaked > _MOST_LEAKED:
            raise InputError(
                f"{rows.source.name}: its tasks have no text column in common, so it is split by "
                f"whole rows, and {leaked:.0%} of the dev texts in {spec.text_columns} would be in "
                "train too. Give the tasks a `group`, such as that column."
            )
    name = f"{rows.source.name} (its dev part)"
    source = dataclasses.replace(rows.source, name=name, skipped=[], remarks=[])
    return rows.where(~in_dev, rows.source), rows.where(in_dev, source)


def as_dev(rows: LabelledRows, links: np.ndarray) -> LabelledRows:
    """A given dev file. Rows that share a text count together in intervals, as in a cut one."""
    keys, is_large = _linked_keys(rows.keys, links, _LARGEST_BLOCK)
    return usable_rows(dataclasses.replace(rows, keys=np.where(is_large, rows.keys, keys)))


def _linked_keys(
    keys: np.ndarray, links: np.ndarray, largest_share: float
) -> tuple[np.ndarray, np.ndarray]:
    """Rows that a chain of shared texts connects get the key of the first of them.

    Also says for each row whether its chain has more than `largest_share` of the rows.
    """
    rows = len(keys)
    if not links.size:
        return keys, np.zeros(rows, dtype=bool)
    _, firsts, own, sizes = np.unique(
        chains_of(links, tying_texts(links)),
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    return keys[firsts[own]], sizes[own] > max(largest_share * rows, _FEW_ROWS)


def tying_texts(links: np.ndarray) -> np.ndarray:
    """For each text of each row, whether it ties the row to others that have it."""
    hashes, texts, counts = np.unique(links, return_inverse=True, return_counts=True)
    rows = links.shape[1]
    is_prompt = (counts >= _PROMPT_SHARE * rows) & (counts > _FEW_ROWS)
    is_prompt &= counts[is_prompt].sum() >= _ALL_PROMPTS_SHARE * rows
    return np.asarray(((counts > 1) & ~is_prompt & (hashes != np.uint64(hash_of([""]))))[texts])


def chains_of(links: np.ndarray, ties: np.ndarray) -> np.ndarray:
    """A number for each row, which is the same for rows that tying links connect."""
    from scipy.sparse import coo_array, csgraph  # a slow import, which most workers can do without

    rows, (hashes, nodes) = links.shape[1], np.unique(links[ties], return_inverse=True)
    edges = np.nonzero(ties)[1], rows + nodes
    graph = coo_array((np.ones(len(nodes), bool), edges), shape=(rows + len(hashes),) * 2)
    return np.asarray(csgraph.connected_components(graph, directed=False)[1][:rows])


def shared_key(name: str, specs: Mapping[str, TaskSpec], folder: Path) -> RowKey:
    """The same key for all tasks of one train file, so that none trains on another's dev rows."""
    own = specs[name]
    sharing = {
        task: spec
        for task, spec in specs.items()
        if task == name or share_rows(spec.train, own.train, folder)
    }
    splits = {(spec.dev is None, spec.dev_share) for spec in sharing.values()}
    if len(splits) == 1 and own.dev:  # nothing is split, so only a shared dev file ties them
        sharing = {
            task: spec
            for task, spec in sharing.items()
            if task == name or share_rows(spec.dev or (), own.dev, folder)
        }
    groups = {
        _folded(spec.group): spec.group for spec in sharing.values() if spec.group is not None
    }
    spellings = {type(spec.text[0][0]) for spec in sharing.values()}
    tasks = f"the tasks {' and '.join(sharing)} share {own.train[0].file}"
    if len(splits) > 1 or len(groups) > 1 or len(spellings) > 1:
        raise InputError(
            f"{tasks}, so they must be split alike, or one would train on another's dev rows. "
            "Give all or none a `dev` file, the same `dev_share` and `group`, and columns by name "
            "or by number."
        )
    texts = [{_folded(each): each for each in spec.text_columns} for spec in sharing.values()]
    every = {folded: column for each in texts for folded, column in each.items()}
    common = [column for folded, column in every.items() if all(folded in each for each in texts)]
    key = RowKey(tuple(common or every.values()), next(iter(groups.values()), None))
    links = {tuple(map(_folded, text)): (*text,) for s in sharing.values() for text in s.text}
    if key.group is not None:  # a query stays on one side under several groups too
        queries = ((*s.text[0],) for s in sharing.values() if KINDS[s.kind].scores_groups)
        links = {tuple(map(_folded, text)): text for text in ((key.group,), *queries)}
    if len(links) == 1 or all(len(spec.text) == 1 for spec in sharing.values()):
        return key
    if not own.dev and len({_rows_of(spec.train, folder) for spec in sharing.values()}) > 1:
        raise InputError(
            f"{tasks} but not all its rows, so pairs with a shared text cannot be split alike. "
            "Give them the same `train`, or a `group`, or a `dev` file each."
        )
    return dataclasses.replace(key, links=tuple(links.values()))


def share_rows(first: Sequence[SplitFile], second: Sequence[SplitFile], folder: Path) -> bool:
    for one, other in itertools.product(first, second):
        sheets = {each.sheet.casefold() for each in (one, other) if each.sheet}
        wanted = dict(_selection(other))
        is_apart = any(not own & wanted.get(column, own) for column, own in _selection(one))
        shards = [{*find_shards(each.file, folder)} for each in (one, other)]
        if shards[0] & shards[1] and len(sheets) < 2 and not is_apart:
            return True
    return False


def _rows_of(files: Sequence[SplitFile], folder: Path) -> tuple[object, ...]:
    """Equal for two splits that have the same rows in the same order."""
    return tuple(
        (shard, _selection(file)) for file in files for shard in find_shards(file.file, folder)
    )


def _selection(file: SplitFile) -> frozenset[tuple[str, frozenset[str]]]:
    return frozenset(
        (_folded(column), frozenset(map(selection_key, values)))
        for column, values in file.where.items()
    )


def _folded(column: object) -> str:
    return plain(column).casefold()
