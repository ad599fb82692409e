"""How numbers, settings, sizes and places are written for people."""

from pathlib import Path
from typing import Any

from mtmodel.common.storage import Location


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
