"""One split for a whole task set. A row's side follows from its own content alone."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from mtmodel.common.errors import InputError
from mtmodel.tables.files import address_of
from mtmodel.tables.grid import plain
from mtmodel.tables.options import DataFile
from mtmodel.tasks.rows import RowKey
from mtmodel.tasks.spec import TaskSpec

BLOCKS = 512  # of dev rows, for the statistics


def is_dev(keys: np.ndarray, share: float) -> np.ndarray:
    return keys / 2.0**64 < share


def blocks_of(keys: np.ndarray) -> np.ndarray:
    """From the key's low bits; the split has used the high ones."""
    return (keys % np.uint64(BLOCKS)).astype(np.int16)


def shared_key(name: str, specs: Mapping[str, TaskSpec], folder: Path) -> RowKey:
    """The same key for all tasks of one train file, so that none trains on another's dev rows."""

    def is_same(first: DataFile, second: DataFile) -> bool:
        sheets = {each.sheet.casefold() for each in (first, second) if each.sheet}
        return address_of(first.file, folder) == address_of(second.file, folder) and len(sheets) < 2

    own = specs[name]
    sharing = {task: spec for task, spec in specs.items() if is_same(spec.train, own.train)}
    splits = {(spec.dev is None, spec.dev_share) for spec in sharing.values()}
    if len(splits) == 1 and own.dev:  # nothing is split, so only a shared dev file ties them
        sharing = {
            task: spec for task, spec in sharing.items() if spec.dev and is_same(spec.dev, own.dev)
        }
    groups = {
        _folded(spec.group): spec.group for spec in sharing.values() if spec.group is not None
    }
    spellings = {type(spec.text[0][0]) for spec in sharing.values()}
    if len(splits) > 1 or len(groups) > 1 or len(spellings) > 1:
        raise InputError(
            f"the tasks {' and '.join(sharing)} share {own.train.file}, so they must be split "
            "alike, or one would train on another's dev rows. Give all or none a `dev` file, the "
            "same `dev_share` and `group`, and columns by name or by number."
        )
    texts = [{_folded(each): each for each in spec.text_columns} for spec in sharing.values()]
    every = {folded: column for each in texts for folded, column in each.items()}
    common = [column for folded, column in every.items() if all(folded in each for each in texts)]
    return RowKey(tuple(common or every.values()), next(iter(groups.values()), None))


def _folded(column: object) -> str:
    return plain(column).casefold()
