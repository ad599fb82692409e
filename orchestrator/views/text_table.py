"""A table as aligned text, Markdown or LaTeX, with its cells escaped for each."""

from dataclasses import dataclass

from mtmodel.common.markdown import markdown_text
from mtmodel.common.printable import printable

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a line break it would open an argument
    "*": "{*}",
}


@dataclass(frozen=True)
class TextTable:
    header: list[str]
    rows: list[list[str]]

    @staticmethod
    def of(columns: list[list[str]]) -> "TextTable":
        """From columns, each with its heading first."""
        header, *rows = map(list, zip(*columns, strict=True))
        return TextTable(header, rows)

    def aligned(self) -> list[str]:
        lines = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]

    def markdown(self) -> str:
        lines = [f"| {' | '.join(map(markdown_text, row))} |" for row in (self.header, *self.rows)]
        return "\n".join([lines[0], "|" + "---|" * len(self.header), *lines[1:]])

    def latex(self) -> str:
        """It needs the booktabs package."""
        escapes = str.maketrans(_LATEX)
        header, *rows = (
            " & ".join(printable(" ".join(cell.split())).translate(escapes) for cell in row)
            + r" \\"
            for row in (self.header, *self.rows)
        )
        begin = rf"\begin{{tabular}}{{{'l' * len(self.header)}}}"
        lines = [begin, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
        return "\n".join(lines)
