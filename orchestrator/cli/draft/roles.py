"""Which columns are the text, the label, the id and the split. Several answers mean a choice."""

import itertools
import re
from collections.abc import Sequence

from mtmodel.tables.cells import class_key
from mtmodel.tasks.classes import MAX_CLASSES
from orchestrator.cli.draft import names
from orchestrator.cli.draft.columns import Profile

Label = tuple[Profile, ...]  # one column, or one for each of several labels
Text = tuple[tuple[Profile, ...], ...]  # one or two texts, each joined from its columns

_MARKS = ({"0", "1"}, {"true", "false"}, {"yes", "no"})


def find_split(columns: Sequence[Profile]) -> Profile | None:
    for column in columns:
        splits = [names.SPLITS.get(cell.casefold()) for cell in column.sample]
        if {"train"} < {*splits} - {None} and splits.count(None) < len(splits) / 2:
            return column
    return None


def find_id(columns: Sequence[Profile]) -> Profile | None:
    ids = [each for each in _named(columns) if each.is_called(names.ID)]
    ids = [each for each in ids if names.words_of(each.name) == ["id"]] or ids
    return ids[0] if len(ids) == 1 and ids[0].filled == ids[0].variety == 1 else None


def find_labels(columns: Sequence[Profile]) -> tuple[list[Label], bool]:
    """The columns that could be the label, and whether the file settles it."""
    possible = [each for each in _named(columns) if _can_be_label(each)]
    full = [each for each in possible if not each.is_sparse]
    for pattern in (names.THE_LABEL, names.LABEL):
        called = [each for each in possible if each.is_called(pattern)]
        if called and all(each.is_sparse for each in called):  # a partly labelled file?
            return [(each,) for each in (*called, *full)], False
        if len(called) == 1 and pattern is names.THE_LABEL:
            return [(called[0],)], True
    group = _flags(columns, full)
    is_group = len(group) > 2
    singles = [each for each in full if not is_group or each not in group]
    found = _without_twins([each for each in singles if each.is_called(names.LABEL)])
    if len(found) == 1 and found[0].share(r"0?\.\d+") > 0.5:  # may be a confidence in a class
        found += [each for each in singles if not each.is_numbers and not each.is_prose]
    if not found and not is_group:
        found = _without_twins([each for each in singles if not each.is_prose] or singles)
        found = [each for each in found if not _is_source(each)] or found
        scales = [each for each in found if each.is_numbers and each.share(r".*\.\d*[1-9].*")]
        if len(scales) == 1 and sum(each.is_prose for each in columns) == 2:  # a similarity
            found = scales
    is_open = is_group or any(each in group for each in found)
    labels = [*((each,) for each in found), *([group] if len(group) > 1 and is_open else [])]
    return labels, len(labels) == 1


def find_texts(columns: Sequence[Profile], labels: Sequence[Label]) -> tuple[list[Text], bool]:
    """The ways to make the input, and whether the file settles it."""
    taken = [each for label in labels for each in label]
    free = [
        each
        for each in _named(columns)
        if each not in taken
        and not (each.is_sparse or each.is_numbers or each.is_lists or each.is_called(names.ID))
        and not any(_are_twins(each, label) for label in taken)
    ]
    texts = [
        each
        for each in free
        if each.is_called(names.TEXT)
        or (each.is_prose and len(each.counts) > 1 and not each.is_called(names.ASIDE))
    ]
    if not texts:
        short = [each for each in free if each.variety > 0.05]
        return [((each,),) for each in short], len(short) == 1 and short[0].variety > 0.5
    texts = [each for each in free if each in texts or each.is_called(names.SUBJECT)]
    named = [each for each in texts if each.is_called(names.TEXT)]
    alone: list[Text] = [((each,),) for each in texts]
    if len(texts) == 1:
        return alone, True
    if len(texts) > 2:
        pair: list[Text] = [((named[0],), (named[1],))] if len(named) == 2 else []
        return [*pair, *alone, (tuple(texts),)], False
    first, second = texts
    # A pair needs both its texts, so a missing title would cost the row.
    if any(each.is_called(names.HEADING) and each.filled < 1 for each in texts):
        return [((first, second),)], True
    are_near = columns.index(second) - columns.index(first) <= 2
    is_pair = len(named) == 2 or (not named and are_near)
    is_copy = any(each.is_called(names.COPY) for each in texts)
    if is_pair and not is_copy and min(first.filled, second.filled) >= 0.75:
        return [((first,), (second,))], True
    return [((first,), (second,)), *alone], False


def _named(columns: Sequence[Profile]) -> list[Profile]:
    return [
        each
        for each in columns
        if each.name != "" and not any(map(each.is_called, (names.NAMELESS, names.CONFIDENCE)))
    ]


def _can_be_label(column: Profile) -> bool:
    is_called = column.is_called(names.LABEL)
    if column.is_called(names.ASIDE) or (column.is_called(names.ID) and not is_called):
        return False
    if len(column.counts) < 2 or (column.is_called(names.TEXT) and column.is_prose):
        return False
    if column.is_called(names.THE_LABEL) or column.class_names:
        return True
    if column.is_numbers:
        return is_called or not _is_counter(column)
    if column.is_lists:
        return is_called or column.variety <= 0.5
    has_parts = column.share(r"[^.]*[,;|][^.]*") > 0.1 and (is_called or not column.is_prose)
    is_small = is_called and len(column.cells) < 50 and not column.is_prose
    return has_parts or is_small or (column.variety <= 0.5 and len(column.counts) <= MAX_CLASSES)


def _is_counter(column: Profile) -> bool:
    """Whole numbers that rise from row to row."""
    numbers = [int(cell) for cell in column.cells if cell.isdecimal() and len(cell) < 20]
    rises = sum(before < after for before, after in itertools.pairwise(numbers))
    return len(column.counts) > 20 and rises >= 0.95 * (len(column.cells) - 1)


def _is_source(column: Profile) -> bool:
    """Codes such as gj04 and bc01, in blocks of rows, say where the rows are from."""
    changes = sum(before != after for before, after in itertools.pairwise(column.cells))
    if changes > 2 * len(column.counts) or column.share(r"[^\W\d]+-?\d+") < 1:
        return False
    return len({re.sub(r"\d", "", cell) for cell in column.counts}) > 1


def _flags(columns: Sequence[Profile], among: Sequence[Profile]) -> Label:
    """The longest run of neighbours that are each 1 or 0, in one spelling."""

    def spelling(column: Profile) -> int | None:
        keys = [class_key(cell).lower() for cell in column.sample] if column in among else []
        shares = [sum(key in marks for key in keys) / max(len(keys), 1) for marks in _MARKS]
        return shares.index(max(shares)) if max(shares) >= 0.98 else None

    runs = [tuple(run) for marks, run in itertools.groupby(columns, spelling) if marks is not None]
    return max(runs, key=len, default=())


def _are_twins(first: Profile, second: Profile) -> bool:
    """Whether they are two spellings of the same classes, as `label` and `label_text` are."""
    if first.variety > 0.5 or len(first.counts) != len(second.counts):
        return False
    pairs = {pair for pair in zip(first.cells, second.cells, strict=True) if any(pair)}
    return len(pairs) == len(first.counts)


def _without_twins(columns: Sequence[Profile]) -> list[Profile]:
    kept: list[Profile] = []
    for column in sorted(columns, key=lambda each: each.is_numbers):  # names are better to read
        if not any(_are_twins(column, each) for each in kept):
            kept.append(column)
    return [each for each in columns if each in kept]
