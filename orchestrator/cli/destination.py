"""Where `predict` writes: a file that appears whole, or a stream that is added to."""

import os
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from mtmodel.common.errors import InputError
from mtmodel.common.storage import Location
from orchestrator.cli.prediction_files import WRITERS, CsvWriter, holds_predictions
from orchestrator.views.formats import place

_UNWRITTEN = (".tsv", ".xlsx", ".xls", ".json", ".ndjson", ".pq", ".gz", ".zip")
_DESCRIPTOR = re.compile(r"/dev/std(in|out|err)|/(dev|proc/[^/]+)/fd/\d+")
_STDOUT = "/dev/stdout"


class Destination:
    def __init__(self, name: str, source: str) -> None:
        """`source` is the address of the file that is read."""
        self._name, self._path = name, Path(_STDOUT if name == "-" else name)
        self._location, self._stdout = Location.of(name), sys.stdout
        self.is_stdout = name == "-" or _is_same(self._path, _STDOUT)
        is_special = self._path.exists() and not self._path.is_file()
        self._is_stream = self.is_stdout or is_special or bool(_DESCRIPTOR.fullmatch(name))
        if str(self._location) == source or _is_same(self._path, source):
            raise InputError(f"-o {name} is the input file. Name a new one.")
        is_folder = self._location.exists() and not self._location.is_file()
        if self._path.is_dir() or (is_folder and not self._is_stream):
            raise InputError(f"-o {name} is a folder. Name a file.")
        if (ending := self._path.suffix.lower()) in _UNWRITTEN:
            raise InputError(f"-o {name}: end the name in one of {', '.join(WRITERS)}, or give -.")
        self.writer = WRITERS.get(ending, CsvWriter)

    def __str__(self) -> str:
        if self.is_stdout:
            return "standard output"
        return self._name if self._is_stream else place(self._location)

    def require_replaceable(self, id_names: Collection[str]) -> None:
        if self._is_stream or not self._location.exists():
            return
        with self._location.reading() as path:
            if not holds_predictions(path, self.writer, id_names):
                raise InputError(
                    f"-o {self._name} exists, and holds more than earlier predictions. Name a new "
                    "file, or add --force to replace it."
                )

    @contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
        if self.is_stdout:
            yield self._stdout.buffer
            self._stdout.flush()
        elif self._is_stream:
            with self._path.open("ab") as file:
                yield file
        else:
            with self._location.writing() as path, path.open("wb") as file:
                yield file


def _is_same(first: Path, second: str) -> bool:
    with suppress(OSError):
        return os.path.samestat(first.stat(), Path(second).stat())
    return False
