"""How numbers, settings, sizes and places are written for people."""

import json
from pathlib import Path
from typing import Any

from mtmodel.common.storage import Location


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"


def signed(value: float | None, digits: int = 4) -> str:
    return "-" if value is None else f"{value:+.{digits}f}"


def rounded(value: float | None, digits: int = 3) -> str:
    """To so many significant digits, with no exponent."""
    return "-" if value is None else f"{float(f'{value:.{digits}g}'):,f}".rstrip("0").rstrip(".")


def millions(count: int | None) -> str:
    return "-" if count is None else f"{rounded(count / 1e6)} M"


def speed(rows_per_second: float | None) -> str:
    """A third digit would be noise."""
    return rounded(rows_per_second, 2)


def setting(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(setting, value))
    if isinstance(value, float):  # one that a person wrote, such as 0.9995, is not rounded
        return f"{value:g}" if float(f"{value:g}") == value else f"{value:.3g}"
    return json.dumps(value) if value is None or isinstance(value, bool) else str(value)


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
