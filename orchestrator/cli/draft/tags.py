"""Which columns have a sentence's words and their tags, and the keys of a tagging task."""

import itertools
import random
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from mtmodel.tables.cells import NUMBER
from mtmodel.tables.words import items_of
from mtmodel.tasks.classes import MAX_CLASSES
from mtmodel.tasks.tags import TagSet
from orchestrator.cli.draft import names
from orchestrator.cli.draft.columns import Profile
from orchestrator.cli.draft.keys import Draft, in_flow

_SAMPLED = 500  # sentences
_MOSTLY = 0.9
_TAGS_SHOWN = 5


@dataclass(frozen=True, eq=False)
class _Sequences:
    """A column's items, in the same sample of rows as the other columns'."""

    column: Profile
    rows: list[list[str]]

    @staticmethod
    def of(column: Profile) -> "_Sequences":
        drawn = random.Random(0).sample(column.cells, min(len(column.cells), _SAMPLED))
        return _Sequences(column, [*map(_items, drawn)])

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(item for row in self.rows for item in row if item)

    def share(self, holds: Callable[[str], object]) -> float:
        rows = sum(count for item, count in self.counts.items() if holds(item))
        return rows / max(self.counts.total(), 1)

    @cached_property
    def is_numbers(self) -> bool:
        return self.share(NUMBER.fullmatch) >= _MOSTLY

    @cached_property
    def marks_spans(self) -> bool:
        return len(self.counts) <= MAX_CLASSES and TagSet.of([*self.counts]).marks_spans

    @property
    def varies(self) -> bool:
        """Within a sentence, which a document's id does not."""
        return any(len({*row}) > 1 for row in self.rows)

    @property
    def is_places(self) -> bool:
        """Numbers that rise, as indexes and offsets do, or that point at a word's head."""
        rows = [[*map(int, row)] for row in self.rows if row[2:] and all(map(str.isdecimal, row))]
        rising = sum(all(a < b for a, b in itertools.pairwise(row)) for row in rows)
        trees = sum(row.count(0) == 1 and max(row) <= len(row) for row in rows)
        return max(rising, trees) > _MOSTLY * len(rows)


def find_tags(columns: Sequence[Profile]) -> tuple[Profile, list[Profile]] | None:
    """The column of words, and those with a tag for each of them."""
    found = [each for each in map(_Sequences.of, columns) if each.column.name != "" and each.varies]
    by_name = {each.column.name: each.column for each in found}
    if "FORM" in by_name and {"UPOS", "XPOS", "DEPREL"} <= {each.name for each in columns}:
        tags = [by_name[name] for name in ("UPOS", "XPOS") if name in by_name]
        return (by_name["FORM"], tags[:1]) if tags else None
    for words in sorted(filter(_can_be_words, found), key=_likeness_to_words, reverse=True):
        if tags := [each.column for each in found if _are_tags_of(each, words)]:
            return words.column, tags
    return None


def has_tags(column: Profile) -> bool:
    return len(_Sequences.of(column).counts) > 1


def is_aligned(column: Profile, words: Profile) -> bool:
    return bool(_aligned(_Sequences.of(column), _Sequences.of(words)))


def draft_tags(column: Profile) -> Draft:
    draft, tags = Draft({"kind": "tagging"}), _Sequences.of(column)
    first = (_items(column.cells[0]) or [""])[0]
    if isinstance(column.name, int) and tags.counts[first] <= 1 and _is_heading(first):
        draft.keys["skip_lines"] = 1
    if column.name in ("UPOS", "XPOS") and any('"_"' in cell for cell in column.counts):
        draft.keys["skip_labels"] = ["_"]  # CoNLL-U's mark for no tag
    if tags.is_numbers and not column.class_names:
        draft.notes.append(
            "The tags are numbers, so each word is scored alone. To score spans, list the tags' "
            "names from 0 on, such as `tag_names: [O, B-PER, I-PER]`."
        )
    elif isinstance(column.name, int):
        commonest = [tag for tag, _ in tags.counts.most_common(_TAGS_SHOWN)]
        draft.notes.append(f"The commonest tags: {in_flow(commonest)}")
    return draft


def _items(cell: str) -> list[str]:
    try:
        return items_of(cell)
    except ValueError:  # loading the draft names the line
        return []


def _is_heading(cell: str) -> bool:
    return Profile(cell, ()).is_called(names.TAGS)


def _can_be_words(words: _Sequences) -> bool:
    has_texts = words.share(lambda item: " " in item) > 1 - _MOSTLY
    return not (has_texts or words.is_numbers or words.marks_spans)


def _likeness_to_words(words: _Sequences) -> tuple[bool, bool, int]:
    """Lemmas, and tags of any kind, are fewer than the words."""
    column = words.column
    return column.is_called(names.WORDS), column.is_lists, len(words.counts)


def _aligned(tags: _Sequences, words: _Sequences) -> list[tuple[list[str], list[str]]]:
    """The rows with an item for each word, unless too many others lack that."""
    pairs = [pair for pair in zip(tags.rows, words.rows, strict=True) if all(pair)]
    aligned = [(own, other) for own, other in pairs if len(own) == len(other)]
    return aligned if len(aligned) >= _MOSTLY * len(pairs) else []


def _are_tags_of(tags: _Sequences, words: _Sequences) -> bool:
    if tags is words or not (aligned := _aligned(tags, words)):
        return False
    if tags.marks_spans or (tags.column.class_names and tags.column.is_lists):
        return True
    kinds, total = len(tags.counts), tags.counts.total()
    if not 1 < kinds <= min(MAX_CLASSES, total / 2) or tags.column.is_called(names.NO_TAGS):
        return False
    if tags.is_numbers and (tags.is_places or tags.share(lambda item: "." in item) > 0.5):
        return False
    items = (pair for own, other in aligned for pair in zip(own, other, strict=True))
    if sum(tag.casefold() == word.casefold() for tag, word in items) > total / 3:  # lemmas
        return False
    if isinstance(tags.column.name, int) and tags.column.is_lists and words.column.is_lists:
        return True
    # Texts of one length go with one-hot lists of that length, and with each other.
    if len({len(own) for own, _ in aligned}) == 1:
        return words.column.is_lists and tags.column.is_called(names.TAGS)
    is_listed = tags.column.is_lists or tags.column.is_called(names.TAGS)
    return is_listed or 5 * kinds <= len(words.counts)
