"""Files with a word on each line, as grids: a row is a sentence, and a cell a list of its words."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mtmodel.common.errors import InputError
from mtmodel.tables.files import TextFile
from mtmodel.tables.grid import Grid, Row
from mtmodel.tables.options import Reading

CONLL_ENDINGS = (".conll", ".conllu", ".conllx", ".iob", ".iob2", ".bio")
CONLLU_COLUMNS = ("FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")

_LINES_TO_LOOK_AT = 300
_MOST = 0.9  # of those lines
_LONGEST_WORD = 12  # in characters, of most words; a line of Chinese has no space either
_DOCUMENT = "-DOCSTART-"
_COMMENT = re.compile(r"#\s*(id\s|[\w.: -]+=)")
_SENTENCE_ID = re.compile(r"#\s*sent_id\s*=\s*(.*)")
_WORD_ID = re.compile(r"\d+([-.]\d+)?")


@dataclass(frozen=True)
class WordLines:
    """A text file, with what its first lines say of its columns."""

    text: TextFile
    skip_lines: int
    separator: str | None  # None for any number of spaces
    sample: list[list[str]]  # the cells of its first words
    sentences: int  # among those

    @staticmethod
    def of(text: TextFile, reading: Reading) -> "WordLines":
        start = reading.skip_lines or 0
        first = [*itertools.islice(text.lines(), start, start + _LINES_TO_LOOK_AT)]
        filled = [line for line in first if line.strip() and _DOCUMENT not in line]
        words = [line for line in filled if not line.startswith("#")] or filled
        is_tabbed = sum("\t" in line.strip() for line in words) > len(words) / 2
        separator = reading.separator or ("\t" if is_tabbed else None)
        sample = [_cells(line, separator) for line in words]
        runs = itertools.groupby(bool(line.strip()) and _DOCUMENT not in line for line in first)
        return WordLines(text, start, separator, sample, sum(is_filled for is_filled, _ in runs))

    @property
    def width(self) -> int:
        return max(Counter(map(len, self.sample)).items(), key=lambda e: e[1], default=(0, 0))[0]

    @property
    def is_conllu(self) -> bool:
        is_word = (len(cells) == 10 and _WORD_ID.fullmatch(cells[0]) for cells in self.sample)
        return sum(map(bool, is_word)) > _MOST * len(self.sample)

    @property
    def is_conll(self) -> bool:
        """As against a text on each line, or a table of them."""
        if not 1 < self.sentences <= len(self.sample) / 2:
            return False
        if self.separator:
            is_word = [" " not in "".join(cells) for cells in self.sample]
        else:
            width, longest = self.width, _LONGEST_WORD if self.width == 1 else math.inf
            is_word = [len(cells) == width and len(cells[0]) <= longest for cells in self.sample]
        return sum(is_word) > _MOST * len(is_word)

    def grid(self) -> Grid:
        if self.is_conllu:
            header = ["", *CONLLU_COLUMNS, "id"]
            return Grid("CoNLL-U", itertools.chain([(1, header)], self._conllu()), has_header=True)
        rows = ((line, _columns(words)) for line, _, words in self._sentences(is_conllu=False))
        header = [""] * self.width
        return Grid("CoNLL", itertools.chain([(1, header)], rows), has_header=True)

    def _conllu(self) -> Iterator[Row]:
        for number, (line, comments, words) in enumerate(self._sentences(is_conllu=True), 1):
            # Multiword tokens (1-2) and empty nodes (1.1) are no words.
            if words := [cells for cells in words if cells[0].isdecimal()]:
                ids = (found[1].strip() for found in map(_SENTENCE_ID.match, comments) if found)
                yield line, [*_columns(words), next(ids, str(number))]

    def _sentences(self, is_conllu: bool) -> Iterator[tuple[int, list[str], list[list[str]]]]:
        """Each with the line of its first word, its comments, and its words' cells."""
        width, first, comments, words = self.width, 0, list[str](), list[list[str]]()
        lines = itertools.islice(enumerate(self.text.lines(), 1), self.skip_lines, None)
        for number, line in itertools.chain(lines, [(0, "")]):
            cells = _cells(line, self.separator)
            if not cells or _DOCUMENT in cells:
                if words:
                    yield first, comments, words
                comments, words = [], []
            elif (
                line.startswith("#")
                and not words
                and (is_conllu or _is_comment(line, cells, width))
            ):
                comments.append(line)
            elif len(cells) == width:
                first = first if words else number
                words.append(cells)
            else:
                raise InputError(
                    f"{self.text.address}:{number}: {len(cells)} columns where other words have "
                    f"{width}. Give each word all its columns, with tabs between them if a word "
                    "has a space, and end a sentence with a blank line."
                )


def _cells(line: str, separator: str | None) -> list[str]:
    """An editor may leave separators at the end of a line, or alone on it."""
    if not line.strip():
        return []
    if separator:
        line = line.rstrip(f"\n {separator}")
        cells = line.split(separator) if line else []
        return [cell.strip(" ") for cell in cells] if " " in line else cells
    return [*filter(None, line.rstrip("\n").replace("\t", " ").split(" "))]


def _is_comment(line: str, cells: Sequence[str], width: int) -> bool:
    """A word may start with # too."""
    return len(cells) != width or bool(line.startswith("# ") and _COMMENT.match(line))


def _columns(words: Sequence[Sequence[str]]) -> list[list[str]]:
    return [*map(list, zip(*words, strict=True))]
