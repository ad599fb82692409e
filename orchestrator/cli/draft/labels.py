"""The kind of task, the metric and the class weights that suit a label."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from mtmodel.common.errors import InputError
from mtmodel.tables.cells import (
    NUMBER,
    LabelCells,
    as_numbers,
    class_key,
    find_decimal,
    single_labels,
)
from mtmodel.tables.label_sets import label_sets
from mtmodel.tables.literals import split_labels
from mtmodel.tables.table import Table
from orchestrator.cli.draft import names
from orchestrator.cli.draft.columns import Profile
from orchestrator.cli.draft.keys import Draft, in_flow
from orchestrator.cli.draft.roles import Label

_MOST_CLASSES = 50  # of whole numbers, unless the column's name says that they are classes
_ODD = 0.01  # of the rows; fewer do not decide what a column is
_NO_LABEL = ("-", "--", "?", "??", "???")


def draft_label(label: Label, is_minus_one_blank: bool) -> Draft:
    """`is_minus_one_blank` if a held-out file has nothing but -1."""
    draft, column = Draft(), label[0]
    kinds = ["multilabel"] if len(label) > 1 else _kinds(column)
    draft.choose("kind", kinds, is_settled=len(kinds) == 1)
    if kinds == ["multilabel"]:
        _multilabel(draft, label)
    elif len(kinds) == 1:
        skipped = _skipped(draft, column, kinds == ["regression"], is_minus_one_blank)
        if kinds == ["regression"]:
            _regression(draft, column, skipped)
        else:
            _classification(draft, _counts(column, skipped))
    return draft


def has_labels(column: Profile) -> bool:
    return len(_counts(column, _NO_LABEL)) > 1


def _table(columns: Sequence[Profile], cells: Sequence[Sequence[str]]) -> Table:
    known = {each.name: [*each.class_names] for each in columns if each.class_names}
    own = {each.name: [*values] for each, values in zip(columns, cells, strict=True)}
    return Table("", "", [0] * len(cells[0]), own, [], len(columns), known)


def _counts(column: Profile, skipped: Sequence[str] = ()) -> Counter[str]:
    """The rows of each label, as a sweep will read them."""
    parsed = single_labels(_table([column], [[*column.counts]]), column.name, skipped).cells
    counts = Counter[str]()
    for cell, count in zip(parsed, column.counts.values(), strict=True):
        if cell:
            counts[class_key(cell[0])] += count
    return counts


def _kinds(column: Profile) -> list[str]:
    if column.is_lists:
        return ["multilabel"]
    if column.class_names:
        return ["classification"]
    counts = _counts(column)
    rows, listing = counts.total(), _rows_that_list(column, counts)
    single = _number_kinds(column, counts) if column.is_numbers else ["classification"]
    if listing > max(1, _ODD * rows):
        return ["multilabel"]
    return [*single, "multilabel"] if listing > 2 else single


def _rows_that_list(column: Profile, counts: Counter[str]) -> int:
    """Those with several labels, as the labels of other rows show."""
    parts = {cell: split_labels(cell, None) for cell in counts if re.search("[,;|]", cell)}
    if column.is_numbers and not any(len(own) > 2 for own in parts.values()):
        is_halves = all(own[1:] == ["5"] for own in parts.values())
        if is_halves or sum(map(counts.__getitem__, parts)) > 0.3 * counts.total():
            return 0  # decimal commas
    seen = Counter(part for own in parts.values() for part in {*own})
    known = [
        cell
        for cell, own in parts.items()
        if all(seen[part] > 1 or part in counts for part in own)
        or ("," not in cell and any(part in counts for part in own))
    ]
    rows, with_parts = (sum(map(counts.__getitem__, each)) for each in (known, parts))
    is_grouped = column.is_numbers and all(re.search(r",\d{3}$", cell) for cell in parts)
    return rows if rows >= 0.8 * with_parts and not is_grouped else 0


def _number_kinds(column: Profile, counts: Counter[str]) -> list[str]:
    whole = [int(cell) for cell in counts if re.fullmatch(r"[+-]?\d{1,18}", cell)]
    fractions = sum(
        count
        for cell, count in counts.items()
        if NUMBER.fullmatch(cell) and re.search("[.,]", cell)
    )
    if fractions > max(1, _ODD * counts.total()) or len(whole) < 2:
        return ["regression"]
    if len(whole) <= 11:
        return ["classification"]
    if column.is_called(names.AMOUNT) or column.variety > 0.5:
        return ["regression"]
    is_dense = min(whole) <= 1 and max(whole) <= 1.1 * len(whole)
    if is_dense and max(whole) != 100 and column.is_called(names.CLASS):
        return ["classification"]
    if not is_dense and len(whole) > _MOST_CLASSES and not column.is_called(names.CLASS):
        return ["regression"]
    is_few = is_dense and len(whole) <= _MOST_CLASSES
    return ["classification"] if is_few else ["classification", "regression"]


def _skipped(draft: Draft, column: Profile, is_scale: bool, is_blank: bool) -> list[str]:
    counts = _counts(column)
    words = [cell for cell in counts if not re.search(r"\d", cell) and column.is_numbers]
    skipped = [cell for cell in words if is_scale or counts[cell] <= max(1, _ODD * counts.total())]
    if len(counts) > 2:
        skipped += [cell for cell in counts if cell in _NO_LABEL and cell not in skipped]
    others = counts.keys() - {"-1", *skipped}
    if "-1" in counts and len(others) > 1 and not any(cell[0] == "-" for cell in others):
        if is_blank or len(others) > 2 or not column.is_numbers:
            skipped.append("-1")
        elif not column.is_called(names.SIGNED):
            draft.choose("skip_labels", [[*skipped, -1], skipped])
            draft.notes.append("-1 could be a class, or mark the rows that have no label.")
            return skipped
    if skipped:
        draft.keys["skip_labels"] = skipped
        rows = sum(map(counts.__getitem__, skipped))
        draft.notes.append(f"{in_flow(skipped)} is taken for no label, in {rows:,} of the rows.")
    return skipped


def _classification(draft: Draft, counts: Counter[str]) -> None:
    rows = counts.total()
    common = {name: count for name, count in counts.items() if count >= min(10, _ODD * rows)}
    common = common if len(common) > 1 else counts
    if len(common) < 2:
        return
    largest, smallest = max(common.values()), min(common.values())
    has_rare = len(common) < len(counts)
    if largest >= 0.6 * rows or largest >= 3 * smallest:
        # Under macro F1, a class of one row would count as much as any other.
        draft.keys["metric"] = "matthews" if len(common) == 2 or has_rare else "macro_f1"
        draft.notes.append(
            f"The classes are uneven: from {min(counts.values()):,} rows to {largest:,}."
        )
    is_listable = not has_rare or len(common) <= 10
    if largest >= (2 if len(common) == 2 else 3) * smallest and is_listable:
        # `balanced` would give a class of one row as much weight as any other.
        weights: Any = {name: round(largest / count, 1) for name, count in common.items()}
        draft.keys["class_weights"] = weights if has_rare else "balanced"


def _regression(draft: Draft, column: Profile, skipped: Sequence[str]) -> None:
    counts = _counts(column, skipped)
    cells = LabelCells.of(_table([column], [[*counts]]), [(cell,) for cell in counts])
    try:
        decimal = find_decimal(cells)
    except InputError:
        draft.choose("decimal", [".", ","])
        return
    try:
        values = np.repeat(as_numbers(cells, decimal), [*counts.values()])
    except InputError:  # loading the draft names the line
        return
    if abs(((values - values.mean()) ** 3).mean()) > 2 * values.std() ** 3:
        draft.keys["metric"] = "spearman"
        draft.notes.append("The labels are skewed, so a few rows would decide Pearson's r.")


def _multilabel(draft: Draft, label: Label) -> None:
    """No class weights: fitted thresholds see to rare labels."""
    rows = Counter(zip(*(each.cells for each in label), strict=True))
    table = _table(label, [*zip(*rows, strict=True)])
    try:
        cells = label_sets(table, [*table.columns], None, ()).cells
    except InputError:  # loading the draft names the line
        return
    counts = Counter[str]()
    for cell, count in zip(cells, rows.values(), strict=True):
        counts.update(dict.fromkeys(cell or (), count))
    if max(counts.values(), default=0) > counts.total() / 2:
        draft.keys["metric"] = "macro_f1"
        draft.notes.append("One label outnumbers all the others, and would decide the plain F1.")
