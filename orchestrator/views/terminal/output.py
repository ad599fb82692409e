"""Sends what libraries and child processes print to a log file, and keeps the terminal for us."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.control import Control
from rich.segment import ControlType

from orchestrator.views.terminal.console import make_console


class OutputRedirect:
    """It works on the file descriptors, as Ray's processes and C++ code bypass `sys.stdout`."""

    def __enter__(self) -> "OutputRedirect":
        self._flush()
        self._originals = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
        self._terminal = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="replace")
        self.console: Console = make_console(self._terminal)
        self._log = tempfile.TemporaryFile()  # until there is a run folder
        self._point_at_log()
        return self

    def __exit__(self, *exception: object) -> None:
        self._flush()
        for descriptor, original in self._originals.items():
            os.dup2(original, descriptor)
            os.close(original)
        self._log.close()
        self._terminal.close()

    def move_to(self, path: Path) -> None:
        self._flush()
        with self._log as early:
            early.seek(0)
            self._log = path.open("ab", buffering=0)  # type: ignore[assignment]
            shutil.copyfileobj(early, self._log)
        self._point_at_log()

    @contextmanager
    def waiting(self, text: str) -> Iterator[None]:
        """A line that shows on a terminal while the block runs."""
        console = self.console
        if console.is_interactive:
            console.print(f"{text}...", style="dim", end="\r", no_wrap=True, overflow="crop")
        try:
            yield
        finally:
            if console.is_interactive:
                console.control(Control((ControlType.ERASE_IN_LINE, 2)))

    def _point_at_log(self) -> None:
        for descriptor in self._originals:
            os.dup2(self._log.fileno(), descriptor)

    @staticmethod
    def _flush() -> None:
        sys.stdout.flush()
        sys.stderr.flush()
