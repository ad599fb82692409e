"""Where a launch shows what it is doing."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import IO

from rich.console import Console
from rich.control import Control
from rich.segment import ControlType


class Display:
    """Without a console it shows nothing."""

    terminal: IO[str] | None = None  # a real file, where "it was killed" can be written afterwards

    def __init__(self, console: Console | None = None) -> None:
        self.console = console or Console(quiet=True)

    def is_interrupted(self) -> bool:
        """If so, the launch stops between two ledger records."""
        return False

    def interrupts_deferred(self) -> AbstractContextManager[None]:
        """For a block that a KeyboardInterrupt could leave hanging or half cleaned up."""
        return nullcontext()

    def run_opened(self, log: Path) -> None:
        """The launch now holds the run folder. Libraries' output can be appended to `log`."""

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
