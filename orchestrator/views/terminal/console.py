"""The console that users' text is written to."""

import io
import os
from collections.abc import Iterable
from typing import IO, Any

from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment
from rich.text import Text

from mtmodel.common.printable import printable

_NOTEBOOK_WIDTH = 100
_AS_TEXT: dict[str, Any] = {"markup": False, "highlight": False, "emoji": False}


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
    return _Console(file=file, width=width, **_AS_TEXT)


def for_a_notebook(renderable: RenderableType) -> dict[str, str]:
    """By MIME type."""
    console = _Console(
        file=io.StringIO(), width=_NOTEBOOK_WIDTH, record=True, color_system="256", **_AS_TEXT
    )
    console.print(renderable)
    return {
        "text/plain": console.export_text(clear=False),
        "text/html": console.export_html(inline_styles=True, code_format="<pre>{code}</pre>"),
    }
