"""Cells that hold a sentence's words, or a tag for each of them."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress

from mtmodel.tables.literals import parse_literal

_QUOTED_LIST = re.compile(r"""(\w+\()?\[\s*(['"\]]|np\.)""")
SPACED = ", spaces between words"  # ends the dialect of a table with no lists of them
_INNER_SPACE = "\N{NO-BREAK SPACE}"


def listed_words(cell: str) -> list[str] | None:
    """None for running text."""
    if _QUOTED_LIST.match(cell):
        with suppress(ValueError):
            return items_of(cell)
    return None


def are_words(items: Sequence[object] | None) -> bool:
    """A list of longer texts could be a pair or a dialogue, which joining would hide."""
    if items is None or not all(type(each) is str for each in items):
        return False
    return len(items) < 2 or any(" " not in str(each).strip() for each in items)


def items_of(cell: str) -> list[str]:
    """Those of a list as programs print it, or else what spaces part. A broken list raises."""
    if not cell.endswith(("]", ")")) or not re.match(r"(\w+\()?\[", cell):
        return cell.split()
    with suppress(ValueError):
        items = json.loads(cell)
        if {*map(type, items)} <= {str}:
            return list(items)
    literal = parse_literal(cell, None)
    return literal if isinstance(literal, list) else cell.split()


def as_sentence(words: Sequence[str]) -> str:
    """One text, from which `words_of` gets the same number of words back."""
    text = " ".join(words)
    if text.count(" ") >= len(words):
        return " ".join(word.replace(" ", _INNER_SPACE) for word in words)
    return text


def words_of(sentence: str) -> list[str]:
    words = sentence.split(" ") if sentence else []
    return [e.replace(_INNER_SPACE, " ") for e in words] if _INNER_SPACE in sentence else words
