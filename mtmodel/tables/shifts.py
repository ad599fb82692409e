"""Rows whose cells a stray separator has shifted."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mtmodel.common.errors import InputError, excerpt
from mtmodel.tables.grid import Grid, MissingColumn, Row
from mtmodel.tables.separated import name_of

_RARE = 2  # rows of one label


@dataclass(frozen=True)
class RowLayout:
    """What a text file's rows look like, so that one whose cells have shifted stands out."""

    address: str
    grid: Grid
    header: Row  # or the first row
    usual: int  # cells in a row
    last: int  # of the places that are read
    takes_more: bool
    is_trusted: bool  # the user has said how its texts are quoted

    def has_more(self, line: int, cells: Sequence[Any]) -> bool:
        """Whether it has extra cells that do no harm. Any other unevenness is an error."""
        (header_line, header), count = self.header, len(cells)
        if count == len(header) == self.usual > self.last:
            return False
        if count <= self.last >= len(header):
            raise MissingColumn(
                f"{self.address}:{line}: no column {self.last}; they go from 0 to {count - 1}. "
                "Check the numbers and `separator`, or pass over title lines with `skip_lines`."
            )
        filled = _last_filled(cells)
        if count > self.last and self.takes_more:
            return filled >= len(header)
        is_padded = count > len(header) and filled <= self.last
        is_trimmed = _last_filled(header) < count < len(header)
        is_even = count in (self.usual, len(header)) or is_padded or is_trimmed
        if count <= self.last or filled >= len(header) or not is_even:
            hint = ", and `quoting: csv`" * self.grid.dialect.endswith("are text")
            raise InputError(
                f"{self.address}:{line}: {count} cells where line {header_line} has {len(header)}. "
                f"Mend or remove the row; a text with a {name_of(self.grid.separator or ',')} or "
                f"a line break in it needs double quotes around it{hint}."
            )
        if filled >= self.usual > self.last and not self.is_trusted:
            raise _shifted(
                f"{self.address}:{line}: {count} cells where most rows have {self.usual}", self.grid
            )
        return False


def refuse_shifted_labels(
    address: str, grid: Grid, lines: Sequence[int], labels: Sequence[str], after: Sequence[str]
) -> None:
    """Where rows leave their last cell empty, a shifted one has as many cells as the others."""
    counts = Counter(filter(None, labels))
    followed = [row for row, cell in enumerate(after) if cell in counts]
    if len(followed) >= len(labels) / 2:  # the next column holds labels too
        return
    for row in followed:
        label = labels[row]
        if counts[label] <= _RARE and label != after[row] and any(map(str.isalpha, label)):
            raise _shifted(
                f"{address}:{lines[row]}: the rare label {excerpt(label)} stands before the label "
                f"{excerpt(after[row])}",
                grid,
            )


def _shifted(finding: str, grid: Grid) -> InputError:
    quoting = "none" if grid.dialect.endswith("are text") else "csv"
    return InputError(
        f"{finding}, as if a {name_of(grid.separator or ',')} in a text had shifted the cells. Put "
        f"double quotes around that text; if the row is right, give the file `quoting: {quoting}`."
    )


def _last_filled(cells: Sequence[Any]) -> int:
    return max((at for at, cell in enumerate(cells) if cell and str(cell).strip()), default=-1)
