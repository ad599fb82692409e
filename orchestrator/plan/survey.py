"""What a sweep's configurations resolve to, found before any is trained."""

import itertools
import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mtmodel.common.errors import ImpossibleSettings, InputError
from orchestrator.plan.resolved import Resolved
from orchestrator.spec.space import Choice, Dimension, Values
from orchestrator.spec.sweep import Sweep

_SURVEYED_POINTS = 1000


@dataclass(frozen=True)
class Survey:
    is_exhaustive: bool  # else it is a sample
    distinct: list[Resolved]
    impossible: list[str]  # the different reasons
    configurations: int
    trials: int
    compared: int  # configurations that get every seed
    points: list[Values]  # all that were tried; of an ablation, each arm on each of its bases


def survey_space(sweep: Sweep, resolve: Callable[[Values], Resolved]) -> Survey:
    rng = random.Random(0)
    is_exhaustive = sweep.space.size() <= _SURVEYED_POINTS

    def pick(name: str, dimension: Dimension) -> Any:
        if isinstance(dimension, Choice):
            return rng.choice(dimension.values)
        value = rng.uniform(dimension.low, dimension.high)
        return round(value) if dimension.is_integer else value

    points = (
        sweep.space.grid() if is_exhaustive else (sweep.space.draw(pick) for _ in itertools.count())
    )
    distinct, impossible = {}, {}
    tried = list(itertools.islice(points, _SURVEYED_POINTS))
    for point in tried:
        try:
            resolved = resolve(point)
            distinct[resolved.config_id] = resolved
        except ImpossibleSettings as error:
            impossible[str(error)] = True
    count = int(min(sweep.budget, len(distinct) if is_exhaustive else math.inf))
    trials = count * len(sweep.seeds)
    return Survey(is_exhaustive, [*distinct.values()], [*impossible], count, trials, count, tried)


def survey_ablation(sweep: Sweep, resolve_arm: Callable[[Values], list[Resolved]]) -> Survey:
    """Refuses an arm that is impossible on every base that it could have."""
    ablation = sweep.ablation
    assert ablation
    distinct: dict[str, Resolved] = {}
    tried: list[Values] = []

    def candidates(changes: Values) -> tuple[str, ...]:
        tried.append(changes)
        found = resolve_arm(changes)
        distinct.update({each.config_id: each for each in found})
        return tuple(each.config_id for each in found)

    sides = {candidates({})}
    possible: list[tuple[str, Values]] = []  # of this step: an arm, and a base that it can have

    def may_win(step: str, base: Values) -> list[str]:
        return ["", *(arm for arm, own in possible if own is base)]

    for step, bases in ablation.walk(may_win):
        possible.clear()
        for arm, settings in ablation.steps[step].items():
            found, reasons = [], []
            for base in bases:
                try:
                    found.append(candidates(base | settings))
                    possible.append((arm, base))
                except ImpossibleSettings as error:
                    reasons.append(error)
            if not found:
                raise InputError(f"ablation.steps.{step}.{arm}: {reasons[0]}")
            sides.add(found[0])
    tuning = {config for side in sides if len(side) > 1 for config in side}
    count = len({config for side in sides for config in side})
    trials = len(tuning) * len(sweep.tuning_seeds) + len(sides) * len(sweep.seeds)
    return Survey(True, [*distinct.values()], [], count, trials, len(sides), tried)
