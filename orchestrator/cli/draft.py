"""A task set guessed from data files, for the user to correct."""

import itertools
import os
import re
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mtmodel.common.errors import InputError
from mtmodel.tables.files import address_of
from mtmodel.tables.grid import ROWS_TO_LOOK_AT, plain
from mtmodel.tables.options import Column, DataFile
from mtmodel.tables.table import open_grid

_ROWS_LOOKED_AT = 5000
_SPLITS = {"train": "train", "training": "train", "test": "test"} | dict.fromkeys(
    ("dev", "val", "valid", "validation", "eval"), "dev"
)
_LABEL_NAMES = re.compile(
    r"label|class|target|sentiment|score|similar|categor|rating|quality|duplicate|topic|tag|intent"
)
_ID_NAMES = re.compile(r"(^|[\W_])(id|idx|index|guid|uid)$")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?(e[+-]?\d+)?")
_MOST_CLASSES = 50


@dataclass(frozen=True)
class _Column:
    name: Column
    cells: list[str]  # the filled ones
    is_full: bool

    @property
    def words(self) -> float:
        """Scripts without spaces have about a word in two characters."""
        return statistics.fmean(
            max(len(cell.split()), sum(each > "\u0e00" for each in cell) / 2) for cell in self.cells
        )

    @property
    def variety(self) -> float:
        return len(set(self.cells)) / len(self.cells)

    @property
    def is_prose(self) -> bool:
        sample = "".join(self.cells[:200])
        is_date = sum(map(str.isdigit, sample)) > len(sample) / 4
        is_label = self.is_called(_LABEL_NAMES) and self.variety <= 0.5
        return self.words >= 2.5 and not is_date and not is_label

    def is_called(self, names: re.Pattern[str]) -> bool:
        return bool(names.search(str(self.name).casefold()))


def draft_tasks(files: Sequence[str], folder: Path, reading: Mapping[str, str]) -> dict[str, Any]:
    """Files whose names differ only in train, dev or test are one task's."""
    groups: dict[tuple[str, str], dict[str, str]] = {}
    for file in files:
        address = address_of(file, Path())
        parent, _, name = address.rpartition("/")
        words = re.findall(r"[^\W_]+", _spaced(Path(name.removesuffix(".gz")).stem).lower())
        split = next((_SPLITS[word] for word in words if word in _SPLITS), "train")
        stem = "_".join(word for word in words if word not in _SPLITS)
        if groups.setdefault((parent, stem), {}).setdefault(split, address) != address:
            raise InputError(f"{file} is a second {split} file of one task. Leave one out.")
    _adopt_strays(groups)
    tasks: dict[str, Any] = {}
    for (parent, stem), splits in groups.items():
        if "train" not in splits:
            splits["train"] = splits.pop("dev" if "dev" in splits else "test")
        task = _draft_task(splits["train"], reading) | dict(reading)
        name = re.sub(r"\W", "_", stem or parent.rpartition("/")[2])
        name = name if name[:1].isalpha() and name != "score" else f"task_{name}"
        for split in ("train", "dev", "test"):
            is_unlabelled = (
                split == "test" and split in splits and not _has(splits[split], task, reading)
            )
            if split in splits and not is_unlabelled:
                is_local = "://" not in splits[split]
                task[split] = (
                    os.path.relpath(splits[split], folder.resolve()) if is_local else splits[split]
                )
        tasks[name if name not in tasks else f"{name}_{len(tasks) + 1}"] = task
    return tasks


def _adopt_strays(groups: dict[tuple[str, str], dict[str, str]]) -> None:
    """Such as dev.tsv beside in_domain_train.tsv, or sts-test-student.csv beside sts-train.csv."""
    for (parent, stem), stray in list(groups.items()):
        homes = [
            own
            for (folder, name), own in groups.items()
            if folder == parent and "train" in own and (not stem or stem.startswith(name))
        ]
        if "train" not in stray and len(homes) == 1 and not homes[0].keys() & stray.keys():
            homes[0] |= groups.pop((parent, stem))


def _spaced(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)


def _has(address: str, task: dict[str, Any], reading: Mapping[str, str]) -> bool:
    return any(column.name == task["label"] for column in _columns(address, reading))


def _draft_task(address: str, reading: Mapping[str, str]) -> dict[str, Any]:
    columns = _columns(address, reading)
    wordy = [each for each in columns if each.is_prose]
    texts = [each for each in wordy if each.variety > 0.2] or wordy
    longest = sorted(texts, key=lambda each: -each.words)[:2]
    texts = [each for each in texts if each in longest]
    others = [each for each in columns if each not in texts and len(set(each.cells)) > 1]
    ids = [each for each in others if each.is_called(_ID_NAMES)]
    labels = [each for each in others if each not in ids and each.name != ""]
    if not texts or not labels:
        raise InputError(
            f"{address}: no column looks like {'a label' if texts else 'text'}. Run "
            "`mtsweep init` without files, and name the columns in its tasks.yaml."
        )
    label = min(labels, key=_unlikeliness)
    task = {"kind": _kind(label), "text": [each.name for each in texts], "label": label.name}
    return task | ({"id": ids[0].name} if len(ids) == 1 and ids[0].variety == 1 else {})


def _unlikeliness(column: _Column) -> tuple[object, ...]:
    is_numbers = all(_NUMBER.fullmatch(cell.replace(",", "")) for cell in column.cells)
    is_unique = column.variety > 0.5
    return (
        str(column.name).casefold() not in ("label", "labels"),
        not column.is_called(_LABEL_NAMES),
        not column.is_full,
        is_unique,
        not is_numbers,
        column.variety,
    )


def _kind(label: _Column) -> str:
    values = set(label.cells)
    several = [re.split(r"\s*[,;|]\s*", value) for value in values if re.search("[,;|]", value)]
    is_numbers = all(map(_NUMBER.fullmatch, values))
    # In 3,5 beside 3 and 5 the comma may be decimal; in a list, most rows have one label.
    are_most_single = sum("," not in cell for cell in label.cells) > 0.7 * len(label.cells)
    has_known_parts = any(all(part in values for part in parts) for parts in several)
    is_halves = all(parts[1:] == ["5"] for parts in several)
    if any(value.startswith("[") for value in values) or (
        has_known_parts and ((are_most_single and not is_halves) or not is_numbers)
    ):
        return "multilabel"
    has_fractions = any(re.search(r"[.,]\d*[1-9]", value) for value in values)
    is_scale = is_numbers and (has_fractions or len(values) > _MOST_CLASSES)
    return "regression" if is_scale else "classification"


def _columns(address: str, reading: Mapping[str, str]) -> list[_Column]:
    grid = open_grid(DataFile.model_validate({"file": address, **reading}), address, [])
    rows = [[*map(plain, cells)] for _, cells in itertools.islice(grid.rows, _ROWS_LOOKED_AT)]
    if len(rows) < 3:
        raise InputError(f"{address} has too few rows to tell what is in it.")
    if not grid.has_header:  # title rows have fewer cells than most
        filled = [sum(map(bool, row)) for row in rows[:ROWS_TO_LOOK_AT]]
        usual = Counter(filled).most_common(1)[0][0]
        rows = rows[
            next(at for at, count in enumerate(filled) if count >= max(usual - 1, min(usual, 2))) :
        ]
    cells = [list(column) for column in itertools.zip_longest(*rows, fillvalue="")]
    is_named = grid.has_header or _starts_with_names(cells)
    return [
        _Column(column[0] if is_named else place, own, len(own) > 0.95 * (len(rows) - is_named))
        for place, column in enumerate(cells)
        if (own := [cell for cell in column[is_named:] if cell])
    ]


def _starts_with_names(columns: list[list[str]]) -> bool:
    """A name stands above numbers, or above a few values of which it is none."""
    for first, *rest in columns:
        values = set(filter(None, rest))
        is_odd = first and first not in values and not _NUMBER.fullmatch(first.replace(",", ""))
        if is_odd and (all(map(_NUMBER.fullmatch, values)) or len(values) <= len(rest) / 3):
            return True
    return False
