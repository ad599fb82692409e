"""Tables that a program gave in place of files. A task set names them as it names files."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from mtmodel.common.errors import InputError
from mtmodel.tables.grid import BadHeader

TABLES: dict[str, bytes] = {}  # as Parquet, by name


def row_place(name: str, row: int | str) -> str:
    return f"{name}, row {row} (counting from 1)"


@contextmanager
def readable(tables: Mapping[str, bytes]) -> Iterator[None]:
    """Within the block these names can be read, and errors speak of their rows, not of lines."""
    TABLES.update(tables)
    try:
        yield
    except InputError as error:
        message = str(error)
        for name in tables:
            place = name if isinstance(error, BadHeader) else row_place(name, r"\1")
            message = re.sub(rf"{re.escape(name)}:(\d+)", place, message)
        if message == str(error):
            raise
        raise InputError(message) from error
    finally:
        TABLES.clear()
