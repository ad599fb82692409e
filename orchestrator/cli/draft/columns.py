"""The columns of whole files, and what their cells are like."""

import itertools
import random
import re
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mtmodel.common.errors import InputError
from mtmodel.tables.cells import NUMBER, is_missing_value
from mtmodel.tables.formats import whole_grid
from mtmodel.tables.grid import PLAIN_TEXT, ROWS_TO_LOOK_AT, count_filled, plain
from mtmodel.tables.options import Column, DataFile
from mtmodel.tables.table import cell_text, open_grid
from orchestrator.cli.draft import names
from orchestrator.cli.draft.layouts import find_layout

_SAMPLED = 2000  # cells from all over a column, for what is slow to measure
_MOSTLY = 0.9


class NoTask(InputError):
    """A file that can be read, and holds no labelled texts."""


@dataclass(frozen=True, eq=False)
class Profile:
    name: Column
    cells: Sequence[str]
    class_names: Sequence[str] = ()

    @cached_property
    def counts(self) -> Counter[str]:
        counts = Counter(self.cells)
        del counts[""]
        return counts

    @cached_property
    def sample(self) -> list[str]:
        filled = [*filter(None, self.cells)]
        drawn = random.Random(0).sample(filled, min(len(filled), _SAMPLED))
        return [cell for cell in drawn if not is_missing_value(cell)]

    @cached_property
    def filled(self) -> float:
        return 1 - self.cells.count("") / max(len(self.cells), 1)

    @property
    def is_sparse(self) -> bool:
        return self.filled < 0.5

    @property
    def variety(self) -> float:
        return len(self.counts) / max(self.counts.total(), 1)

    def share(self, pattern: re.Pattern[str] | str) -> float:
        matches = re.compile(pattern).fullmatch
        return sum(map(bool, map(matches, self.sample))) / max(len(self.sample), 1)

    @cached_property
    def is_numbers(self) -> bool:
        return self.share(NUMBER) >= min(_MOSTLY, 1 - 1 / max(len(self.sample), 3))

    @cached_property
    def is_lists(self) -> bool:
        return self.share(r"(?s)\[.*\]|\{.*\}|\(.*,.*\)|set\(\)|\(\)") >= _MOSTLY

    @cached_property
    def is_prose(self) -> bool:
        text = "".join(cell[:200] for cell in self.sample[:200])
        is_date = sum(map(str.isdigit, text)) > len(text) / 3
        words = [*map(_count_words, self.sample[:500])] or [0]
        return statistics.median(words) >= 3 and not is_date and not self.is_lists

    def is_called(self, pattern: re.Pattern[str]) -> bool:
        is_named = isinstance(self.name, str)
        return is_named and bool(pattern.search(" ".join(names.words_of(self.name))))

    def where(self, kept: Sequence[bool]) -> "Profile":
        return Profile(self.name, [*itertools.compress(self.cells, kept)], self.class_names)


def _count_words(cell: str) -> float:
    """Scripts without spaces have about a word in two characters."""
    return max(len(cell.split()), sum(each > "\u0e00" for each in cell[:40]) / 2)


def read_columns(shards: Sequence[str], reading: Mapping[str, Any]) -> list[Profile]:
    first, *others = (_read_shard(address, reading) for address in shards)
    for address, other in zip(shards[1:], others, strict=True):
        if Counter(each.name for each in other) != Counter(each.name for each in first):
            raise InputError(f"{address} and {shards[0]} have different columns. Leave one out.")
    by_name = [{each.name: each.cells for each in other} for other in others]
    return [
        Profile(
            each.name,
            [*itertools.chain(each.cells, *(other[each.name] for other in by_name))],
            each.class_names,
        )
        for each in first
    ]


def _read_shard(address: str, reading: Mapping[str, Any]) -> list[Profile]:
    file = DataFile.model_validate({"file": address, **reading})
    layout = find_layout(address, reading)
    if layout == "rows":
        grid = open_grid(file, address, [])
    else:
        grid = whole_grid(file, address, [0], layout=layout)
    if grid.dialect == PLAIN_TEXT:
        lines = (line.strip() for _, (line,) in itertools.islice(grid.rows, 1, None))
        return [Profile(0, [*filter(None, lines)])]
    as_text = str.strip if grid.separator else _as_text
    rows = [(*map(as_text, cells),) for _, cells in grid.rows]
    if len(rows) < 3:
        raise NoTask(f"{address}: too few rows to tell what is in it.")
    at = 0 if grid.has_header else _find_header(rows)
    header = () if at is None else rows[at]
    if at is not None:
        rows = [row for row in rows[at + 1 :] if row != header]
    is_named = at is not None and (layout == "rows" or any(header))  # CoNLL's header is blank
    return [
        Profile(
            plain(header[place]) if is_named else place,
            [row[place] if place < len(row) else "" for row in rows],
            grid.class_names.get(place, ()),
        )
        for place in range(len(header) or statistics.mode(map(len, rows)))
    ]


def _as_text(cell: object) -> str:
    try:
        return cell_text(cell, is_label=True, where="").strip()
    except InputError:  # such as an image, which no task can use
        return ""


def _find_header(rows: Sequence[Sequence[str]]) -> int | None:
    """Title rows, which have fewer cells than most, may stand above it."""
    filled = [*map(count_filled, rows[:ROWS_TO_LOOK_AT])]
    usual = statistics.mode(filled)
    last = next(at for at, count in enumerate(filled) if count >= usual)
    drawn = random.Random(0).sample(rows[last + 1 :], min(len(rows) - last - 1, _SAMPLED))
    below = [Profile(0, cells) for cells in itertools.zip_longest(*drawn, fillvalue="")]
    votes = {
        at: sum(map(_vote, rows[at], below))
        for at in range(last + 1)
        if filled[at] >= min(usual, 2)
    }
    best = max(reversed(votes), key=votes.__getitem__)
    return best if votes[best] > 0 else None


def _vote(cell: str, below: Profile) -> int:
    """Above 0 if the cell looks like the name of the column below it, and below 0 if like a row."""
    if not cell or is_missing_value(cell) or not below.sample:
        return 0
    if NUMBER.fullmatch(cell) or below.counts[cell] > 0.02 * len(below.cells):
        return -1
    known = (names.LABEL, names.TEXT, names.ID)
    if len(cell.split()) < 3 and any(map(Profile(cell, ()).is_called, known)):
        return 2
    if below.is_numbers and _count_words(cell) > 3:  # a survey's question
        return 2
    if below.is_prose:
        return -1 if _count_words(cell) > 3 else 1
    return int(below.is_numbers or (below.variety <= 1 / 3 and cell not in below.counts))
