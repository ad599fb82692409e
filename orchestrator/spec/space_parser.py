"""From the `space` section of a sweep file to a Space."""

from collections.abc import Mapping
from typing import Any

from orchestrator.spec.space import Choice, Dimension, Range, Space
from orchestrator.spec.trial_keys import KeyChecker

RANGE_KEYS = ("low", "high", "log")


def is_range(raw: object) -> bool:
    return isinstance(raw, dict) and any(key in raw for key in RANGE_KEYS)


def is_weights(key: str, raw: object) -> bool:
    """{spam: 5} is one value, and neither a choice with dimensions of its own nor a range."""
    numbers = isinstance(raw, dict) and [isinstance(each, int | float) for each in raw.values()]
    return key.rpartition(".")[2] == "class_weights" and bool(numbers and all(numbers))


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
    if not all(isinstance(end, int | float) for end in (low, high)):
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
