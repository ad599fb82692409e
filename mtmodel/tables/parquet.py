"""Parquet as a grid, with the class names that the `datasets` library stores in it."""

import itertools
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from mtmodel.common.errors import InputError
from mtmodel.tables.files import require_size
from mtmodel.tables.grid import Grid, Row, count_named
from mtmodel.tables.options import Column

_BATCH_ROWS = 256


def parquet_grid(path: Path | IO[bytes], address: str, columns: Sequence[Column]) -> Grid:
    with _explained(address):
        file = pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        require_size(sum(group.total_byte_size for group in groups), address)
        schema = file.schema_arrow
    is_named = any(isinstance(column, str) for column in columns)
    is_read = [not is_named or bool(count_named([name], columns)) for name in schema.names]

    def rows() -> Iterator[Row]:
        yield 1, schema.names
        numbers = itertools.count(1)
        with _explained(address), file:
            for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
                cells = [
                    _values(column) if wanted else [None] * len(column)
                    for column, wanted in zip(batch.columns, is_read, strict=True)
                ]
                for row in zip(*cells, strict=True):
                    yield next(numbers), row

    return Grid("Parquet", rows(), has_header=True, class_names=_class_names(schema))


@contextmanager
def _explained(address: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{address} cannot be read as Parquet: {error}") from error


def _values(column: Any) -> list[Any]:
    if pa.types.is_float32(column.type):  # by its shortest spelling, or 3.8 becomes 3.7999999523
        column = column.cast(pa.string()).cast(pa.float64())
    return list(column.to_pylist())


def _class_names(schema: Any) -> dict[int, list[str]]:
    """Of each ClassLabel column, and of each column of lists of them."""
    found = {}
    for place, name in enumerate(schema.names):
        with suppress(LookupError, TypeError, ValueError, AttributeError):  # it declares none
            feature = json.loads(schema.metadata[b"huggingface"])["info"]["features"][name]
            feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if feature["_type"] == "ClassLabel":
                found[place] = [str(each) for each in feature["names"]]
    return found
