"""A sweep with its data and encoders at hand: every point of the space can now be resolved."""

import dataclasses
import itertools
import math
import random
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mtmodel import NUMERICS_VERSION
from mtmodel.balancing import BALANCERS
from mtmodel.config import TrialConfig, resolve
from mtmodel.data.task import Task
from mtmodel.data.tokens import tokenise
from mtmodel.encoder.pretrained import Pretrained, load_pretrained
from mtmodel.errors import ImpossibleSettings, InputError
from mtmodel.hashing import digest
from mtmodel.loop import Materials
from mtmodel.metrics import metric_of
from orchestrator.score import ScoreFormula, make_formula
from orchestrator.spec.space import Choice, Dimension, Values, label
from orchestrator.spec.sweep import Sweep
from orchestrator.spec.trial_keys import DEFAULTS, to_settings

_ID_LENGTH = 12
_SURVEYED_POINTS = 1000


@dataclass(frozen=True)
class Resolved:
    config_id: str  # the same for all its seeds
    trial_id: str
    encoder: str
    config: TrialConfig


@dataclass(frozen=True)
class Survey:
    """What the space's points resolve to: all of them if it is small, else a sample."""

    is_whole: bool
    distinct: list[Resolved]
    impossible: list[str]  # the different reasons


@dataclass(frozen=True)
class Plan:
    sweep: Sweep
    tasks: dict[str, Task]
    encoders: dict[str, Pretrained]
    formula: ScoreFormula

    def resolve(self, settings: Values, auto_precision: str, seed: int | None = None) -> Resolved:
        trial = to_settings(settings if seed is None else settings | {"seed": seed})
        encoder = self.encoders[trial.encoder]
        config = resolve(trial, self.tasks, encoder.shape, auto_precision)
        computed = dataclasses.asdict(config)
        del computed["seed"]
        for task in computed["tasks"].values():
            del task["labels"]  # their spelling changes nothing, and the data's hash has the rest
        data = {name: self.tasks[name].fingerprint for name in config.tasks}
        score = [self.formula.shares, self.formula.shifted]
        identity = digest([NUMERICS_VERSION, computed, data, encoder.fingerprint, score])
        trial_id = digest([identity, config.seed])
        return Resolved(identity[:_ID_LENGTH], trial_id[:_ID_LENGTH], trial.encoder, config)

    @cached_property
    def materials(self) -> dict[str, Materials]:
        return {
            name: Materials(
                encoder.shape,
                encoder.weights,
                {task: tokenise(rows, encoder.tokenizer) for task, rows in self.tasks.items()},
            )
            for name, encoder in self.encoders.items()
        }

    @cached_property
    def survey(self) -> Survey:
        space = self.sweep.space
        is_whole = space.size() <= _SURVEYED_POINTS
        chance = random.Random(0)

        def pick(name: str, dimension: Dimension) -> Any:
            if isinstance(dimension, Choice):
                return chance.choice(dimension.values)
            value = chance.uniform(dimension.low, dimension.high)
            return round(value) if dimension.is_whole else value

        points = space.grid() if is_whole else (space.draw(pick) for _ in itertools.count())
        distinct, impossible = {}, {}
        for point in itertools.islice(points, _SURVEYED_POINTS):
            try:
                resolved = self.resolve(self.sweep.trial | point, "auto")
                distinct[resolved.config_id] = resolved
            except ImpossibleSettings as error:
                impossible[str(error)] = True
        return Survey(is_whole, list(distinct.values()), list(impossible))

    @property
    def configurations(self) -> int:
        """How many the run will have tried at its end, as far as can be told."""
        available = len(self.survey.distinct) if self.survey.is_whole else math.inf
        return int(min(self.sweep.budget, available))

    def definition(self) -> dict[str, str]:
        """All that must stay the same for a run to be continued; its budget may change."""
        sweep, search = self.sweep, self.sweep.search
        fixed = {
            key: value
            for key, value in (DEFAULTS | sweep.trial).items()
            if not sweep.space.always_sets(key)
        }
        pruner = f"asha, grace {search.grace}, reduction {search.reduction}"
        return {
            **{f"trial.{key}": label(value) for key, value in fixed.items()},
            **{f"space.{key}": text for key, text in sweep.space.describe().items()},
            "search.method": search.method,
            "search.seed": str(search.seed),
            "search.pruner": pruner if search.prunes else "none",
            "score": str(self.formula),
            **{f"data of {name}": task.fingerprint for name, task in self.tasks.items()},
            **{f"content of {name}": each.fingerprint for name, each in self.encoders.items()},
            "version of the numerics": str(NUMERICS_VERSION),
        }


def make_plan(sweep: Sweep) -> Plan:
    trained = [set(tasks or sweep.task_set.specs) for tasks in sweep.values_of("train_tasks")]
    always_trained = set.intersection(*trained)
    _check_comparable(sweep, always_trained)
    tasks = sweep.task_set.load(set.union(*trained))
    metrics = {name: metric_of(tasks[name].labels) for name in tasks if name in always_trained}
    encoders = {name: load_pretrained(name) for name in dict.fromkeys(sweep.values_of("encoder"))}
    plan = Plan(sweep, tasks, encoders, make_formula(sweep.score, metrics))
    if not plan.survey.distinct:
        raise InputError("\n".join(plan.survey.impossible[:5]))
    for each in plan.survey.distinct:
        _check_strategy(sweep, each.config)
    return plan


def _check_strategy(sweep: Sweep, config: TrialConfig) -> None:
    """Refused, not skipped: the strategy must not decide which trials a sweep has."""
    compares_gradients = BALANCERS[config.balancing](list(config.tasks)).compares_gradients
    if compares_gradients and not sweep.execution.has_task_gradients:
        raise InputError(
            f"balancing: {config.balancing} needs each task's whole gradient, which "
            f"workers.strategy: {sweep.execution.strategy} never has. Use zero2."
        )


def _check_comparable(sweep: Sweep, always_trained: set[str]) -> None:
    """Scores are compared only over the same tasks."""
    if not always_trained:
        raise InputError(
            "space.train_tasks: no task is in every choice, so the trials cannot be compared. "
            "Put one task in all of them."
        )
    for task in sweep.score if isinstance(sweep.score, dict) else ():
        if task not in always_trained:
            raise InputError(
                f"score.{task}: not every trial trains this task. Add it to train_tasks, "
                "or take it out of the score."
            )
