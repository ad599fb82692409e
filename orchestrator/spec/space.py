"""A search space: choices and ranges, where a choice may carry dimensions of its own."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from orchestrator.spec.trial_keys import KeyChecker, Values

RANGE_KEYS = ("low", "high", "log")


@dataclass(frozen=True)
class Range:
    key: str
    low: float  # both ends are ints if the key takes whole numbers
    high: float
    log: bool

    @property
    def is_whole(self) -> bool:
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


def _size(dimension: Dimension) -> float:
    if isinstance(dimension, Choice):
        return sum(branch.size() for branch in dimension.branches)
    return dimension.high - dimension.low + 1 if dimension.is_whole else math.inf


def _describe(dimension: Dimension) -> str:
    if isinstance(dimension, Range):
        return f"{dimension.low} to {dimension.high}" + (" on a log scale" if dimension.log else "")
    parts = []
    for value, branch in zip(dimension.values, dimension.branches, strict=True):
        inner = "; ".join(f"{key}: {text}" for key, text in branch.describe().items())
        parts.append(label(value) + (f" ({inner})" if inner else ""))
    return ", ".join(parts)


def is_range(raw: object) -> bool:
    return isinstance(raw, dict) and any(key in raw for key in RANGE_KEYS)


def parse_space(raw: Mapping[str, Any], checker: KeyChecker, place: str = "space") -> Space:
    dimensions: list[Dimension] = []
    for key, value in raw.items():
        here = f"{place}.{key}"
        if not checker.is_key(here, key):
            continue
        if key == "seed":
            checker.document.complain(here, "the best seed is only luck. Use search.seeds.")
            continue
        parse = _parse_range if is_range(value) else _parse_choice
        if (dimension := parse(key, value, checker, here)) is None:
            continue
        inner = [each.key for each in Space((dimension,)).everywhere()][1:]
        for twice in {key, *inner} & {*Space(tuple(dimensions)).searched_keys()} | {key} & {*inner}:
            checker.document.complain(here, f"{twice} is searched in two places. Keep one.")
        dimensions.append(dimension)
    return Space(tuple(dimensions))


def _parse_range(key: str, raw: Any, checker: KeyChecker, place: str) -> Range | None:
    document = checker.document
    problems = len(document.problems)
    for name in raw:
        document.is_known(f"{place}.{name}", name, RANGE_KEYS)
    if raw.get("low") is None or raw.get("high") is None:
        document.complain(place, "a range needs both low and high.")
        return None
    low, high = (checker.value(f"{place}.{end}", key, raw[end]) for end in ("low", "high"))
    log = raw.get("log", False)
    if len(document.problems) > problems:
        return None
    if not isinstance(low, int | float):
        document.complain(place, "only numbers have ranges. List the choices as [a, b].")
    elif low >= high:
        document.complain(place, f"low ({low}) must be below high ({high}).")
    elif not isinstance(log, bool):
        document.complain(f"{place}.log", "is true or false.")
    elif log and low <= 0:
        document.complain(place, "a log scale needs low above 0.")
    return Range(key, low, high, log) if len(document.problems) == problems else None


def _parse_choice(key: str, raw: Any, checker: KeyChecker, place: str) -> Choice | None:
    document = checker.document
    if isinstance(raw, dict):
        given = list(raw)
        branches = []
        for value, branch in raw.items():
            here = f"{place}.{value}"
            branches.append(parse_space(document.mapping(here, branch), checker, here))
    else:
        given = raw if isinstance(raw, list) else [raw]
        branches = [Space()] * len(given)
    values = [checker.value(place, key, value) for value in given]
    if not values:
        document.complain(place, "has no choices. List some, or remove it.")
        return None
    if len({repr(value) for value in values}) < len(values):
        document.complain(place, "lists a choice twice. Keep one.")
    return Choice(key, values, branches)
