"""A task set as a program gives it."""

from dataclasses import dataclass
from typing import Any

FROM_A_DICT = "from a dict"  # in the plan and the ledger, in place of a file's name


@dataclass(frozen=True)
class TaskDict:
    tasks: dict[str, Any]  # with each table's name in its place
    tables: dict[str, bytes]  # as Parquet, by name
