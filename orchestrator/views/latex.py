"""A table in LaTeX that fits the text width of `article`: long cells wrap, wide tables split."""

import re
from dataclasses import dataclass

from mtmodel.common.printable import one_line

_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a line break it would open an argument
    "*": "{*}",
    "\N{MINUS SIGN}": "$-$",
}
# In points, at \footnotesize.
_TEXT_WIDTH, _GAP, _WRAPPED = 345.0, 6.0, 60.0
_NEVER_WRAPPED = 80.0  # an interval fits
# No glyph of Computer Modern is wider than its group says, and none at all is wider than 9.
_GLYPHS = {
    glyph: width
    for glyphs, width in (
        ("il.,:;'[]|", 2.4),
        (" -fjrst()_", 3.4),
        ("0123456789acegoz/", 4.3),
        ("bdhknpquvxy", 4.8),
        ("w+=\N{MINUS SIGN}ABCDEFGHIJKLNOPQRSTUVXYZ", 6.7),
    )
    for glyph in glyphs
}
_LAST_LATIN = "\u017f"


@dataclass(frozen=True)
class _Column:
    cells: list[str]  # the heading first
    natural: float

    @staticmethod
    def of(cells: list[str]) -> "_Column":
        cells = [re.sub(r"(?<!\w)-(?=\d)", "\N{MINUS SIGN}", one_line(cell)) for cell in cells]
        return _Column(cells, max(map(_width, cells)))

    @property
    def wraps(self) -> bool:
        return self.natural > _NEVER_WRAPPED

    @property
    def least(self) -> float:
        """So that a cell has about three lines at most, up to half of the page."""
        wrapped = min(max(self.natural / 3, _WRAPPED), _TEXT_WIDTH / 2)
        return wrapped if self.wraps else self.natural


def latex_table(columns: list[list[str]], keys: int, caption: str) -> str:
    """Each column has its heading first. The first `keys` are repeated in every part."""
    every = list(map(_Column.of, columns))
    parts = [every[:keys]]
    for column in every[keys:]:
        if len(parts[-1]) > keys and _spare([*parts[-1], column]) < 0:
            parts.append(every[:keys])
        parts[-1].append(column)
    blocks = [_tabular(part, keys) for part in parts] + [_escaped(caption)] * bool(caption)
    body = "\n\n\\medskip\n".join(blocks)
    lines = [r"% Needs \usepackage{array,booktabs}"]
    if max(body) > _LAST_LATIN:
        lines.append("% Its text is not all Latin: use LuaLaTeX, with a font that has it.")
    lines += [r"\begin{center}\footnotesize", rf"\setlength{{\tabcolsep}}{{{_GAP / 2:g}pt}}"]
    return "\n".join([*lines, body, r"\end{center}"])


def _spare(columns: list[_Column]) -> float:
    return _TEXT_WIDTH - sum(each.least for each in columns) - _GAP * (len(columns) - 1)


def _tabular(columns: list[_Column], keys: int) -> str:
    wanted = sum(each.natural - each.least for each in columns)
    granted = min(_spare(columns) / wanted, 1) if wanted else 1
    forms, escaped = [], []
    for each in columns:
        width = int(each.least + granted * (each.natural - each.least))
        wraps = each.wraps and granted < 1
        forms.append(rf">{{\raggedright\arraybackslash}}p{{{width}pt}}" if wraps else "l")
        escaped.append([_wrapped(cell, width) if wraps else _escaped(cell) for cell in each.cells])
    rows = (row for row in zip(*escaped, strict=True) if any(row[keys:] or row))
    header, *lines = (" & ".join(row) + r" \\" for row in rows)
    begin = rf"\begin{{tabular}}{{@{{}}{''.join(forms)}@{{}}}}"
    end = [r"\bottomrule", r"\end{tabular}"]
    return "\n".join([begin, r"\toprule", header, r"\midrule", *lines, *end])


def _wrapped(cell: str, width: float) -> str:
    """A word too wide for its column may break after a mark, or failing that anywhere."""

    def pieces(word: str) -> list[str]:
        if _width(word) <= width:
            return [word]
        parts = re.findall(r"[^_/=,]+[_/=,]*|[_/=,]+", word)
        return [each for part in parts for each in (part if _width(part) > width else [part])]

    return " ".join(r"\allowbreak{}".join(map(_escaped, pieces(word))) for word in cell.split())


def _escaped(text: str) -> str:
    return text.translate(str.maketrans(_ESCAPES))


def _width(text: str) -> float:
    return sum(_GLYPHS.get(glyph, 9.0) for glyph in text)
