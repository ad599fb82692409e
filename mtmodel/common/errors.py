"""Errors that are the user's to fix, and the wording they share."""

import difflib
from collections.abc import Iterable, Sequence


class InputError(Exception):
    """Bad input. The message names the place and the remedy, and needs no traceback."""


class ImpossibleSettings(InputError):
    """Settings that are each valid but cannot be combined. A search skips them."""


class DamagedFile(InputError):
    def __init__(self, file: object) -> None:
        super().__init__(file)  # its one argument, so that it survives pickling

    def __str__(self) -> str:
        return (
            f"{self.args[0]} is damaged or missing. In a run folder, the sweep's own command makes "
            "it again; elsewhere, copy or export the model again."
        )


def suggest(given: object, valid: Iterable[str]) -> str:
    """A sentence with the nearest valid name, or with all of them when none is near."""
    names = list(valid)
    nearest = difflib.get_close_matches(str(given).lower(), names, n=1, cutoff=0.6)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."


def excerpt(value: object, limit: int = 60) -> str:
    """A value as it can be quoted in a one-line message."""
    text = repr(value)
    return text if len(text) <= limit else text[: limit - 3] + "..."


def listed(lines: Sequence[int | str], most: int = 5) -> str:
    return ", ".join(map(str, lines[:most])) + (", ..." if len(lines) > most else "")


def describe(error: BaseException) -> str:
    """An unexpected error in one line."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:300]}"
