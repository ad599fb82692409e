"""What mattered in a search."""

import warnings
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
import optuna

from mtmodel.inference.standing import Standing
from mtmodel.tasks.splitting import BLOCKS
from orchestrator.run.folder import RunFolder
from orchestrator.run.history import History
from orchestrator.run.predictions import mean_score
from orchestrator.run.ranking import ConfigResult, result_of
from orchestrator.run.records import Scored
from orchestrator.schedule.study import optuna_params
from orchestrator.spec.space import Choice, Dimension, Space, Values, label
from orchestrator.stats.dev_set import DevSet
from orchestrator.stats.importance import settings_that_matter
from orchestrator.views.formats import short_key

_FEWEST_CONFIGURATIONS = 6
_MOST_TESTED = 300  # configurations; the predictions of each are read


@dataclass(frozen=True)
class _Compared:
    result: ConfigResult
    score: float
    epochs: list[Scored]  # whose predictions are kept, one for each seed in the score


def importance(
    folder: RunFolder, history: History, dev: dict[str, DevSet], standing: Standing
) -> dict[str, float] | None:
    """Optuna's PED-ANOVA, for the settings that noise does not explain. None if it is too early."""
    space = Space.from_json(history.launch.space)
    compared = _compared(history) if space else []
    if len(compared) < _FEWEST_CONFIGURATIONS:
        return None
    if any(e.task is None or [e.task] == [*history.formula.terms] for e in standing.shortfalls):
        return {}  # not even the winner is known to have learnt anything
    tested = compared[:_MOST_TESTED]
    values = [_values(space, each.result.config.point) for each in tested]
    names = dict.fromkeys(name for own in values for name in own)
    real = settings_that_matter(
        {name: [own.get(name) for own in values] for name in names},
        np.array([_measure(each, folder, history, dev) for each in tested]),
        _seed_variance(tested),
    )
    shares = _shares(space, compared) if real else {}
    return {short_key(name): share for name, share in shares.items() if name in real}


def _compared(history: History) -> list[_Compared]:
    """With pruning, all are compared at the epoch that all have reached."""
    seed = history.launch.seeds[0]
    firsts = (config.trials.get(seed) for config in history.configs.values())
    ended = [trial for trial in firsts if trial and trial.status in ("complete", "pruned")]
    reached = [len(t.epochs) - t.frozen_epochs for t in ended if t.status == "pruned"]
    compared = []
    for trial in ended:
        result = result_of(history.configs[trial.config], history)
        if reached and trial.best:
            early = trial.best_until(trial.frozen_epochs + min(reached)) or trial.best
            compared.append(_Compared(result, early.score, [trial.best]))
        elif result.score is not None:
            compared.append(_Compared(result, result.score, result.counted))
    return compared


def _values(space: Space, point: Values) -> dict[str, float | str]:
    """By Optuna's names. A choice among numbers keeps their order."""
    values: dict[str, float | str] = {}

    def note(name: str, dimension: Dimension) -> Any:
        value = point[dimension.key]
        options = dimension.values if isinstance(dimension, Choice) else ()
        is_number = all(isinstance(each, int | float) for each in options)
        values[name] = float(value) if is_number else label(value)
        return value

    space.draw(note)
    return values


def _measure(
    compared: _Compared, folder: RunFolder, history: History, dev: dict[str, DevSet]
) -> np.ndarray:
    measure = mean_score(folder, history, compared.epochs, dev)
    measure = np.zeros(1 + BLOCKS) if measure is None else measure
    measure[0] = compared.score
    return measure


def _seed_variance(compared: list[_Compared]) -> float:
    """Of one configuration's score; 0 if none has two seeds."""
    known = [e.result.spread**2 / len(e.epochs) for e in compared if e.result.spread is not None]
    return fmean(known) if known else 0.0


def _shares(space: Space, compared: list[_Compared]) -> dict[str, float]:
    study = optuna.create_study(direction="maximize")
    for each in compared:
        params, distributions = optuna_params(space, each.result.config.point)
        study.add_trial(
            optuna.trial.create_trial(value=each.score, params=params, distributions=distributions)
        )
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
    with warnings.catch_warnings(action="ignore"):
        found = optuna.importance.get_param_importances(study, evaluator=evaluator)
    return {name: float(share) for name, share in found.items()}
