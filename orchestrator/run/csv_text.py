"""CSV with text escaped, so that a spreadsheet never runs it as a formula."""

import csv
import re
from collections.abc import Iterable, Sequence
from types import SimpleNamespace

from mtmodel.tables.cells import NUMBER

_FORMULA = re.compile(r"\s*[=+\-@].*\w|[\t\r]", re.DOTALL)


def csv_bytes(header: Sequence[str], rows: Iterable[Iterable[object]]) -> bytes:
    return csv_lines(map(guarded, row) for row in (header, *rows)).encode()


def csv_lines(rows: Iterable[Iterable[object]]) -> str:
    """The cells go in as they are, so guard those that hold text."""
    lines: list[str] = []
    # Python 3.11 quotes a carriage return in a cell only if the terminator has one.
    csv.writer(SimpleNamespace(write=lines.append), lineterminator="\r\n").writerows(rows)
    return "".join(f"{line[:-2]}\n" for line in lines)


def guarded(cell: object) -> object:
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell
