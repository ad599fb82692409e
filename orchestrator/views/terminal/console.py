"""The console that users' text is written to."""

import os
from collections.abc import Iterable
from typing import IO

from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment
from rich.text import Text

from mtmodel.common.printable import printable


class _Console(Console):
    def render(
        self, renderable: RenderableType, options: ConsoleOptions | None = None
    ) -> Iterable[Segment]:
        """All text passes here, also that of a table or a live view. Our own codes are styles."""
        if isinstance(renderable, str):
            renderable = printable(renderable)
        elif isinstance(renderable, Text):
            renderable = renderable.copy()
            renderable.plain = printable(renderable.plain)
        return super().render(renderable, options)

    def on_broken_pipe(self) -> None:
        """Keep training when a reader such as `head` closes the pipe."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


def say(text: str) -> None:
    """`print`, for a line that may hold users' text."""
    print(printable(text))


def make_console(file: IO[str]) -> Console:
    """Users' text is never markup, and lines are wrapped only on a terminal."""
    width = (os.get_terminal_size(file.fileno()).columns or 80) if file.isatty() else 10_000
    return _Console(file=file, width=width, markup=False, highlight=False, emoji=False)
