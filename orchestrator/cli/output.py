"""Sends what libraries and child processes print to a log file, leaving the terminal to mtsweep."""

import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import IO, Self

from orchestrator.views.terminal.console import make_console
from orchestrator.views.terminal.display import Display


class OutputRedirect(Display):
    """It works on the file descriptors, as Ray's processes and C++ code bypass `sys.stdout`."""

    terminal: IO[str]

    def __enter__(self) -> Self:
        self._flush()
        self._originals = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
        self.terminal = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="replace")
        self.console = make_console(self.terminal)
        self._log = tempfile.TemporaryFile()  # until there is a run folder
        self._point_at_log()
        return self

    def __exit__(self, *exception: object) -> None:
        self._flush()
        for descriptor, original in self._originals.items():
            os.dup2(original, descriptor)
            os.close(original)
        self._log.close()
        self.terminal.close()

    def run_opened(self, log: Path) -> None:
        self._flush()
        with self._log as early:
            early.seek(0)
            self._log = log.open("ab", buffering=0)  # type: ignore[assignment]
            shutil.copyfileobj(early, self._log)
        self._point_at_log()

    def _point_at_log(self) -> None:
        for descriptor in self._originals:
            os.dup2(self._log.fileno(), descriptor)

    @staticmethod
    def _flush() -> None:
        sys.stdout.flush()
        sys.stderr.flush()
