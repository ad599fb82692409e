"""CSV with text escaped, so that a spreadsheet never runs it as a formula."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from mtmodel.tables.cells import NUMBER

_FORMULA = re.compile(r"\s*[=+\-@].*\w|[\t\r]", re.DOTALL)


def csv_bytes(header: Sequence[str], rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(guarded, header))
    writer.writerows(map(guarded, row) for row in rows)
    return text.getvalue().encode()


def is_formula(cell: object) -> bool:
    return isinstance(cell, str) and bool(_FORMULA.match(cell)) and not NUMBER.fullmatch(cell)


def guarded(cell: object) -> object:
    return f"'{cell}" if is_formula(cell) else cell
