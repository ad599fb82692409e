"""Where a launch shows what it is doing."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import IO, Protocol

from rich.console import Console, RenderableType
from rich.control import Control
from rich.live import Live
from rich.segment import ControlType
from rich.text import Text


class LivePanel(Protocol):
    """A place whose content is replaced, and gone once it has stopped."""

    def start(self) -> None: ...

    def update(self, renderable: RenderableType, *, refresh: bool) -> None: ...

    def stop(self) -> None: ...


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

    def live_panel(self) -> LivePanel | None:
        """None where lines can only be added."""
        if not self.console.is_interactive:
            return None
        return Live(
            console=self.console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,  # both already go to the log
            redirect_stderr=False,
        )

    @contextmanager
    def waiting(self, text: str) -> Iterator[None]:
        """A line that shows on a terminal or in a notebook while the block runs."""
        console = self.console
        panel = None if console.is_interactive else self.live_panel()
        if panel:
            panel.update(Text(f"{text}...", style="dim"), refresh=True)
        elif console.is_interactive:
            console.print(f"{text}...", style="dim", end="\r", no_wrap=True, overflow="crop")
        try:
            yield
        finally:
            if panel:
                panel.stop()
            elif console.is_interactive:
                console.control(Control((ControlType.ERASE_IN_LINE, 2)))
