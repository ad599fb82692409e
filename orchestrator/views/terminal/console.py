"""The console, and the way values are written on it."""

import os
from pathlib import Path
from typing import IO, Any

from rich.console import Console

from mtmodel.common.storage import Location


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Keep training when a reader such as `head` closes the pipe."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


def make_console(file: IO[str]) -> Console:
    """Users' text is never markup, and lines are wrapped only on a terminal."""
    width = (os.get_terminal_size(file.fileno()).columns or 80) if file.isatty() else 10_000
    return _Console(file=file, width=width, markup=False, highlight=False, emoji=False)


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"


def setting(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(value)
    return f"{value:.3g}" if isinstance(value, float) else "null" if value is None else str(value)


def settings(values: dict[str, Any]) -> str:
    return " ".join(f"{short_key(key)}={setting(value)}" for key, value in values.items())


def short_key(key: str) -> str:
    return key.removeprefix("per_task.")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def place(location: Location) -> str:
    """Relative to the current folder, if it lies below it."""
    return str(location).removeprefix(f"{Path.cwd()}/")
