"""The console that users' text is written to."""

import os
from typing import IO

from rich.console import Console


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Keep training when a reader such as `head` closes the pipe."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


def make_console(file: IO[str]) -> Console:
    """Users' text is never markup, and lines are wrapped only on a terminal."""
    width = (os.get_terminal_size(file.fileno()).columns or 80) if file.isatty() else 10_000
    return _Console(file=file, width=width, markup=False, highlight=False, emoji=False)
