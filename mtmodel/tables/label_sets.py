"""Several labels for a row: in one cell, or as a 1 or 0 for each label."""

import re
from collections.abc import Mapping, Sequence

from mtmodel.common.errors import InputError, excerpt
from mtmodel.tables.cells import (
    Cell,
    LabelCells,
    class_key,
    is_error_value,
    is_missing_value,
    named_classes,
)
from mtmodel.tables.literals import parse_literal, split_labels
from mtmodel.tables.options import Column
from mtmodel.tables.table import Table

_MARKS = {"1": True, "true": True, "yes": True, "x": True, "0": False, "false": False, "no": False}
_SPACED_NUMBERS = re.compile(r"\d[\d.]*(\s+\d[\d.]*)+")
_CHANCE = re.compile(r"0?\.\d+|\d(\.\d*)?e-\d+")


def label_sets(
    table: Table, columns: Sequence[Column], separator: str | None, skipped: Sequence[str]
) -> LabelCells:
    """A row with any of the `skipped` values is not labelled."""
    keys = {*map(class_key, skipped)}
    if len(columns) > 1:
        return LabelCells.of(table, _from_columns(table, columns, keys))
    cells = table.columns[columns[0]]
    lines = dict(zip(reversed(cells), reversed(table.lines), strict=True))
    places = {cell: f"{table.name}:{lines[cell]}" for cell in dict.fromkeys(cells)}
    names = table.class_names.get(columns[0])
    parsed = _from_cells(places, separator, keys, are_ids=bool(names))
    for cell, own in parsed.items() if names else ():
        if own and "-1" not in own and len({*own}) < len(own):
            raise InputError(
                f"{places[cell]}: {excerpt(cell)} has one class twice. List the labels that apply, "
                "each once, or save a 1 or 0 for each label without class names."
            )
    return named_classes(LabelCells.of(table, [parsed[cell] for cell in cells]), names, skipped)


def _from_cells(
    places: Mapping[str, str], separator: str | None, skipped: set[str], are_ids: bool
) -> dict[str, Cell]:
    """`places` has each different cell with where it first stands."""
    sets: dict[str, Cell] = {}
    lists: dict[str, list[str]] = {}
    has_literals = False
    for cell, place in places.items():
        if not cell or is_error_value(cell) or class_key(cell) in skipped:
            continue
        literal = _literal(cell, separator, place)
        has_literals |= literal is not None
        if isinstance(literal, dict):
            sets[cell] = _marked(literal, skipped, place, blank_is_unlabelled=False)
        elif literal is None:
            is_spaced = not separator and _SPACED_NUMBERS.fullmatch(cell)
            lists[cell] = cell.split() if is_spaced else split_labels(cell, separator)
        else:
            lists[cell] = literal
    lists = {cell: own for cell, own in lists.items() if skipped.isdisjoint(map(class_key, own))}
    known = {cell: own for cell, own in lists.items() if not is_missing_value(cell)}
    if not are_ids and _are_marks([*known.values()]):
        return dict.fromkeys(places) | sets | _multi_hot(known, places)
    are_numbers = all(item.isdecimal() for own in known.values() for item in own)
    for cell, items in (known if has_literals or are_numbers else lists).items():
        is_unlabelled = items and not any(items)  # such as [nan]
        sets[cell] = None if is_unlabelled else tuple(filter(None, items))
    # An empty cell is a row to which no label applies, unless the file says that with [].
    return dict.fromkeys(places) | sets | ({} if has_literals else {"": ()})


def _literal(cell: str, separator: str | None, place: str) -> list[str] | dict[str, str] | None:
    try:
        return parse_literal(cell, separator)
    except ValueError as error:
        raise InputError(
            f"{place}: {excerpt(cell)} is not a whole, flat list of labels. Write it as "
            '["a", "b"]; if its marks are part of a label, give the task a `label_separator`.'
        ) from error


def _are_marks(lists: Sequence[Sequence[str]]) -> bool:
    """Whether the lists have a value for each label, and not the labels that apply."""
    keys = [[*map(_mark_key, own)] for own in lists]
    if any(own.count("0") > 1 or own.count("1") > 1 for own in keys):
        return True
    values = {key for own in keys for key in own}
    are_chances = all(key in ("0", "1", "") or _CHANCE.fullmatch(key) for key in values)
    return are_chances and len({*map(len, keys)}) == 1 and len(keys[0]) > 1


def _multi_hot(lists: Mapping[str, Sequence[str]], places: Mapping[str, str]) -> dict[str, Cell]:
    """Its labels are the places of its ones, from 0."""
    first, sets = next(iter(lists)), {}
    for cell, marks in lists.items():
        if len(marks) != len(lists[first]):
            raise InputError(
                f"{places[cell]}: {len(marks)} values where {places[first]} has "
                f"{len(lists[first])}. Give every row a 1 or 0 for each label, or list only the "
                "labels that apply, each once."
            )
        named = {str(at): mark for at, mark in enumerate(marks)}
        sets[cell] = _marked(named, set(), places[cell], blank_is_unlabelled=True)
    return sets


def _from_columns(table: Table, columns: Sequence[Column], skipped: set[str]) -> list[Cell]:
    values = {cell for column in columns for cell in table.columns[column]}
    has_zeros = any(_MARKS.get(_mark_key(cell)) is False for cell in values)
    if any(column in table.class_names for column in columns):
        skipped = skipped | {"-1"}
    names, rows = [*map(str, columns)], zip(*(table.columns[c] for c in columns), strict=True)
    return [
        _marked(dict(zip(names, row, strict=True)), skipped, f"{table.name}:{line}", has_zeros)
        for line, row in zip(table.lines, rows, strict=True)
    ]


def _marked(
    marks: Mapping[str, str], skipped: set[str], place: str, blank_is_unlabelled: bool
) -> Cell:
    if blank_is_unlabelled and not any(marks.values()):
        return None
    labels = []
    for label, mark in marks.items():
        is_marked = _MARKS.get(_mark_key(mark)) if mark else False
        if class_key(mark) in skipped or (is_marked is None and is_missing_value(mark)):
            return None
        if is_marked is None:
            raise InputError(
                f"{place}: the label {excerpt(label)} has {excerpt(mark)}, not 1 or 0. Mend it; if "
                "it means that the row is not labelled, list it in the task's `skip_labels`."
            )
        labels += [label] * is_marked
    return tuple(labels)


def _mark_key(mark: str) -> str:
    key = class_key(mark).lower()
    return {"true": "1", "1.": "1", "false": "0", "0.": "0"}.get(key, key)  # NumPy prints 1.
