"""A search space: choices and ranges, where a choice may carry dimensions of its own."""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

Values = dict[str, Any]  # by flat, dotted trial key


@dataclass(frozen=True)
class Range:
    key: str
    low: float  # both ends are ints if the key takes whole numbers
    high: float
    log: bool

    @property
    def is_integer(self) -> bool:
        return isinstance(self.low, int)

    def __contains__(self, value: object) -> bool:
        return isinstance(value, int | float) and self.low <= value <= self.high


@dataclass(frozen=True)
class Choice:
    key: str
    values: list[Any]
    branches: list["Space"]  # for each value, the dimensions that only it has

    def __contains__(self, value: object) -> bool:
        return value in self.values


Dimension = Range | Choice
# A dimension's name includes the choices that lead to it: adamw's lr is not sgd's.
Picker = Callable[[str, Dimension], Any]


@dataclass(frozen=True)
class Space:
    dimensions: tuple[Dimension, ...] = ()

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Space":
        """The inverse of `dataclasses.asdict`."""
        return Space(
            tuple(
                Choice(each["key"], each["values"], list(map(Space.from_json, each["branches"])))
                if "values" in each
                else Range(**each)
                for each in saved["dimensions"]
            )
        )

    def __bool__(self) -> bool:
        return bool(self.dimensions)

    def draw(self, pick: Picker, prefix: str = "") -> Values:
        """One point, with each value from `pick`."""
        point: Values = {}
        for dimension in self.dimensions:
            name = prefix + dimension.key
            value = point[dimension.key] = pick(name, dimension)
            if isinstance(dimension, Choice):
                branch = dimension.branches[dimension.values.index(value)]
                point |= branch.draw(pick, f"{name}={label(value)}/")
        return point

    def everywhere(self) -> Iterator[Dimension]:
        for dimension in self.dimensions:
            yield dimension
            for branch in dimension.branches if isinstance(dimension, Choice) else ():
                yield from branch.everywhere()

    def searched_keys(self) -> list[str]:
        return list(dict.fromkeys(dimension.key for dimension in self.everywhere()))

    def choices(self, key: str) -> list[Any]:
        found = [each for each in self.everywhere() if isinstance(each, Choice) and each.key == key]
        return [value for choice in found for value in choice.values]

    def always_sets(self, key: str) -> bool:
        return any(
            each.key == key
            or (isinstance(each, Choice) and all(way.always_sets(key) for way in each.branches))
            for each in self.dimensions
        )

    def includes(self, other: "Space") -> bool:
        """Whether it has the same dimensions, with all their values and perhaps more."""
        own, theirs = ({each.key: each for each in space.dimensions} for space in (self, other))
        return own.keys() == theirs.keys() and all(_includes(own[key], theirs[key]) for key in own)

    def size(self) -> float:
        """The number of points; infinite with a range of real numbers."""
        return math.prod(map(_size, self.dimensions))

    def grid(self) -> Iterator[Values]:
        """Every point of a finite space, the last dimension changing fastest."""
        if not self.dimensions:
            yield {}
            return
        first, rest = self.dimensions[0], self.dimensions[1:]
        if isinstance(first, Range):
            options: Any = (
                (value, Space()) for value in range(int(first.low), int(first.high) + 1)
            )
        else:
            options = zip(first.values, first.branches, strict=True)
        for value, branch in options:
            for point in Space(branch.dimensions + rest).grid():
                yield {first.key: value} | point

    def describe(self) -> dict[str, str]:
        return {dimension.key: _describe(dimension) for dimension in self.dimensions}


def label(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _includes(own: Dimension, other: Dimension) -> bool:
    if isinstance(own, Range) and isinstance(other, Range):
        return own.log == other.log and other.low in own and other.high in own
    if isinstance(own, Range) or isinstance(other, Range):
        return False
    return all(
        value in own and own.branches[own.values.index(value)].includes(branch)
        for value, branch in zip(other.values, other.branches, strict=True)
    )


def _size(dimension: Dimension) -> float:
    if isinstance(dimension, Choice):
        return sum(branch.size() for branch in dimension.branches)
    return dimension.high - dimension.low + 1 if dimension.is_integer else math.inf


def _describe(dimension: Dimension) -> str:
    if isinstance(dimension, Range):
        return f"{dimension.low} to {dimension.high}" + (" on a log scale" if dimension.log else "")
    parts = []
    for value, branch in zip(dimension.values, dimension.branches, strict=True):
        inner = "; ".join(f"{key}: {text}" for key, text in branch.describe().items())
        parts.append(label(value) + (f" ({inner})" if inner else ""))
    return ", ".join(parts)
