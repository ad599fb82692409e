"""The `ablation` section of a sweep file."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from mtmodel.common.errors import excerpt, suggest
from orchestrator.spec.document import Document
from orchestrator.spec.layers import flat
from orchestrator.spec.space import Choice, Range, Values, label
from orchestrator.spec.space_parser import is_range, parse_space
from orchestrator.spec.trial_keys import KeyChecker, value_in_effect

KEYS = ("carry", "tune", "steps", "margin", "test")
DEFAULT_MARGIN = 0.01
MAX_CANDIDATES = 100
POINTS_IN_A_RANGE = 5
_MAX_BASES = 32
_NOT_TUNED = ("encoder", "train_tasks", "paced_by", "pretrain_tasks")


@dataclass(frozen=True)
class Tuned:
    key: str
    values: list[Any]
    is_relative: bool  # the values multiply the arm's own

    def values_for(self, settings: Values) -> list[Any]:
        if not self.is_relative:
            return self.values
        own = value_in_effect(settings, self.key)
        if own is None:
            return [own]
        if isinstance(own, int):
            return [round(own * factor) for factor in self.values]
        return [float(f"{own * factor:.12g}") for factor in self.values]


@dataclass(frozen=True)
class Ablation:
    steps: dict[str, dict[str, Values]]  # each arm's settings
    carry: Literal["better"] | dict[str, str]  # or the arm to carry at each step; {} for never
    tuned: list[Tuned]
    margin: float  # a difference in the score that is too small to care about
    tests_arms: bool

    @property
    def arms(self) -> list[Values]:
        return [arm for step in self.steps.values() for arm in step.values()]

    def walk(
        self, winners: Callable[[str, Values], list[str]]
    ) -> Iterator[tuple[str, list[Values]]]:
        """Each step with its possible bases, which are the settings of the arms carried so far.

        With `carry: better`, `winners(step, base)` is asked after each step for the arms that may
        be carried on. "" keeps the base, and an empty list ends the walk.
        """
        bases: list[Values] = [{}]
        for step, arms in self.steps.items():
            yield step, bases
            bases = [
                base | arms.get(arm, {})
                for base in bases
                for arm in (
                    winners(step, base) if self.carry == "better" else [self.carry.get(step, "")]
                )
            ]
            if not bases:
                return
            bases = bases[:1] + bases[1:][-_MAX_BASES:]

    def candidates(self, settings: Values) -> list[Values]:
        """The values of the tuned keys that are tried with these settings."""
        keys = [each.key for each in self.tuned]
        options = (each.values_for(settings) for each in self.tuned)
        return [dict(zip(keys, values, strict=True)) for values in itertools.product(*options)]

    def describe(self) -> dict[str, str]:
        arms = {
            f"steps.{step}.{arm}": label(dict(sorted(settings.items())))
            for step, own in self.steps.items()
            for arm, settings in own.items()
        }
        tuned = {f"tune.{t.key}": "times " * t.is_relative + label(t.values) for t in self.tuned}
        return {"carry": label(self.carry or "never"), "order": label([*self.steps])} | tuned | arms


def parse_ablation(raw: Mapping[str, Any], checker: KeyChecker, pins: Collection[str]) -> Ablation:
    """`pins` are the trial keys that --set has fixed for every arm."""
    document = checker.document
    for key in raw:
        document.is_known(f"ablation.{key}", key, KEYS)
    steps = {}
    for step, arms in document.mapping("ablation.steps", raw.get("steps")).items():
        place = f"ablation.steps.{step}"
        given = document.mapping(place, arms)
        if given:
            steps[label(step)] = {
                label(arm): _parse_arm(own, checker, f"{place}.{arm}", pins)
                for arm, own in given.items()
            }
        elif arms == {}:
            document.complain(place, "has no arms. Add some, such as mean: {pooling: mean}.")
    if not steps and not document.problems:
        document.complain("ablation.steps", "is empty. Add `STEP: {ARM: {KEY: VALUE}}`.")
    tune = flat(document.mapping("ablation.tune", raw.get("tune")))
    parsed = [_parse_tuned(key, value, checker) for key, value in tune if value is not None]
    tuned = [each for each in parsed if each and (each.is_relative or each.key not in pins)]
    carry = _parse_carry(raw.get("carry", "never"), steps, document)
    margin, test = raw.get("margin", DEFAULT_MARGIN), raw.get("test", False)
    if type(margin) not in (int, float) or not 0 <= margin < 1:
        document.complain("ablation.margin", "is a difference in the score below 1, such as 0.01.")
    if type(test) is not bool:
        document.complain("ablation.test", "is true or false.")
    ablation = Ablation(steps, carry, tuned, margin, test)
    _check_tuning(ablation, document)
    return ablation


def _parse_arm(raw: object, checker: KeyChecker, place: str, pins: Collection[str]) -> Values:
    settings = {}
    for key, value in flat(checker.document.mapping(place, raw)):
        if key == "seed":
            checker.document.complain(f"{place}.seed", "arms share seeds. Set trial.seed.")
        elif checker.is_key(f"{place}.{key}", key) and key not in pins:
            settings[key] = checker.value(f"{place}.{key}", key, value)
    return settings


def _parse_carry(raw: Any, steps: Mapping[str, Mapping[str, Values]], document: Document) -> Any:
    if not isinstance(raw, dict):
        if raw not in ("better", "never"):
            hint = suggest(raw, ["better", "never", "a path such as {pooling: mean}"])
            document.complain("ablation.carry", f"{excerpt(raw)} is not known. {hint}")
        return raw if raw == "better" else {}
    path = {label(step): label(arm) for step, arm in raw.items() if arm is not None}
    for step, arm in path.items():
        if document.is_known(f"ablation.carry.{step}", step, steps, "step"):
            document.is_known(f"ablation.carry.{step}", arm, steps[step], f"arm '{arm}'")
    return path


def _parse_tuned(key: str, raw: Any, checker: KeyChecker) -> Tuned | None:
    document, place = checker.document, f"ablation.tune.{key}"
    if key in _NOT_TUNED or (isinstance(raw, dict) and not is_range(raw) and [*raw] != ["times"]):
        forms = "[a, b], {low: a, high: b, log: true} or {times: [0.3, 1, 3]}"
        document.complain(place, f"tune a setting such as lr, over {forms}.")
        return None
    if isinstance(raw, dict) and "times" in raw:
        factors = raw["times"] if isinstance(raw["times"], list) else []
        if not factors or not all(type(each) in (int, float) and each > 0 for each in factors):
            document.complain(place, "`times` lists factors above 0, such as [0.3, 1, 3].")
        elif checker.is_key(place, key) and checker.is_number(place, key):
            return Tuned(key, factors, is_relative=True)
        return None
    match parse_space({key: raw}, checker, "ablation.tune").dimensions:
        case [Choice(values=values)]:
            return Tuned(key, values, is_relative=False)
        case [Range(low=low, high=high, log=log) as whole]:
            points = (np.geomspace if log else np.linspace)(low, high, POINTS_IN_A_RANGE).tolist()
            rounded = (round(each) if whole.is_integer else float(f"{each:.3g}") for each in points)
            return Tuned(key, list(dict.fromkeys(rounded)), is_relative=False)
    return None


def _check_tuning(ablation: Ablation, document: Document) -> None:
    if (count := math.prod(len(each.values) for each in ablation.tuned)) > MAX_CANDIDATES:
        document.complain(
            "ablation.tune",
            f"has {count:,} combinations, and the limit is {MAX_CANDIDATES}. List fewer values.",
        )
    for each in ablation.tuned:
        if not each.is_relative and any(each.key in arm for arm in ablation.arms):
            document.complain(
                f"ablation.tune.{each.key}",
                "would override the arms that set it. To tune around each arm's own value, "
                "write {times: [0.3, 1, 3]}.",
            )
