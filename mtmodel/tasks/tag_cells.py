"""A table's sentences and their tags, checked against each other."""

from collections.abc import Sequence
from dataclasses import replace

from mtmodel.common.errors import InputError, excerpt
from mtmodel.tables.cells import Cell, LabelCells, class_key
from mtmodel.tables.options import Column
from mtmodel.tables.table import Table
from mtmodel.tables.words import SPACED, as_sentence, items_of, listed_words

_NOT_LABELLED = ("", "-100")  # the second is transformers' mark
_MOST_CELLS = 2**29  # sentences times the words of the longest, as the targets are one array
_FEW_ROWS = 20


def with_sentences(table: Table, column: Column) -> Table:
    """Each cell of words as one text, however the file lists them."""
    listed = [(cell, listed_words(cell)) for cell in table.columns[column]]
    texts = [as_sentence(cell.split() if words is None else words) for cell, words in listed]
    dialect = table.dialect + SPACED * all(words is None for _, words in listed)
    return replace(table, columns=table.columns | {column: texts}, dialect=dialect)


def tag_cells(
    table: Table, text: Column, label: Column, names: Sequence[str], skipped: Sequence[str]
) -> LabelCells:
    """A word that is not labelled has an empty tag. `names` are those of numbered tags."""
    keys = {*map(class_key, [*skipped, *_NOT_LABELLED, *(["-1"] if names else [])])}
    by_key = {class_key(name): name for name in names} | dict(
        zip(map(str, range(len(names))), names, strict=True)
    )
    known: dict[str, str] = {}
    cells: list[Cell] = []
    for line, sentence, cell in zip(
        table.lines, table.columns[text], table.columns[label], strict=True
    ):
        place = f"{table.name}:{line}"
        tags = _tags(cell, sentence, place)
        for tag in () if known.keys() >= {*tags} else dict.fromkeys(tags):
            name = by_key.get(class_key(tag), None if names and tag.isdecimal() else tag)
            if name is None and class_key(tag) not in keys:
                raise InputError(
                    f"{place}: the tags 0 to {len(names) - 1} have names, and {excerpt(tag)} has "
                    "none. Mend it, or list it in the task's `skip_labels`."
                )
            known[tag] = "" if {class_key(tag), class_key(name or "")} & keys else name or ""
        own = tuple(map(known.__getitem__, tags))
        cells.append(own if any(own) else None)
    declared = dict.fromkeys([*names, *filter(None, known.values())] if names else ())
    labels = replace(LabelCells.of(table, cells), declared=tuple(declared))
    if len(cells) > _FEW_ROWS and all(len(cell) == 1 for cell in cells if cell) and any(cells):
        raise InputError(
            f"{table.name}: every sentence has one word. Give each row a list of words and a list "
            "of tags; or save a word on each line, a blank line after each sentence, and no header."
        )
    return labels


def require_room(labels: LabelCells) -> None:
    lengths = [len(cell or ()) for cell in labels.cells]
    if (longest := max(lengths)) * len(lengths) > _MOST_CELLS:
        raise InputError(
            f"{labels.place(lengths.index(longest))}: a sentence of {longest:,} words, where the "
            f"limit for {len(lengths):,} sentences is {_MOST_CELLS // len(lengths):,}. Split it."
        )


def _tags(cell: str, sentence: str, place: str) -> list[str]:
    try:
        tags = items_of(cell)
    except ValueError as error:
        raise InputError(
            f'{place}: {excerpt(cell)} is not a whole, flat list of tags. Write it as ["O", "B-X"].'
        ) from error
    words = sentence.count(" ") + 1
    if tags and sentence and len(tags) != words:
        raise InputError(
            f"{place}: {words:,} words and {len(tags):,} tags. Give each word one tag, and check "
            "`text` and `label`."
        )
    return tags
