"""A table as aligned text, Markdown or LaTeX, with its cells escaped for each."""

from dataclasses import dataclass

from mtmodel.common.markdown import markdown_text
from mtmodel.common.printable import one_line
from orchestrator.views.latex import latex_table


@dataclass(frozen=True)
class TextTable:
    header: list[str]
    rows: list[list[str]]
    caption: str = ""
    keys: int = 1  # the first columns, which say what a row is about

    @staticmethod
    def of(columns: list[list[str]]) -> "TextTable":
        """From columns, each with its heading first."""
        header, *rows = map(list, zip(*columns, strict=True))
        return TextTable(header, rows)

    @property
    def columns(self) -> list[list[str]]:
        return list(map(list, zip(self.header, *self.rows, strict=True)))

    def aligned(self) -> list[str]:
        lines = [list(map(one_line, line)) for line in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]

    def markdown(self) -> str:
        lines = [f"| {' | '.join(map(markdown_text, row))} |" for row in (self.header, *self.rows)]
        below = ["", markdown_text(self.caption)] * bool(self.caption)
        return "\n".join([lines[0], "|" + "---|" * len(self.header), *lines[1:], *below])

    def latex(self) -> str:
        return latex_table(self.columns, self.keys, self.caption)
