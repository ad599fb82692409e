"""Whether a text file is a table, has a word on each line, or has a text on each."""

import itertools
import re
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from mtmodel.common.errors import InputError
from mtmodel.tables.conll import CONLL_ENDINGS, WordLines
from mtmodel.tables.files import TextFile, ending_of, local_file
from mtmodel.tables.formats import ENDINGS
from mtmodel.tables.options import SEPARATORS, Layout, Reading

_LINES_TO_LOOK_AT = 1000
_MOST = 0.9  # of those lines
# A separator that is no punctuation, or a label at either end of the text.
_ROW = re.compile(r"\t|[,;|]\S|^(__label__|-?\d\d?\s)|\s-?\d\d?$")


def find_layout(address: str, keys: Mapping[str, Any]) -> Layout:
    """`rows` where in doubt, and for a file that cannot be read, as reading it will say why."""
    ending, reading = ending_of(address), Reading.model_validate(keys)
    if ending in CONLL_ENDINGS:
        return "words"
    if ending in ENDINGS and ending not in (".txt", ".tsv"):
        return "rows"
    try:
        with local_file(address) as path:
            text, start = TextFile(path, address, reading.encoding), reading.skip_lines or 0
            first = itertools.islice(text.lines(), start, start + _LINES_TO_LOOK_AT)
            lines, words = [*map(str.strip, first)], WordLines.of(text, reading)
    except InputError:
        return "rows"
    if words.is_conllu or (words.is_conll and _has_sentences(lines)):
        return "words"
    may_be_plain = ending != ".tsv" and not reading.separator and any(lines)
    return "lines" if may_be_plain and not _are_rows([*filter(None, lines)]) else "rows"


def _has_sentences(lines: Sequence[str]) -> bool:
    """A table of single words has no blank lines, or one after every row."""
    lengths = [len([*run]) for is_filled, run in itertools.groupby(lines, bool) if is_filled]
    return len(lengths) > 2 and statistics.mean(lengths) >= 2


def _are_rows(lines: Sequence[str]) -> bool:
    least = _MOST * len(lines)
    for separator in SEPARATORS.values():
        counts = [line.count(separator) for line in lines]
        if (usual := statistics.mode(counts)) and counts.count(usual) >= least:
            return True
    return sum(bool(_ROW.search(line)) for line in lines) >= least
