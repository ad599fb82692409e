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
_SURVEYED_BASES = 32


@dataclass(frozen=True)
class Survey:
    is_whole: bool  # else it is a sample
    distinct: list[Resolved]
    impossible: list[str]  # the different reasons
    configurations: int
    trials: int


def survey_space(sweep: Sweep, resolve: Callable[[Values], Resolved]) -> Survey:
    rng = random.Random(0)
    is_whole = sweep.space.size() <= _SURVEYED_POINTS

    def pick(name: str, dimension: Dimension) -> Any:
        if isinstance(dimension, Choice):
            return rng.choice(dimension.values)
        value = rng.uniform(dimension.low, dimension.high)
        return round(value) if dimension.is_whole else value

    points = sweep.space.grid() if is_whole else (sweep.space.draw(pick) for _ in itertools.count())
    distinct, impossible = {}, {}
    for point in itertools.islice(points, _SURVEYED_POINTS):
        try:
            resolved = resolve(point)
            distinct[resolved.config_id] = resolved
        except ImpossibleSettings as error:
            impossible[str(error)] = True
    count = int(min(sweep.budget, len(distinct) if is_whole else math.inf))
    return Survey(is_whole, [*distinct.values()], [*impossible], count, count * len(sweep.seeds))


def survey_ablation(sweep: Sweep, resolve_arm: Callable[[Values], list[Resolved]]) -> Survey:
    """It refuses an arm that is impossible on every base that it could get."""
    ablation = sweep.ablation
    assert ablation
    distinct: dict[str, Resolved] = {}

    def candidates(changes: Values) -> tuple[str, ...]:
        found = resolve_arm(changes)
        distinct.update({each.config_id: each for each in found})
        return tuple(each.config_id for each in found)

    bases: list[Values] = [{}]
    sides = {candidates({})}
    for step, arms in ablation.steps.items():
        reached = []
        for arm, settings in arms.items():
            possible = []
            for base in reversed(bases):  # the plainest last, as its reason is the one to tell
                try:
                    possible.append((candidates(base | settings), base | settings))
                except ImpossibleSettings as error:
                    reason = error
            if not possible:
                raise InputError(f"ablation.steps.{step}.{arm}: {reason}")
            sides.add(possible[-1][0])
            reached += [changes for _, changes in possible]
        if ablation.carry == "better":
            bases = bases[:1] + (bases[1:] + reached)[-_SURVEYED_BASES:]
        else:
            bases = [bases[0] | arms.get(ablation.carry.get(step, ""), {})]
    tuning = {config for side in sides if len(side) > 1 for config in side}
    count = len({config for side in sides for config in side})
    return Survey(
        True, [*distinct.values()], [], count, len(tuning) + len(sides) * len(sweep.seeds)
    )
