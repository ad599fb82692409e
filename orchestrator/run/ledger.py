"""The run's truth: numbered records, one to a file, written once and never changed."""

import dataclasses
import json
import time
from collections.abc import Callable

from mtmodel.errors import InputError
from mtmodel.storage import Location
from orchestrator.run.history import History
from orchestrator.run.records import KINDS, Record

_KIND_OF = {record: kind for kind, record in KINDS.items()}


class Ledger:
    def __init__(self, folder: Location, before_write: Callable[[], None] = lambda: None) -> None:
        self._folder, self._before_write = folder, before_write
        self._records = 0
        self.history = History()
        self.catch_up()

    def catch_up(self) -> list[Record]:
        """Read the records that have been written since the last look."""
        names = [file.name for file in self._folder.children() if file.name.endswith(".json")]
        numbers = [int(name[:-5]) for name in names if name[:-5].isdecimal()]
        records = []
        while self._records < max(numbers, default=0):
            file = self._next_file()
            try:
                fields = json.loads(file.read_bytes())
                del fields["time"]
                records.append(KINDS[fields.pop("kind")](**fields))
                self.history.apply(records[-1])
            except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
                raise InputError(
                    f"{file} is missing or damaged. Restore it, or move the later records away "
                    "too, so that their work is done again."
                ) from error
            self._records += 1
        return records

    def append(self, record: Record) -> None:
        self._before_write()
        fields = {"kind": _KIND_OF[type(record)], "time": time.time(), **dataclasses.asdict(record)}
        self._next_file().write_bytes(json.dumps(fields, allow_nan=False).encode())
        self._records += 1
        self.history.apply(record)

    def _next_file(self) -> Location:
        return self._folder / f"{self._records + 1:08d}.json"
