"""The run's truth: numbered records, one to a file, written once and never changed."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

from mtmodel.common.errors import InputError
from mtmodel.common.storage import Location
from orchestrator.run.history import History
from orchestrator.run.records import KINDS, Record, from_fields, to_fields

_KIND_OF = {record: kind for kind, record in KINDS.items()}


class Ledger:
    def __init__(self, folder: Location, before_write: Callable[[], None] = lambda: None) -> None:
        self._folder, self._before_write = folder, before_write
        self._records = 0
        self.history = History()
        # Listed first, as a writer may be adding records.
        listed = [file for file in folder.children() if re.fullmatch(r"\d{8}\.json", file.name)]
        for file, content in zip(listed, folder.read_many(listed), strict=True):
            if file != self._next_file():
                break
            self._apply(content)
        self.catch_up()
        if listed and int(listed[-1].name[:-5]) > self._records:
            raise self._damage()

    def catch_up(self) -> bool:
        """Read the records that have been written since the last look; whether there were any."""
        before = self._records
        with suppress(FileNotFoundError):
            while True:
                self._apply(self._next_file().read_bytes())
        return self._records > before

    def append(self, record: Record) -> None:
        now = datetime.now()
        fields = {
            "kind": _KIND_OF[type(record)],
            "time": now.timestamp(),
            **to_fields(record),
        }
        content = json.dumps(fields, allow_nan=False).encode()
        self._next_file().write_bytes(content, check=self._before_write)
        self._records += 1
        self.history.apply(record, now)

    def _apply(self, content: bytes) -> None:
        try:
            fields = json.loads(content)
            kind, time = KINDS[fields.pop("kind")], datetime.fromtimestamp(fields.pop("time"))
            self.history.apply(from_fields(kind, fields), time)
        except (ValueError, KeyError, TypeError) as error:
            raise self._damage() from error
        self._records += 1

    def _next_file(self) -> Location:
        return self._folder / f"{self._records + 1:08d}.json"

    def _damage(self) -> InputError:
        return InputError(
            f"{self._next_file()} is missing or damaged. Restore it, or move it and all later "
            "records away, so that their work is done again."
        )
