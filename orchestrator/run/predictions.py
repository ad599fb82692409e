"""Dev predictions as a run folder keeps them, with the rows that they are for."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from mtmodel.common.errors import DamagedFile
from mtmodel.tasks.kind import Predictions
from orchestrator.run.folder import RunFolder
from orchestrator.run.history import History, Trial
from orchestrator.run.records import Scored
from orchestrator.stats.halves import DevSet, score_measure


@dataclass(frozen=True)
class HeldOut:
    """One task's predictions, each by a model that did not train on its row."""

    rows: np.ndarray  # their numbers among the task's dev rows, ascending
    predictions: Predictions


def round_of(trial: Trial, history: History) -> list[Trial]:
    """The complete trials that, with this one, score each dev row once. Without folds, itself."""
    folds, trials = history.launch.folds, history.configs[trial.config].trials
    seeds = sorted(seed for seed, each in trials.items() if each.role == trial.role)
    first = trial.seed - (trial.seed - seeds[0]) % folds
    own = (trials.get(seed) for seed in range(first, first + folds))
    return [each for each in own if each and (each is trial or each.status == "complete")]


def held_out(
    folder: RunFolder, trials: Sequence[Trial], dev: Mapping[str, DevSet]
) -> dict[str, HeldOut]:
    """Of trials with different folds, at their best epochs. Empty if any are gone or cut short."""
    with suppress(FileNotFoundError, DamagedFile):
        found = [(t, folder.trial(t.id).predictions(t.best.epoch)) for t in trials if t.best]
        return {
            task: _joined(
                [dev[task].rows_of_fold(trial.fold) for trial, _ in found],
                [own[task] for _, own in found],
            )
            for task in (found[0][1] if found and dev else ())
        }
    return {}


def mean_score(
    folder: RunFolder, history: History, epochs: Sequence[Scored], dev: Mapping[str, DevSet]
) -> np.ndarray | None:
    """The measure of the mean score of these best epochs. None if any predictions are gone."""
    formula, measures = history.formula, []
    for epoch in epochs:
        if not (own := held_out(folder, [history.trials[epoch.trial]], dev)):
            return None
        tasks = {
            task: dev[task].at(own[task].rows).whole_measure(own[task].predictions.values)
            for task in formula.terms
        }
        measures.append(score_measure(tasks, formula))
    return np.asarray(np.mean(measures, axis=0))


def _joined(rows: list[np.ndarray], parts: list[Predictions]) -> HeldOut:
    every = np.concatenate(rows)
    order, sure = np.argsort(every), [e.confidence for e in parts if e.confidence is not None]
    values = np.concatenate([each.values for each in parts])[order]
    return HeldOut(every[order], Predictions(values, np.concatenate(sure)[order] if sure else None))
