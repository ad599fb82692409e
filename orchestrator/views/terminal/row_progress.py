"""How many of a file's rows are done: one live line on a terminal, and plain lines elsewhere."""

import time
from typing import Self

from rich.console import Console
from rich.live import Live

from orchestrator.spec.durations import duration
from orchestrator.views.formats import counted

_SECONDS_BETWEEN_DRAWS = 0.2
_SECONDS_BETWEEN_LINES = 10.0


class RowProgress:
    def __init__(
        self, console: Console, rows: int, is_live: bool, verb: str = "Predicting"
    ) -> None:
        self._verb = verb
        self._console, self._rows, self._is_live = console, rows, is_live
        self._started = self._shown = time.monotonic()
        self._live = Live(
            console=console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def __enter__(self) -> Self:
        if self._is_live:
            self._live.start()
        self._show(f"{self._verb} {counted(self._rows, 'row')}")
        return self

    def __exit__(self, *exception: object) -> None:
        self._live.stop()

    def update(self, done: float) -> None:
        now = time.monotonic()
        pause = _SECONDS_BETWEEN_DRAWS if self._is_live else _SECONDS_BETWEEN_LINES
        if done and now - self._shown >= pause:
            self._shown, left = now, (now - self._started) * (self._rows - done) / done
            self._show(
                f"{int(done):,} of {counted(self._rows, 'row')}, about {duration(left)} left"
            )

    def _show(self, line: str) -> None:
        if self._is_live:
            self._live.update(line, refresh=True)
        else:
            self._console.print(line)
