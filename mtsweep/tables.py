"""A pandas, Arrow or `datasets` table as Parquet, so that it is read as a file's rows are."""

import io
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mtmodel.common.errors import InputError
from mtmodel.tables.grid import count_named
from mtmodel.tables.in_memory import row_place
from mtmodel.tables.options import Column
from mtmodel.tables.table import cell_text

_CLASS_NAMES = b"huggingface"
_NESTED = (list, tuple, set, dict, np.ndarray)


def is_table(value: object) -> bool:
    return _is_a(value, "datasets", "Dataset") or hasattr(value, "__arrow_c_stream__")


def as_parquet(table: Any, wanted: Sequence[Column], name: str) -> bytes:
    """Other columns than the `wanted` are left empty, as the run folder gets a copy."""
    notes = {}
    if _is_a(table, "pandas", "DataFrame"):
        columns = _pandas_columns(table, wanted, name)
    else:
        arrow = _as_arrow(table, name)
        columns = list(zip(arrow.column_names, arrow.columns, strict=True))
        notes = {k: v for k, v in (arrow.schema.metadata or {}).items() if k == _CLASS_NAMES}
    arrays = [
        _array(cells, title, name)
        if at in wanted or count_named([title], wanted)
        else pa.nulls(len(cells))
        for at, (title, cells) in enumerate(columns)
    ]
    kept = pa.table(arrays, names=[str(title) for title, _ in columns], metadata=notes or None)
    content = io.BytesIO()
    try:
        pq.write_table(kept.combine_chunks(), content, compression="zstd")
    except pa.ArrowException as error:
        raise InputError(f"{name}: a column is not text, numbers or lists: {error}") from error
    return content.getvalue()


def _is_a(value: object, library: str, kind: str) -> bool:
    """Whoever has such a value has imported its library, so mtsweep need not."""
    return isinstance(value, getattr(sys.modules.get(library), kind, ()))


def _as_arrow(table: Any, name: str) -> pa.Table:
    if _is_a(table, "datasets", "Dataset"):  # its `data` knows nothing of `select` and `filter`
        rows = table.with_format("arrow")[:]
        return rows.replace_schema_metadata(table.features.arrow_schema.metadata)
    try:
        return pa.table(table)
    except (pa.ArrowException, ValueError) as error:
        raise InputError(
            f"{name}: this {type(table).__name__} is no table. Give all the columns in one."
        ) from error


def _pandas_columns(frame: Any, wanted: Sequence[Column], name: str) -> list[tuple[Any, Any]]:
    """A named index counts as a column too."""
    for at, title in enumerate(frame.columns):
        if isinstance(title, int) and title != at and title in wanted:
            raise InputError(
                f"{name}: a number means a column's place, but the column called {title} is at "
                f"place {at}. Give the columns names."
            )
    levels = [each for each in frame.index.names if each is not None and each not in frame.columns]
    return [*frame.items(), *((e, frame.index.get_level_values(e).to_series()) for e in levels)]


def _array(cells: Any, title: object, name: str) -> Any:
    if isinstance(cells, pa.ChunkedArray):
        return cells
    values = cells.astype(object).where(cells.notna(), None).tolist()
    filled = {row: each for row, each in enumerate(values, start=1) if each is not None}
    nested = [row for row, each in filled.items() if isinstance(each, _NESTED)]
    if 0 < len(nested) < len(filled):
        odd = min(nested, sorted(filled.keys() - nested), key=len)[0]
        raise InputError(
            f"{row_place(name, odd)}: the column '{title}' mixes lists with single values. "
            "Give all its cells one form."
        )
    try:
        if nested or len({*map(type, filled.values())}) < 2:
            return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        if nested:
            raise InputError(
                f"{name}: the lists of the column '{title}' need items of one type: {error}"
            ) from error
    # Such as 1 beside "1", which a file would not tell apart either.
    return pa.array([cell_text(e, False, row_place(name, row)) for row, e in enumerate(values, 1)])
