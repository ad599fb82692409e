"""An Optuna study, rebuilt from a run's history."""

from collections.abc import Iterable
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, TrialState

from orchestrator.run.history import Config, History
from orchestrator.run.ranking import result_of
from orchestrator.spec.space import Choice, Dimension, Space, Values, label

optuna.logging.set_verbosity(optuna.logging.WARNING)


def distribution_of(dimension: Dimension) -> BaseDistribution:
    if isinstance(dimension, Choice):
        return CategoricalDistribution([label(value) for value in dimension.values])
    if dimension.is_integer:
        return IntDistribution(int(dimension.low), int(dimension.high), dimension.log)
    return FloatDistribution(dimension.low, dimension.high, dimension.log)


def suggest(trial: optuna.Trial, name: str, dimension: Dimension) -> Any:
    if isinstance(dimension, Choice):
        values = {label(value): value for value in dimension.values}
        return values[trial.suggest_categorical(name, list(values))]
    if dimension.is_integer:
        return trial.suggest_int(name, int(dimension.low), int(dimension.high), log=dimension.log)
    return trial.suggest_float(name, dimension.low, dimension.high, log=dimension.log)


def build_study(space: Space, configs: Iterable[Config], history: History) -> optuna.Study:
    study = optuna.create_study(direction="maximize")
    study.add_trials(_as_optuna_trial(config, space, history) for config in configs)
    return study


def optuna_params(space: Space, point: Values) -> tuple[Values, dict[str, BaseDistribution]]:
    params, distributions = {}, {}

    def note(name: str, dimension: Dimension) -> Any:
        value = point[dimension.key]
        params[name] = label(value) if isinstance(dimension, Choice) else value
        distributions[name] = distribution_of(dimension)
        return value

    space.draw(note)
    return params, distributions


def _as_optuna_trial(config: Config, space: Space, history: History) -> FrozenTrial:
    """As TPE should see it."""
    params, distributions = optuna_params(space, config.point)
    result = result_of(config, history)
    curve = {}
    if any(
        trial.status == "diverged" for trial in config.trials.values() if trial.role == "ranked"
    ):
        state = TrialState.PRUNED  # with no value, TPE ranks it last and steers away
    elif result.best_trial:
        state = TrialState.COMPLETE
    elif result.status == "pruned":
        state = TrialState.PRUNED
        first = config.trials[min(config.trials)]
        curve = {len(first.epochs) - first.frozen_epochs: result.counted[0].score}
    else:
        state = TrialState.FAIL if result.status == "failed" else TrialState.RUNNING
    return optuna.trial.create_trial(
        state=state,
        value=result.score if state == TrialState.COMPLETE else None,
        params=params,
        distributions=distributions,
        intermediate_values=curve,
    )
